#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ranvier/problem.h"

namespace ranvier::bench {

struct Kind;

/// One spatial axis of a convolution or a pooling.
struct Axis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;  ///< One is dense, as in PyTorch. benchdnn counts from zero.
  std::int64_t before = 0;
  std::int64_t after = 0;

  bool operator==(const Axis&) const = default;
};

using Window = std::vector<Axis>;

/// How Ranvier is called.
enum class Call : std::uint8_t {
  layer,      ///< Weights are packed ahead, on both sides.
  plan,       ///< Planned ahead, on raw operands.
  one_call,   ///< `ranvier::run`, on raw operands.
  unchecked,  ///< `Plan::run_unchecked`, on raw operands.
};

/// benchdnn's `--dir`: the layer's result, or one of its gradients.
enum class Pass : std::uint8_t { forward, data, weights, weights_and_bias, all };

inline constexpr std::size_t weights_input = 1;
inline constexpr std::size_t bias_input = 2;
// A product of integers has four more. Each zero point follows its scale.
inline constexpr std::size_t input_scale_input = 3;
inline constexpr std::size_t weight_scale_input = 5;

constexpr bool has_8_bits(DataType type) {
  return type == DataType::int8 || type == DataType::uint8;
}

/// Uniform values in `centre` ± `spread`. Integers are rounded down, and booleans are true above 0.
struct Range {
  float centre = 0;
  float spread = 1;
};

/// A tensor of a forward pass that its gradient reads.
struct Saved {
  bool is_output;
  std::size_t position;
};

/// One line of a benchmark: a problem, and what the report says about it.
struct Case {
  const Kind* kind = nullptr;
  Problem problem;
  Pass pass = Pass::forward;
  Call call = Call::plan;
  Precision precision = Precision::full;
  Window window;
  Epilogue epilogue;
  /// The inputs from this one on are the epilogue's operands.
  std::size_t first_operand = 1;
  /// The operand that an 8-bit sum post-op reads: the output, as it was before the run.
  std::optional<std::size_t> summed_input;
  /// No layout was asked for, so a peer may use the one that suits it.
  bool free_layout = false;
  /// How many inputs or products make up one output.
  std::int64_t depth = 1;
  /// The second input is weights, which a library may pack ahead.
  bool has_weights = false;
  /// The values of the inputs that need their own, by position.
  std::map<std::size_t, Range> ranges;
  /// The part of the inputs that a run does not touch, as in a table that is looked up.
  double unread_bytes = 0;

  /// For the gradient of a layer that is not a convolution: that layer, and which of its tensors
  /// are the inputs after the first.
  std::shared_ptr<const Case> forward;
  std::vector<Saved> saved;

  /// For a kind with no formula: whether the result must equal the reference's,
  bool exact = false;
  /// and, if the reference would take too long, the leading parts of the inputs that it is given.
  std::vector<TensorDesc> checked_inputs;

  std::string text;   ///< The options and the descriptor that reproduce it.
  std::string shape;  ///< A short description, for the table.
  std::string name;
  std::int64_t repeats = 1;  ///< How often the layer occurs in its network.

  const TensorDesc& output() const { return problem.outputs.front(); }
  const TensorDesc& input(std::size_t position) const { return problem.inputs[position]; }
  bool multiplies_integers() const { return has_weights && has_8_bits(input(0).type()); }
  /// The narrowest type that the products may be in.
  DataType product_type() const {
    const bool rounds = precision == Precision::bfloat16 && input(0).type() == DataType::float32;
    return rounds ? DataType::bfloat16 : input(0).type();
  }
  template <class OptionsType>
  const OptionsType& options() const {
    return std::get<OptionsType>(problem.options);
  }
};

/// Cases that are summarized together: a file's, or the command line's.
struct Suite {
  std::string title;
  std::vector<Case> cases;
};

}  // namespace ranvier::bench
