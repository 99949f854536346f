#include "model.h"

#include <cstring>

namespace ranvier::onnx {

DataType held_as(Type type) {
  constexpr DataType types[] = {DataType::none,     DataType::float32, DataType::float16,
                                DataType::bfloat16, DataType::int64,   DataType::int64,
                                DataType::boolean,  DataType::uint8,   DataType::int8};
  return types[static_cast<int>(type)];
}

ConstView readable(const Foreign& tensor, Tensor& storage) {
  const TensorDesc desc(held_as(tensor.type), tensor.shape);
  // External data lies at any offset in its file.
  const bool aligned = reinterpret_cast<std::uintptr_t>(tensor.data) % size_of(desc.type()) == 0;
  if (desc.element_count() == 0 || (aligned && tensor.type != Type::int32))
    return {tensor.data, desc};
  storage = Tensor(desc);
  if (tensor.type != Type::int32) {
    std::memcpy(storage.data(), tensor.data, static_cast<std::size_t>(desc.byte_count()));
    return storage;
  }
  const auto* next = static_cast<const std::byte*>(tensor.data);
  for (Index& each : storage.values<Index>()) {
    std::int32_t narrow = 0;
    std::memcpy(&narrow, next, sizeof narrow);
    next += sizeof narrow;
    each = narrow;
  }
  return storage;
}

}  // namespace ranvier::onnx
