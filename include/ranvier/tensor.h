#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>

#include "ranvier/export.h"
#include "ranvier/view.h"

namespace ranvier {

/// Scratch and packed memory must be aligned to this many bytes. Tensors need not be, but are
/// faster so.
inline constexpr std::size_t memory_alignment = 64;

/// Aligned, uninitialized bytes.
class RANVIER_API Buffer {
 public:
  Buffer() = default;
  /// Throws `std::bad_alloc` if there is no room. On a GPU this is `cudaMalloc` and `cudaFree`.
  explicit Buffer(std::size_t bytes, Device device = {});

  std::byte* data() const { return memory_.get(); }
  std::size_t size() const { return memory_ ? memory_.get_deleter().bytes : 0; }
  Device device() const { return memory_.get_deleter().device; }
  operator std::span<std::byte>() const { return {data(), size()}; }
  operator std::span<const std::byte>() const { return {data(), size()}; }

 private:
  struct RANVIER_API Free {
    std::size_t bytes;
    std::size_t skipped;  // From the start of the allocation, to align the memory.
    Device device;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Free> memory_;
};

/// A tensor that owns its memory. It moves and does not copy.
class RANVIER_API Tensor {
 public:
  Tensor() = default;
  /// The elements are uninitialized.
  explicit Tensor(const TensorDesc& desc, Device device = {});
  /// Float32, dense and row-major.
  explicit Tensor(const Dims& shape) : Tensor(TensorDesc(DataType::float32, shape)) {}

  const TensorDesc& desc() const { return desc_; }
  const Dims& shape() const { return desc_.shape(); }
  Device device() const { return memory_.device(); }
  void* data() { return memory_.data() - desc_.first_byte(); }
  const void* data() const { return memory_.data() - desc_.first_byte(); }

  /// All of its memory, in storage order. Throws `Error` if `T` is not its type, or on a GPU.
  template <Element T = float>
  std::span<T> values() {
    return {reinterpret_cast<T*>(memory_.data()), value_count(data_type_of<T>)};
  }
  template <Element T = float>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(memory_.data()), value_count(data_type_of<T>)};
  }

  operator View() & { return {data(), desc_, device()}; }
  operator ConstView() const& { return {data(), desc_, device()}; }

 private:
  std::size_t value_count(DataType type) const;

  TensorDesc desc_;
  Buffer memory_;
};

}  // namespace ranvier
