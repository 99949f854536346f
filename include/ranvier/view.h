#pragma once

#include <cstdint>
#include <type_traits>

#include "ranvier/data_type.h"
#include "ranvier/device.h"
#include "ranvier/tensor_desc.h"

namespace ranvier {

/// Someone else's memory, seen as a tensor. `data` points at the element whose indices are all
/// zero. A default view is an optional tensor that is left out.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  TensorDesc desc;
  Device device;

  BasicView() = default;
  BasicView(Void* memory, const TensorDesc& description, Device location = {})
      : data(memory), desc(description), device(location) {}
  /// Dense and row-major.
  template <Element T>
  BasicView(T* memory, const Dims& shape)
      : data(memory), desc(data_type_of<std::remove_const_t<T>>, shape) {}
  template <Element T>
  BasicView(T* memory, const Dims& shape, const Dims& strides)
      : data(memory), desc(data_type_of<std::remove_const_t<T>>, shape, strides) {}
  /// A writable view can also be read.
  template <class Other>
    requires(std::is_const_v<Void> && !std::is_const_v<Other>)
  BasicView(const BasicView<Other>& other)
      : data(other.data), desc(other.desc), device(other.device) {}
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

}  // namespace ranvier
