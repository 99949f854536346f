#include <set>

#include "core/integer.h"
#include "core/overlap.h"
#include "support/check.h"

namespace ranvier::test::tensor_desc_test {
namespace {

constexpr auto float32 = DataType::float32;

TEST(TensorDesc, DenseLayouts) {
  const Dims shape{2, 20, 4, 5};
  EXPECT_EQ(TensorDesc(float32, shape).strides(), Dims({400, 20, 5, 1}));
  EXPECT_EQ(TensorDesc::channels_last(float32, shape).strides(), Dims({400, 1, 100, 20}));
  EXPECT_EQ(TensorDesc::from_tag(float32, shape, "nhwc"),
            TensorDesc::channels_last(float32, shape));

  const TensorDesc blocked = TensorDesc::from_tag(float32, shape, "nChw16c");
  EXPECT_EQ(blocked.padded_shape(), Dims({2, 32, 4, 5}));
  EXPECT_EQ(blocked.element_count(), 800);
  EXPECT_EQ(blocked.byte_count(), 2 * 32 * 20 * 4);
  EXPECT_EQ(blocked.offset({1, 17, 2, 3}), 640 + 320 + 2 * 80 + 3 * 16 + 1);
}

TEST(TensorDesc, SpansOfOddStridesAndSizes) {
  const TensorDesc reversed(float32, {3, 4}, {-10, 2});
  EXPECT_EQ(reversed.first_byte(), -80);
  EXPECT_EQ(reversed.byte_count(), 27 * 4);
  EXPECT_EQ(TensorDesc(float32, {9, 9}, {0, 0}).byte_count(), 4);
  EXPECT_EQ(TensorDesc(float32, {}).element_count(), 1);
  EXPECT_EQ(TensorDesc(float32, {3, 0}, {-5, 1}).byte_count(), 0);
}

TEST(TensorDesc, RefusesWhatItCannotDescribe) {
  const auto making = [](const Dims& shape, const Dims& strides, const Blocks& blocks = {}) {
    return [=] { const TensorDesc desc(float32, shape, strides, blocks); };
  };
  constexpr Index large = Index{1} << 32;
  constexpr Index lowest = std::numeric_limits<Index>::min();
  EXPECT_TRUE(fails_with(making({large, large}, {0, 0}), {"limit of 2^56"}));
  EXPECT_TRUE(fails_with(making({0, large, large}, {0, 0, 0}), {"limit of 2^56"}));
  EXPECT_TRUE(fails_with(making({large}, {-large}), {"limit of 2^56"}));
  EXPECT_TRUE(fails_with(making({1}, {lowest}), {"limit of 2^56"}));
  EXPECT_TRUE(fails_with(making({Index{1} << 55}, {1}), {"limit of 2^56"}));
  EXPECT_TRUE(fails_with(making({2, -1}, {1, 1}), {"(2, -1)", "negative"}));
  EXPECT_TRUE(fails_with(making({2, 2}, {1}), {"differ in length"}));
  EXPECT_TRUE(fails_with(making({2}, {1}, {{1, 4}}), {"block", "dimension 1"}));
  EXPECT_TRUE(fails_with([] { Dims::filled(max_rank + 1, 1); }, {"limit of 12"}));
  EXPECT_TRUE(fails_with([] { const TensorDesc desc(DataType::none, {1}); }, {"data type none"}));
  EXPECT_TRUE(fails_with([] { TensorDesc::ordered(float32, {2, 2}, {0, 0}); }, {"order (0, 0)"}));
  for (const char* tag : {"n", "nn", "nC", "nc8c", "nC8", "nC0c", "nC99999999999c"}) {
    EXPECT_TRUE(fails_with([&] { TensorDesc::from_tag(float32, {2, 2}, tag); }, {tag}));
  }
}

TEST(Overlap, NeverMissesASharedElement) {
  Random random(1);
  const auto draw = [&] {
    const auto size = [&] { return random.between(1, 4); };
    return TensorDesc(float32, {size(), size()}, {random.between(-12, 12), random.between(-3, 3)});
  };
  const auto elements = [](const TensorDesc& desc, Index start) {
    std::set<Index> offsets;
    for_each_index(desc.shape(),
                   [&](const Dims& index) { offsets.insert(start + desc.offset(index)); });
    return offsets;
  };
  const std::vector<float> memory(200);
  int cleared = 0;
  for (int round = 0; round < 5000; ++round) {
    const TensorDesc a = draw();
    const TensorDesc b = draw();
    const Index start = random.between(90, 110);
    std::set<Index> in_a = elements(a, 100);
    EXPECT_TRUE(may_overlap_itself(a) || std::ssize(in_a) == a.element_count()) << to_string(a);
    if (may_overlap(&memory[100], a, &memory[start], b)) continue;
    ++cleared;
    std::set<Index> in_b = elements(b, start);
    in_a.merge(in_b);  // Leaves behind what both hold.
    EXPECT_TRUE(in_b.empty()) << to_string(a) << " and " << to_string(b) << " at " << start - 100;
  }
  EXPECT_GT(cleared, 1000);
}

}  // namespace
}  // namespace ranvier::test::tensor_desc_test
