#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iterator>

#include "ranvier/export.h"

namespace ranvier {

namespace detail {
[[noreturn]] RANVIER_API void throw_list_too_long(int capacity);
}  // namespace detail

/// A list of at most `Capacity` values that never allocates. Growing past that throws `Error`.
template <class T, int Capacity>
class InlineVector {
 public:
  using value_type = T;

  InlineVector() = default;
  InlineVector(std::initializer_list<T> values) : InlineVector(values.begin(), values.end()) {}
  template <std::input_iterator Iterator>
  InlineVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<T>(*first));
  }

  static InlineVector filled(int count, const T& value) {
    InlineVector result;
    for (int i = 0; i < count; ++i) result.push_back(value);
    return result;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return values_.data(); }
  const T* data() const { return values_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  T& operator[](int index) { return data()[index]; }
  const T& operator[](int index) const { return data()[index]; }
  T& back() { return data()[size_ - 1]; }
  const T& back() const { return data()[size_ - 1]; }

  void push_back(const T& value) {
    if (size_ == Capacity) detail::throw_list_too_long(Capacity);
    data()[size_++] = value;
  }
  void pop_back() { --size_; }

  friend bool operator==(const InlineVector& a, const InlineVector& b) {
    // A plain loop: these lists are too short to repay a call to memcmp.
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

 private:
  std::array<T, Capacity> values_{};
  int size_ = 0;
};

inline constexpr int max_rank = 12;

/// A shape, a set of strides or an index.
using Dims = InlineVector<std::int64_t, max_rank>;

}  // namespace ranvier
