#include <arm_compute/runtime/experimental/operators/CpuActivation.h>
#include <gtest/gtest.h>

#include <cmath>

#include "backends/acl/function.h"
#include "backends/acl/scheduler.h"
#include "backends/acl/translate.h"
#include "support/check.h"

namespace ranvier::test::acl_translate_test {
namespace {

namespace acl = backends::acl;
namespace arm = arm_compute;

constexpr auto float32 = DataType::float32;

TEST(AclTranslation, EveryDataType) {
  for (const std::string_view each : Names<DataType>::values)
    EXPECT_EQ(acl::data_type(each) == arm::DataType::UNKNOWN, each == "none") << each;
  EXPECT_EQ(acl::data_type("float32"), arm::DataType::F32);
  EXPECT_EQ(acl::data_type("bfloat16"), arm::DataType::BFLOAT16);
  EXPECT_EQ(acl::data_type("float16"), arm::DataType::F16);
  EXPECT_EQ(acl::data_type("int8"), arm::DataType::S8);
  EXPECT_EQ(acl::data_type("uint8", {{0.5F}, 128}), arm::DataType::QASYMM8);
  EXPECT_EQ(acl::data_type("int8", {{0.5F}, -3}), arm::DataType::QASYMM8_SIGNED);
  EXPECT_EQ(acl::data_type("int8", {{0.5F, 2}}), arm::DataType::QSYMM8_PER_CHANNEL);
  EXPECT_EQ(acl::data_type("int8", {{0.5F, 2}, 1}), arm::DataType::UNKNOWN);
  EXPECT_EQ(acl::data_type("uint8", {{0.5F, 2}}), arm::DataType::UNKNOWN);
  EXPECT_EQ(acl::data_type("float32", {{0.5F}}), arm::DataType::UNKNOWN);
}

/// Each dimension's size and stride in bytes, in ACL's order.
std::string described(const Dims& shape, const Dims& strides, int kept) {
  const auto info = acl::tensor_info({float32, strides}, shape, kept);
  if (!info) return "none";
  std::string text;
  for (std::size_t dim = 0; dim < info->num_dimensions(); ++dim)
    text += concatenate(info->dimension(dim), "@", info->strides_in_bytes()[dim], " ");
  return text;
}

TEST(AclTranslation, DimensionsAreReversedAndMergedByStride) {
  EXPECT_EQ(described({2, 3, 5}, {15, 5, 1}, 3), "5@4 3@20 2@60 ");
  EXPECT_EQ(described({2, 3, 5}, {15, 5, 1}, 1), "5@4 6@20 ");
  EXPECT_EQ(described({2, 3, 5}, {15, 5, 1}, 0), "30@4 ");
  EXPECT_EQ(described({2, 3, 5}, {24, 8, 1}, 0), "5@4 6@32 ");
  EXPECT_EQ(described({2, 1, 5}, {9, -7, 1}, 1), "5@4 2@36 ");
  const Dims twos = Dims::filled(8, 2);
  EXPECT_EQ(described(twos, {1000, 300, 100, 30, 10, 4, 2, 1}, 0),
            "8@4 2@40 2@120 2@400 2@1200 2@4000 ");
  EXPECT_EQ(described(twos, {1000, 300, 100, 30, 11, 5, 2, 1}, 0), "none");
  EXPECT_EQ(described({2, 5}, {-5, 1}, 1), "none");
  EXPECT_EQ(described({2, 5}, {0, 1}, 1), "none");
  EXPECT_EQ(described({2, 5}, {10, 2}, 1), "none");
  EXPECT_EQ(described({2, 5}, {Index{1} << 30, 1}, 1), "none");
}

/// What ACL itself gives.
std::vector<double> activated(const arm::ActivationLayerInfo& info, const Array& input) {
  const runtime::Team alone(nullptr, 1, nullptr, 0);
  const acl::OnTeam on_team(&alone);
  const Array output(input.desc());
  acl::Function function;
  for (acl::Port* port : {&function.ports.input, &function.ports.output})
    port->description.init(arm::TensorShape(input.shape()[0]), 1, arm::DataType::F32);
  function.ports.input.point_at(input.bytes().data());
  function.ports.output.point_at(output.bytes().data());
  auto activate = std::make_unique<arm::experimental::op::CpuActivation>();
  activate->configure(function.ports.input.info(), function.ports.output.info(), info);
  function.adopt(std::move(activate), 0);
  function.run(nullptr);
  return output.values();
}

std::vector<double> reference(const ActivationFn& function, const Array& input) {
  const Case given{Operator::elementwise, ElementwiseOptions{.activation = function}, {input}};
  return given.run("reference").values();
}

TEST(AclTranslation, ActivationsMeanTheSameOnBothSides) {
  int translated = 0;
  for (std::size_t kind = 1; kind < std::size(Names<Activation>::values); ++kind) {
    const auto each = static_cast<Activation>(kind);
    const ActivationFn function =
        each == Activation::softplus ? ActivationFn(each) : ActivationFn(each, 0.25F, 1.5F);
    const acl::AclActivation found = acl::activation(function);
    if (!found.info.enabled()) continue;
    ++translated;
    const Array input({7}, {each == Activation::sqrt ? 9.0 : -4, 0.125, 0.5, 1, 2, 5, 0.75});
    EXPECT_TRUE(are_close(activated(found.info, input), reference(function, input),
                          [](std::size_t) { return 1e-3; }))
        << name(each);
  }
  EXPECT_EQ(translated, 14);
  EXPECT_EQ(acl::activation({Activation::softplus, 2}).flaw, "ACL's softplus has no beta");
}

// If a release of ACL mends one of these, its flaw can go.
TEST(AclTranslation, TheActivationsThatAreRefusedDoMissTheContract) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Array input({12}, {-infinity, infinity, -87.2, -30, -7, -1e-3, 6e-3, 1e-40, 88, 0.1, 3, 0});
  for (const ActivationFn& function :
       std::initializer_list<ActivationFn>{{Activation::leaky_relu, 0},
                                           {Activation::linear, 10, -1},
                                           Activation::tanh,
                                           Activation::elu,
                                           Activation::gelu,
                                           Activation::silu,
                                           Activation::hardswish,
                                           Activation::softplus}) {
    const acl::AclActivation found = acl::activation(function);
    EXPECT_FALSE(found.flaw.empty());
    const std::vector<double> expected = reference(function, input);
    EXPECT_FALSE(are_close(activated(found.info, input), expected, [&](std::size_t i) {
      return std::max(0x1p-21 * std::abs(expected[i]), 0x1p-126);
    })) << name(function.kind);
  }
}

TEST(AclTranslation, FixedFormatsFollowTheirFormula) {
  using arm::WeightFormat;
  const Dims shape{11, 2, 3, 5};  // OHWI
  const Array weights = Random(1).array(shape);
  for (const auto& [format, filters, inputs] :
       {std::tuple(WeightFormat::OHWI, 1, 1), std::tuple(WeightFormat::OHWIo4, 4, 1),
        std::tuple(WeightFormat::OHWIo8i2, 8, 2), std::tuple(WeightFormat::OHWIo16i4, 16, 4)}) {
    const Index padded_inputs = round_up(shape[3], inputs);
    const Index row = filters * shape[1] * shape[2] * padded_inputs;
    std::vector<float> expected(ceil_div(shape[0], filters) * row);
    for_each_index(shape, [&](const Dims& index) {
      const Index o = index[0];
      const Index i = index[3];
      const Index tap = index[1] * shape[2] + index[2];
      expected[o / filters * row + (tap * padded_inputs + i / inputs * inputs) * filters +
               o % filters * inputs + i % inputs] = static_cast<float>(weights.get(index));
    });
    const Tensor fixed = reorder(weights, acl::fixed_format_desc(format, float32, shape, 0, 3));
    EXPECT_TRUE(std::ranges::equal(fixed.values(), expected)) << filters << " by " << inputs;

    arm::TensorInfo info(arm::TensorShape(5U, 3U, 2U, 11U), 1, arm::DataType::F32);
    acl::set_fixed_format(info, fixed.desc(), 0);
    EXPECT_EQ(info.strides_in_bytes()[1], 4 * row);
    EXPECT_EQ(info.total_size(), 4 * expected.size());
  }
}

}  // namespace
}  // namespace ranvier::test::acl_translate_test
