#pragma once

// Tensors from and to DLPack. This needs DLPack's own header, so ranvier.h leaves it out.

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "ranvier/error.h"
#include "ranvier/tensor.h"
#include "ranvier/view.h"

namespace ranvier {

/// DLPack had no code for bool at first. Each element still takes a byte.
inline constexpr DLDataType dlpack_legacy_bool = {kDLUInt, 1, 1};

namespace detail {

struct DLPackType {
  DataType ours;
  DLDataType theirs;
};

inline constexpr std::array<DLPackType, 10> dlpack_types = {{
    {DataType::float32, {kDLFloat, 32, 1}},
    {DataType::bfloat16, {kDLBfloat, 16, 1}},
    {DataType::float16, {kDLFloat, 16, 1}},
    {DataType::int64, {kDLInt, 64, 1}},
    {DataType::int8, {kDLInt, 8, 1}},
    {DataType::uint8, {kDLUInt, 8, 1}},
    {DataType::int32, {kDLInt, 32, 1}},
    {DataType::boolean, {kDLBool, 8, 1}},
    {DataType::boolean, dlpack_legacy_bool},
    {DataType::none, {}},
}};

inline std::string dlpack_type_name(DLDataType type) {
  std::string bits = std::to_string(type.bits);
  if (type.lanes != 1) bits += "x" + std::to_string(type.lanes);
  switch (type.code) {
    case kDLInt: return "int" + bits;
    case kDLUInt: return "uint" + bits;
    case kDLFloat: return "float" + bits;
    case kDLComplex: return "complex" + bits;
    case kDLBool: return "bool" + bits;
    default: return "DLPack's number " + std::to_string(type.code) + ", of " + bits + " bits";
  }
}

[[noreturn]] inline void refuse_dlpack(std::string_view argument, const std::string& reason,
                                       Error::Kind kind = Error::Kind::value) {
  throw Error(std::string(argument).append(" ").append(reason), kind);
}

}  // namespace detail

// What Ranvier lacks is an `Error` that names `argument`.

inline DataType from_dlpack(DLDataType type, std::string_view argument) {
  for (const auto& [ours, theirs] : detail::dlpack_types) {
    const bool same = std::bit_cast<std::uint32_t>(type) == std::bit_cast<std::uint32_t>(theirs);
    if (same && ours != DataType::none) return ours;
  }
  detail::refuse_dlpack(
      argument,
      "has the unsupported type " + detail::dlpack_type_name(type) + "; convert it to float32",
      Error::Kind::type);
}

inline Device from_dlpack(DLDevice device, std::string_view argument) {
  const DLDeviceType type = device.device_type;
  if (type == kDLCPU || type == kDLCUDAHost) return {};
  if (type == kDLCUDA || type == kDLCUDAManaged) return Device::cuda(device.device_id);
  detail::refuse_dlpack(
      argument,
      "is neither on the CPU nor on a CUDA GPU: its DLPack device type is " + std::to_string(type));
}

/// It copies no element.
inline View from_dlpack(const DLTensor& tensor, std::string_view argument = "the tensor") {
  const Device device = from_dlpack(tensor.device, argument);
  if (tensor.ndim < 0 || tensor.ndim > max_rank) {
    detail::refuse_dlpack(argument, "has " + std::to_string(tensor.ndim) +
                                        " dimensions; the limit is " + std::to_string(max_rank));
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr)
    detail::refuse_dlpack(argument, "has a null shape");
  const DataType type = from_dlpack(tensor.dtype, argument);
  const Dims shape(tensor.shape, tensor.shape + tensor.ndim);
  void* const data =
      tensor.data ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr;
  if (!tensor.strides) return {data, TensorDesc(type, shape), device};
  return {data, TensorDesc(type, shape, Dims(tensor.strides, tensor.strides + tensor.ndim)),
          device};
}

inline DLDataType to_dlpack(DataType type) {
  return std::ranges::find(detail::dlpack_types, type, &detail::DLPackType::ours)->theirs;
}

inline DLDevice to_dlpack(Device device) {
  return {device.is_cpu() ? kDLCPU : kDLCUDA, device.index};
}

/// A tensor, and the record that hands it to a DLPack consumer, whose call of the record's deleter
/// deletes both. So make it with `new`. A blocked tensor comes out flat.
class DLPackTensor {
 public:
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the body sets the device.
  explicit DLPackTensor(Tensor&& tensor) : tensor_(std::move(tensor)), record_{} {
    const TensorDesc& desc = tensor_.desc();
    shape_ = desc.blocked() ? Dims{desc.byte_count() / size_of(desc.type())} : desc.shape();
    strides_ = desc.blocked() ? Dims{1} : desc.strides();
    record_.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    record_.manager_ctx = this;
    record_.deleter = [](DLManagedTensorVersioned* self) {
      delete static_cast<DLPackTensor*>(self->manager_ctx);
    };
    record_.dl_tensor = {.data = tensor_.data(),
                         .device = to_dlpack(tensor_.device()),
                         .ndim = shape_.size(),
                         .dtype = to_dlpack(desc.type()),
                         .shape = shape_.data(),
                         .strides = strides_.data(),
                         .byte_offset = 0};
  }
  DLPackTensor(const DLPackTensor&) = delete;
  DLPackTensor& operator=(const DLPackTensor&) = delete;

  DLManagedTensorVersioned& record() { return record_; }

 private:
  Tensor tensor_;
  Dims shape_;
  Dims strides_;
  DLManagedTensorVersioned record_;
};

}  // namespace ranvier
