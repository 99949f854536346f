#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "ranvier/ranvier.h"

namespace ranvier::test {

using Index = std::int64_t;

/// A tensor that touches a guard page, so that one byte past it faults. The bytes between its
/// elements are NaNs. Copies share the memory.
class Array {
 public:
  enum class Guard : std::uint8_t { after, before };

  /// A tensor that is left out.
  Array() = default;
  explicit Array(const TensorDesc& desc, Guard guard = Guard::after);
  /// Row-major float32 with these values, or with copies of the only one.
  Array(const Dims& shape, const std::vector<double>& values);

  const TensorDesc& desc() const { return desc_; }
  const Dims& shape() const { return desc_.shape(); }
  operator View() const { return {data_, desc_}; }
  operator ConstView() const { return {data_, desc_}; }
  /// All the memory that it spans.
  std::span<std::byte> bytes() const {
    return {data_ + desc_.first_byte(), static_cast<std::size_t>(desc_.byte_count())};
  }

  double get(const Dims& index) const;
  void set(const Dims& index, double value) const;
  /// In logical, row-major order.
  std::vector<double> values() const;
  std::vector<double> values_broadcast_to(const Dims& wider) const;
  void assign(const std::vector<double>& values) const;
  /// The same values, passed through `change`, in new memory.
  Array converted(const TensorDesc& desc, const std::function<double(double)>& change = {}) const;
  Array clone() const { return converted(desc_); }

  /// Whether the bytes between the elements are as they began, or zero in a block's padding.
  bool gaps_are_intact() const;

 private:
  TensorDesc desc_;
  std::shared_ptr<std::byte> mapping_;
  std::byte* data_ = nullptr;
};

/// The largest magnitude that is finite, or 0.
double largest_finite(std::span<const double> values);
/// Gives each `run` of neighbouring values that largest of theirs.
void spread_largest(std::vector<double>& values, Index run);

/// How many of its `usual` random cases a test draws: the share that RANVIER_TEST_PERCENT gives.
int case_count(int usual);

/// That same share of a list of cases, spread evenly.
template <class T>
std::vector<T> some_of(const std::vector<T>& cases) {
  const std::size_t count =
      std::min<std::size_t>(case_count(static_cast<int>(cases.size())), cases.size());
  std::vector<T> some;
  some.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    some.push_back(cases[(2 * i + 1) * cases.size() / (2 * count)]);
  return some;
}

/// Seeded draws of sizes, layouts and data.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  Index between(Index lowest, Index highest);
  bool chance(double probability);
  /// Bfloat16 or float16 with this probability, or else float32.
  DataType float_type(double narrow_chance);
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  /// Row-major, channels-last, blocked, or permuted with gaps and reversed dimensions.
  TensorDesc layout(DataType type, const Dims& shape);
  /// Unit-normal values.
  Array array(const TensorDesc& desc);
  Array array(const Dims& shape) { return array(TensorDesc(DataType::float32, shape)); }
  Array channels_last(const Dims& shape) {
    return array(TensorDesc::channels_last(DataType::float32, shape));
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace ranvier::test
