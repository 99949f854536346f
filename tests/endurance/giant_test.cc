// Tensors of more than 2^31 elements. No test holds more than 9 GiB.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <random>
#include <vector>

#include "ranvier/ranvier.h"

namespace ranvier::test::giant_test {
namespace {

using Index = std::int64_t;

constexpr Index boundary = Index{1} << 31;
constexpr auto bfloat16 = DataType::bfloat16;

/// A small integer that depends on every bit of `position`, so that a wrapped offset finds another.
int value_at(Index position) {
  return static_cast<int>((static_cast<std::uint64_t>(position) * 0x9E3779B97F4A7C15U) >> 61U) - 4;
}

template <class T>
T from_int(int value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return {
        static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) >> 16U)};
  } else {
    return static_cast<T>(value);
  }
}

Tensor patterned(const TensorDesc& desc) {
  Tensor tensor(desc);
  const auto fill = [](auto values) {
    using T = decltype(values)::value_type;
    for (Index position = 0; T& value : values) value = from_int<T>(value_at(position++));
  };
  desc.type() == bfloat16 ? fill(tensor.values<BFloat16>()) : fill(tensor.values<float>());
  return tensor;
}

int input_at(const Tensor& tensor, const Dims& index) {
  return value_at(tensor.desc().offset(index));
}

/// Checks the output at its ends, on both sides of where an offset or the input's passes 31 bits
/// in elements or 31 and 32 in bytes, and at random. Sums of small integers are exact.
template <class Expected>
void expect_values(const Tensor& input, const Tensor& output, const Expected& expected,
                   float tolerance = 0) {
  const TensorDesc& desc = output.desc();
  const Index count = desc.element_count();
  ASSERT_GT(std::max(count, input.desc().element_count()), boundary);
  const double shrinks =
      static_cast<double>(count) / static_cast<double>(input.desc().element_count());
  std::vector<Index> places{0, count};
  for (const Index edge : {boundary / 4, boundary / 2, boundary}) {
    places.push_back(edge);
    places.push_back(static_cast<Index>(static_cast<double>(edge) * shrinks));
  }
  std::vector<Index> offsets;
  for (const Index place : places) {
    for (Index at = std::max<Index>(place - 20'000, 0); at < std::min(place + 20'000, count); ++at)
      offsets.push_back(at);
  }
  std::mt19937_64 random(1);  // NOLINT(*-random-generator-seed, cert-msc*)
  for (int i = 0; i < 200'000; ++i) offsets.push_back(static_cast<Index>(random() % count));

  for (const Index offset : offsets) {
    Dims index = desc.shape();
    for (int dim = 0; dim < desc.rank(); ++dim)
      index[dim] = offset / desc.stride(dim) % desc.size(dim);
    const float actual = desc.type() == bfloat16 ? output.values<BFloat16>()[offset].to_float()
                                                 : output.values<float>()[offset];
    const auto exact = static_cast<float>(expected(index));
    const float rounded = desc.type() == bfloat16 ? BFloat16::from_float(exact).to_float() : exact;
    ASSERT_NEAR(actual, rounded, tolerance) << "at " << to_string(index);
  }
}

/// Calls `visit(row, column, y, x)` for each tap of a padded 3x3 window that is inside the image.
template <class Visit>
void for_each_tap(const Tensor& input, const Dims& at, Index stride, const Visit& visit) {
  for (Index row = 0; row < 3; ++row) {
    for (Index column = 0; column < 3; ++column) {
      const Index y = at[2] * stride + row - 1;
      const Index x = at[3] * stride + column - 1;
      if (y >= 0 && y < input.shape()[2] && x >= 0 && x < input.shape()[3])
        visit(row, column, y, x);
    }
  }
}

void expect_convolution(const Tensor& input, Index filters, Index stride, Index groups,
                        Algorithm algorithm = Algorithm::direct) {
  const Index depth = input.shape()[1] / groups;
  const Tensor weights = patterned({input.desc().type(), {filters, depth, 3, 3}});
  const Tensor output =
      conv2d(input, weights, {},
             {.stride = stride, .padding = 1, .groups = groups, .algorithm = algorithm});
  const auto expected = [&](const Dims& at) {
    const Index first = at[1] / (filters / groups) * depth;
    int sum = 0;
    for_each_tap(input, at, stride, [&](Index row, Index column, Index y, Index x) {
      for (Index channel = 0; channel < depth; ++channel) {
        sum += input_at(input, {0, first + channel, y, x}) *
               input_at(weights, {at[1], channel, row, column});
      }
    });
    return sum;
  };
  // Winograd's sums are not exact, and may round to the next bfloat16.
  expect_values(input, output, expected, algorithm == Algorithm::winograd ? 2 : 0);
}

void expect_pooling(const Tensor& input, Index stride) {
  const Tensor output = max_pool2d(input, {.kernel_size = 3, .stride = stride, .padding = 1});
  expect_values(input, output, [&](const Dims& at) {
    int most = -4;
    for_each_tap(input, at, stride, [&](Index, Index, Index y, Index x) {
      most = std::max(most, input_at(input, {0, at[1], y, x}));
    });
    return most;
  });
}

void expect_reorder(const Tensor& input, const TensorDesc& layout) {
  expect_values(input, reorder(input, layout), [&](const Dims& at) { return input_at(input, at); });
}

void expect_product(const Tensor& input, Index columns) {
  const Index depth = input.shape()[1];
  const Tensor other = patterned({input.desc().type(), {depth, columns}});
  expect_values(input, matmul(input, other), [&](const Dims& at) {
    int sum = 0;
    for (Index k = 0; k < depth; ++k)
      sum += input_at(input, {at[0], k}) * input_at(other, {k, at[1]});
    return sum;
  });
}

// One image, so that no loop over a batch hides an offset. Its outputs are as large.
Dims giant_image() { return {1, 16, 11'701, 11'703}; }

TEST(Giant, ChannelsLastImage) {
  const Tensor input = patterned(TensorDesc::channels_last(bfloat16, giant_image()));
  expect_convolution(input, 16, 1, 1);
  expect_convolution(input, 16, 1, 1, Algorithm::winograd);
  expect_convolution(input, 16, 1, 16);
  expect_pooling(input, 1);
  expect_reorder(input, {bfloat16, giant_image()});
}

TEST(Giant, OnePlane) {
  const Tensor input = patterned({bfloat16, {1, 1, 46'501, 46'503}});
  expect_convolution(input, 1, 4, 1);
  expect_pooling(input, 1);
}

TEST(Giant, Float32Image) {
  const Tensor input = patterned(TensorDesc::channels_last(DataType::float32, giant_image()));
  expect_convolution(input, 4, 2, 1);
  expect_pooling(input, 4);
}

TEST(Giant, Matrix) {
  const Tensor input = patterned({bfloat16, {67'500'001, 32}});
  expect_product(input, 32);
  expect_product(input, 1);
}

TEST(Giant, Float32Product) { expect_product(patterned({DataType::float32, {46'501, 8}}), 46'503); }

}  // namespace
}  // namespace ranvier::test::giant_test
