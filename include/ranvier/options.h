#pragma once

// Each operator's options: plain structs with no shapes.
//
// A struct's `fields` is the one list that drives cache keys, printing and bindings. Its
// structured binding stops compiling when a member is added and not listed.

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <variant>

#include "ranvier/epilogue.h"
#include "ranvier/inline_vector.h"
#include "ranvier/names.h"

namespace ranvier {

/// One value for every spatial axis (`2`), or one for each (`{2, 1}`).
struct PerAxis {
  Dims values;

  PerAxis() = default;
  PerAxis(std::int64_t all) : values{all} {}
  PerAxis(std::initializer_list<std::int64_t> each) : values(each) {}
  explicit PerAxis(const Dims& each) : values(each) {}

  std::int64_t operator[](int axis) const { return values[values.size() == 1 ? 0 : axis]; }
};

enum class PaddingMode : std::uint8_t {
  given,
  same,        ///< The output has ceil(input / stride) positions. An odd pad goes after.
  same_lower,  ///< The same, but an odd pad goes before.
};

template <>
struct Names<PaddingMode> {
  static constexpr std::string_view values[] = {"given", "same", "same_lower"};
};

/// `1`, `{1, 2}`, `Padding::same()` or `Padding::asymmetric({0, 0}, {1, 1})`.
struct Padding {
  PaddingMode mode = PaddingMode::given;
  PerAxis before = 0;
  PerAxis after = 0;

  Padding() = default;
  Padding(std::int64_t all) : before(all), after(all) {}
  Padding(std::initializer_list<std::int64_t> each) : before(each), after(each) {}

  static Padding asymmetric(const PerAxis& leading, const PerAxis& trailing) {
    Padding padding;
    padding.before = leading;
    padding.after = trailing;
    return padding;
  }
  static Padding same(PaddingMode which = PaddingMode::same) {
    Padding padding;
    padding.mode = which;
    return padding;
  }

  static void fields(auto& self, auto&& visit) {
    auto& [mode, before, after] = self;
    visit("mode", mode);
    visit("before", before);
    visit("after", after);
  }
};

enum class Algorithm : std::uint8_t {
  automatic,
  direct,    ///< Each output is a plain sum of its own products.
  winograd,  ///< Winograd wherever it applies, direct elsewhere.
};

template <>
struct Names<Algorithm> {
  static constexpr std::string_view values[] = {"auto", "direct", "winograd"};
};

/// The result is `activation(epilogue(convolution + bias))`.
struct ConvOptions {
  PerAxis stride = 1;
  Padding padding{};
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  Epilogue epilogue{};
  ActivationFn activation{};
  Algorithm algorithm = Algorithm::automatic;

  static void fields(auto& self, auto&& visit) {
    auto& [stride, padding, dilation, groups, epilogue, activation, algorithm] = self;
    visit("stride", stride);
    visit("padding", padding);
    visit("dilation", dilation);
    visit("groups", groups);
    visit("epilogue", epilogue);
    visit("activation", activation);
    visit("algorithm", algorithm);
  }
};

/// For matmul and linear. The result is `activation(epilogue(product + bias))`.
struct MatmulOptions {
  bool transpose_a = false;  ///< Swap the last two dimensions of the first operand.
  bool transpose_b = false;  ///< The same for the second. Linear then takes (in, out) weights.
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [transpose_a, transpose_b, epilogue, activation] = self;
    visit("transpose_a", transpose_a);
    visit("transpose_b", transpose_b);
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

struct PoolOptions {
  PerAxis kernel_size{};
  PerAxis stride{};  ///< The kernel size, if left out.
  Padding padding{};
  PerAxis dilation = 1;
  bool ceil_mode = false;
  bool count_include_pad = true;      ///< Average only.
  std::int64_t divisor_override = 0;  ///< Average only. Zero means the window's size.
  bool return_indices = false;        ///< Max only. Adds an int64 output: positions in the plane.

  static void fields(auto& self, auto&& visit) {
    auto& [kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override,
           return_indices] = self;
    visit("kernel_size", kernel_size);
    visit("stride", stride);
    visit("padding", padding);
    visit("dilation", dilation);
    visit("ceil_mode", ceil_mode);
    visit("count_include_pad", count_include_pad);
    visit("divisor_override", divisor_override);
    visit("return_indices", return_indices);
  }
};

struct AdaptivePoolOptions {
  PerAxis output_size = 1;      ///< The default is global pooling.
  bool return_indices = false;  ///< Max only.

  static void fields(auto& self, auto&& visit) {
    auto& [output_size, return_indices] = self;
    visit("output_size", output_size);
    visit("return_indices", return_indices);
  }
};

/// The result is `activation(epilogue(input))`.
struct ElementwiseOptions {
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [epilogue, activation] = self;
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

/// A reorder is described by its two tensors alone.
struct ReorderOptions {
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
};

using Options = std::variant<ConvOptions, MatmulOptions, PoolOptions, AdaptivePoolOptions,
                             ElementwiseOptions, ReorderOptions>;

}  // namespace ranvier
