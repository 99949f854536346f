#include <bit>
#include <cmath>
#include <limits>

#include "core/layout.h"
#include "support/draw/draw.h"

namespace ranvier::test::reorder_test {
namespace {

constexpr auto float32 = DataType::float32;
constexpr auto bfloat16 = DataType::bfloat16;
constexpr auto float16 = DataType::float16;
constexpr auto int64 = DataType::int64;
constexpr auto boolean = DataType::boolean;

void expect_copy(const Array& input, const TensorDesc& output) {
  expect_values({Operator::reorder, ReorderOptions{}, {input}, Array(output)},
                input.converted(output).values());
}

TEST(Reorder, RandomLayoutsAndTypes) {
  for_each_drawn(300, draw_copy, {Operator::reorder},
                 [](const Case& given) { expect_copy(given.inputs[0], given.output.desc()); });
}

TEST(Reorder, LargeTransposesAndFewChannels) {
  Random random(1);
  for (const Dims& shape :
       {Dims{1, 70, 37, 41}, Dims{2, 3, 50, 50}, Dims{1, 2, 9, 9}, Dims{1, 4, 9, 9}}) {
    for (const DataType type : {float32, bfloat16, float16}) {
      expect_copy(random.array({type, shape}), TensorDesc::channels_last(type, shape));
      expect_copy(random.array(TensorDesc::channels_last(type, shape)), {type, shape});
    }
  }
}

TEST(Reorder, TransposesOfEachSizeOfSquareAndBand) {
  Random random(3);
  const auto sides = {1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 33, 65};
  for (const Index rows : sides) {
    for (const Index columns : sides) {
      // Planes follow each other in the source. Rows 4 KiB apart take a path of their own.
      const Dims shape{random.pick({1, 9}), rows, columns == 65 ? 140 : columns};
      const Index row_stride = random.pick({shape[2], shape[2] + 1, Index{1024}});
      const auto type = [&] { return random.float_type(0.5); };
      expect_copy(random.array({type(), shape, {rows, 1, shape[0] * rows}}),
                  {type(), shape, {rows * row_stride + 5, row_stride, 1}});
    }
  }
}

TEST(Reorder, BetweenTheUsualLayoutsOfImages) {
  Random random(4);
  const auto tags = {"nchw", "nhwc", "nChw4c", "nChw8c", "nChw16c", "nChw32c"};
  for (const char* from : tags) {
    for (const char* to : tags) {
      const Dims shape{2, random.pick({64, 77}), 3, 3};
      expect_copy(random.array(TensorDesc::from_tag(random.float_type(0.6), shape, from)),
                  TensorDesc::from_tag(random.float_type(0.6), shape, to));
    }
  }
}

TEST(Reorder, TagsPlaceElementsAsOneDnnDoes) {
  const auto image = TensorDesc::from_tag(float32, {2, 20, 3, 5}, "nChw16c");
  EXPECT_EQ(image.offset({1, 18, 2, 4}), (((1 * 2 + 1) * 3 + 2) * 5 + 4) * 16 + 2);
  EXPECT_EQ(image.byte_count(), 2 * 32 * 3 * 5 * 4);
  EXPECT_EQ(image, TensorDesc::from_tag(float32, image.shape(), "aBcd16b"));
  const auto weights = TensorDesc::from_tag(float32, {10, 17, 3, 3}, "OIhw8i8o");
  EXPECT_EQ(weights.offset({9, 11, 1, 2}), ((((1 * 3 + 1) * 3 + 1) * 3 + 2) * 8 + 3) * 8 + 1);
  EXPECT_EQ(TensorDesc::from_tag(float32, {16, 16, 1, 1}, "OIhw4i16o4i").offset({3, 14, 0, 0}),
            (3 * 16 + 3) * 4 + 2);
  EXPECT_EQ(TensorDesc::from_tag(float32, {2, 3, 4, 5}, "nhwc"),
            TensorDesc::channels_last(float32, {2, 3, 4, 5}));
  EXPECT_EQ(TensorDesc::from_tag(float32, {2, 3, 4, 5}, "hwio").strides(), (Dims{1, 2, 30, 6}));
  expect_copy(Random(1).array(weights),
              TensorDesc::from_tag(float32, weights.shape(), "OIhw4i16o4i"));
}

TEST(Reorder, BadTagsAreNamed) {
  for (const char* tag : {"nch", "nchq", "nnhw", "nChw", "nchw8c", "nChw8", "nChw0c", "nChw8z",
                          "nChw99999999999c", ""}) {
    EXPECT_TRUE(
        fails_with([&] { TensorDesc::from_tag(float32, {1, 2, 3, 4}, tag); }, {"layout tag", tag}));
  }
}

TEST(Reorder, BFloat16RoundsToNearestEven) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const double nan_in_low_bits = std::bit_cast<float>(0x7FC0'0001U);
  const Array input(
      {7}, {0x1.01p0, 0x1.03p0, 0x1.0101p0, 0x1.ffp127, -infinity, 0x1p-130, nan_in_low_bits});
  expect_values({Operator::reorder, ReorderOptions{}, {input}, Array(TensorDesc(bfloat16, {7}))},
                {1, 0x1.04p0, 0x1.02p0, infinity, -infinity, 0x1p-130, NAN});
}

TEST(Cast, EveryPairOfTypesAtEveryLength) {
  Random random(5);
  for (const DataType from : {float32, bfloat16, float16, int64, boolean, DataType::int8,
                              DataType::uint8, DataType::int32}) {
    for (const DataType to : {float32, bfloat16, float16, int64, boolean, DataType::int8,
                              DataType::uint8, DataType::int32}) {
      for (const Index columns : {1, 3, 8, 15, 16, 33, 64, 65}) {
        const Dims strides{columns + 1, random.pick({1, 1, 1, 0})};
        const Array input = random.array({from, {2, columns}, strides});
        expect_values({Operator::cast, CastOptions{to}, {input}},
                      input.converted({to, input.shape()}).values());
      }
    }
  }
}

template <class To, class From>
void expect_cast(From value, To expected) {
  for (const Index count : {1, 70}) {
    const Array input(TensorDesc(data_type_of<From>, {count}));
    std::fill_n(reinterpret_cast<From*>(input.bytes().data()), count, value);
    const Case given{Operator::cast, CastOptions{data_type_of<To>}, {input}};
    const auto check = [&](const Array& result, std::string_view) {
      EXPECT_EQ(*reinterpret_cast<const To*>(result.bytes().data()), expected) << value;
    };
    check(given.run("reference"), {});
    for_each_result(given, check);
  }
}

TEST(Cast, TruncatesSaturatesAndRoundsOnce) {
  using Limits = std::numeric_limits<Index>;
  expect_cast<Index>(-2.9F, -2);
  expect_cast<Index>(0x1.fffffep62F, 0x7FFF'FF80'0000'0000);
  expect_cast<Index>(0x1p63F, Limits::max());
  expect_cast<Index>(-INFINITY, Limits::min());
  expect_cast<Index>(NAN, 0);
  expect_cast<Index>(Limits::max() - 1, Limits::max() - 1);
  expect_cast<float>((Index{1} << 60) + (Index{1} << 36) + 1, 0x1.000002p60F);
  expect_cast<std::int32_t>(0x1p31F, INT32_MAX);
  expect_cast<std::int32_t>(-INFINITY, INT32_MIN);
  expect_cast<std::int32_t>(NAN, 0);
  expect_cast<std::int32_t>((Index{1} << 40) - 7, -7);
  expect_cast<bool>(Index{1} << 40, true);
  expect_cast<bool>(NAN, true);
  expect_cast<bool>(-0.0F, false);
  expect_cast<std::int8_t>(-2.9F, std::int8_t{-2});
  expect_cast<std::uint8_t>(300.5F, std::uint8_t{44});
  expect_cast<std::uint8_t>(INFINITY, std::uint8_t{0});
  expect_cast<std::int8_t>(NAN, std::int8_t{0});
  expect_cast<std::int8_t>((Index{1} << 40) + 129, std::int8_t{-127});
}

TEST(Cast, KeepsTheLayoutAndChecksTheType) {
  const Array input = Random(1).channels_last({2, 3, 4, 5});
  EXPECT_EQ(cast(input, boolean).desc(), TensorDesc::channels_last(boolean, input.shape()));
  EXPECT_TRUE(fails_with([&] { cast(input, DataType::none); }, {"cast", "dtype is 0"}));
  EXPECT_TRUE(fails_with([&] { run(Operator::cast, CastOptions{bfloat16}, {input}, {input}); },
                         {"cast", "output has the type float32", "bfloat16"}));
}

TEST(Reorder, ShortRowsThatRepeat) {
  Random random(6);
  for (Index columns = 2; columns <= 17; ++columns) {
    const Dims shape{2, random.between(16, 40), columns};
    expect_copy(random.array({float32, shape, {columns, 0, 1}}), {float32, shape});
    expect_copy(random.array({float32, shape, {50, 1, 0}}), {float32, shape});
  }
}

TEST(Reorder, ScalarsBroadcastsAndTheHighestRank) {
  Random random(2);
  expect_copy(random.array(Dims{}), {bfloat16, {}});
  expect_copy(random.array({float32, {5, 40}, {1, 0}}), {float32, {5, 40}});
  expect_copy(random.array(Dims::filled(max_rank, 2)),
              random.layout(float32, Dims::filled(max_rank, 2)));
}

}  // namespace
}  // namespace ranvier::test::reorder_test
