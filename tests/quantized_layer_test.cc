#include <gtest/gtest.h>

#include <array>
#include <cstdint>

#include "ranvier/layer.h"
#include "support/check.h"

namespace ranvier::test::quantized_layer_test {
namespace {

TEST(QuantizedLayer, TheInputsScaleIsFixedOrComesWithEachCall) {
  const std::array<std::uint8_t, 2> x{130, 125};
  const std::array<std::int8_t, 2> w{7, -2};
  const std::uint8_t zero = 128;
  const float half = 0.5F;
  const float three = 3;
  const ConstView input(x.data(), {1, 2});
  const ConstView zero_point(&zero, Dims{1});
  const ConstView scale(&three, Dims{1});
  const Quantized weight{{w.data(), {1, 2}}, {&half, Dims{1}}};

  EXPECT_EQ(QuantizedLinear(weight, {}, {}, scale, zero_point)(input).values()[0], 30);
  const QuantizedLinear dynamic(weight, {}, {.epilogue = {Step::add()}});
  EXPECT_EQ(dynamic.apply(input, {scale, zero_point, scale}).values()[0], 33);
  EXPECT_EQ(dynamic.apply(input, {weight.scale, {}, scale}).values()[0], 168);
  EXPECT_TRUE(fails_with([&] { dynamic(input); }, {"quantized_linear", "input_scale is missing"}));
  EXPECT_TRUE(fails_with([&] { const QuantizedLinear layer(weight, {}, {}, {}, zero_point); },
                         {"input_zero_point is given without input_scale"}));
}

}  // namespace
}  // namespace ranvier::test::quantized_layer_test
