#pragma once

#include <cstddef>
#include <cstdint>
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

inline constexpr std::size_t weights_input = 1;
inline constexpr std::size_t bias_input = 2;

/// One line of a benchmark: a problem, and what the report says about it.
struct Case {
  const Kind* kind = nullptr;
  Problem problem;
  Call call = Call::plan;
  Window window;
  Epilogue epilogue;
  /// The inputs from this one on are the epilogue's operands.
  std::size_t first_operand = 1;
  /// No layout was asked for, so a peer may use the one that suits it.
  bool free_layout = false;
  /// How many inputs or products make up one output.
  std::int64_t depth = 1;
  /// The first input is uniform in `centre` ± `spread`.
  float centre = 0;
  float spread = 1;

  std::string text;   ///< The options and the descriptor that reproduce it.
  std::string shape;  ///< A short description, for the table.
  std::string name;
  std::int64_t repeats = 1;  ///< How often the layer occurs in its network.

  const TensorDesc& output() const { return problem.outputs.front(); }
  bool has_weights() const { return first_operand > weights_input; }
};

/// Cases that are summarized together: a file's, or the command line's.
struct Suite {
  std::string title;
  std::vector<Case> cases;
};

}  // namespace ranvier::bench
