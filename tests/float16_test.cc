// Float16's conversions, scalar and vector, against the compiler's own type.

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/check.h"

namespace ranvier::test::float16_test {
namespace {

#ifdef __aarch64__
using CompilersHalf = __fp16;
#else
__extension__ using CompilersHalf = _Float16;
#endif

constexpr auto float16 = DataType::float16;
constexpr float infinity = std::numeric_limits<float>::infinity();

float widened(Float16 value) { return std::bit_cast<CompilersHalf>(value); }
Float16 narrowed(float value) { return std::bit_cast<Float16>(static_cast<CompilersHalf>(value)); }

std::vector<Float16> every_float16() {
  std::vector<Float16> all;
  for (unsigned bits = 0; bits <= 0xFFFF; ++bits) all.push_back({static_cast<std::uint16_t>(bits)});
  return all;
}

/// Every float16, and the floats at and beside each place where the nearest one changes.
std::vector<float> boundaries() {
  std::vector<float> all{0x1p-149F, -0x1p-126F, 65536,
                         -1e5F,     0x1p127F,   std::bit_cast<float>(0x7F80'0001U)};
  for (const Float16 each : every_float16()) {
    const float value = widened(each);
    all.push_back(value);
    if (!std::isfinite(value)) continue;
    const float half_step = std::ldexp(1.0F, std::max(std::ilogb(value), -14) - 11);
    const float tie = value + std::copysign(half_step, value);
    all.insert(all.end(), {std::nextafter(tie, -infinity), tie, std::nextafter(tie, infinity)});
  }
  return all;
}

bool are_same(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}
bool are_same(Float16 a, Float16 b) {
  return a.bits == b.bits || (std::isnan(widened(a)) && std::isnan(widened(b)));
}

template <class To, class From>
std::vector<To> cast_all(const std::vector<From>& values) {
  std::vector<To> result(values.size());
  const Dims shape{std::ssize(values)};
  run(Operator::cast, CastOptions{data_type_of<To>},
      {ConstView(values.data(), {data_type_of<From>, shape})},
      {View(result.data(), {data_type_of<To>, shape})});
  return result;
}

template <class From, class To>
void expect_conversion(const std::vector<From>& values, To (*reference)(From), To (*scalar)(From)) {
  std::vector<To> expected(values.size());
  std::ranges::transform(values, expected.begin(), reference);
  const auto expect_same = [&](const std::vector<To>& actual) {
    std::size_t same = 0;
    while (same < values.size() && are_same(actual[same], expected[same])) ++same;
    EXPECT_EQ(same, values.size());
  };
  std::vector<To> one_by_one(values.size());
  std::ranges::transform(values, one_by_one.begin(), scalar);
  expect_same(one_by_one);
  for_each_isa([&] { expect_same(cast_all<To>(values)); });
}

TEST(Float16, EveryValueWidensExactly) {
  expect_conversion(every_float16(), widened, +[](Float16 value) { return value.to_float(); });
}

TEST(Float16, EveryBoundaryRoundsToNearestEven) {
  expect_conversion(boundaries(), narrowed, Float16::from_float);
}

TEST(Float16, CopiesKeepEveryBit) {
  const std::vector<Float16> all = every_float16();
  for_each_isa([&] {
    EXPECT_EQ(std::memcmp(cast_all<Float16>(all).data(), all.data(), 2 * all.size()), 0);
  });
}

Array filled(DataType type, const Dims& shape, double value) {
  return Array(shape, {value}).converted({type, shape});
}

TEST(Float16, SumsAreKeptInFloat32) {
  const Array ones = filled(float16, {4096}, 1);
  expect_values({Operator::matmul, MatmulOptions{}, {ones, ones}}, {4096});
  expect_values({Operator::sum, ReduceOptions{}, {ones}}, {4096});
  expect_values({Operator::softmax, SoftmaxOptions{}, {filled(float16, {512}, 3)}},
                std::vector(512, 1.0 / 512));
  for (const double value : {1, 60000}) {
    const Array image = filled(float16, {1, 1, 64, 64}, value);
    expect_values({Operator::avg_pool2d, PoolOptions{.kernel_size = 64}, {image}}, {value});
    expect_values({Operator::mean, ReduceOptions{}, {image}}, {value});
  }
}

TEST(Float16, ResultsPastItsRangeAreInfinite) {
  const Array large = filled(float16, {40}, 300);
  expect_values({Operator::mul, MapOptions{}, {large, large}}, std::vector(40, HUGE_VAL));
  expect_values({Operator::matmul, MatmulOptions{}, {large, large}}, {HUGE_VAL});
}

TEST(Float16, WithBFloat16GivesFloat32) {
  const Array fine = filled(float16, {1}, 0x1.004p0);
  const Array large = filled(DataType::bfloat16, {1}, 0x1p17);
  expect_values({Operator::mul, MapOptions{}, {fine, large}}, {0x1.004p17});
  expect_values({Operator::cat, DimOptions{0}, {fine, large}}, {0x1.004p0, 0x1p17});
}

}  // namespace
}  // namespace ranvier::test::float16_test
