#include "gpu.h"

#include <nanobind/stl/string_view.h>

#include <bit>
#include <cstdint>

#include "ranvier/calls/movement.h"

namespace ranvier::python {
namespace {

nb::object to_tuple(const Dims& dims) {
  nb::object tuple = checked(PyTuple_New(dims.size()));
  for (int i = 0; i < dims.size(); ++i)
    PyTuple_SetItem(tuple.ptr(), i, nb::int_(dims[i]).release().ptr());
  return tuple;
}

nb::object to_number(const ConstView& scalar) {
  const DataType type = scalar.desc.type();
  if (type == DataType::int64 || type == DataType::boolean)
    return nb::int_(cast(scalar, DataType::int64).values<std::int64_t>()[0]);
  return nb::float_(cast(scalar, DataType::float32).values()[0]);
}

std::uintptr_t current_stream(const ArrayKind& kind, Device device) {
  if (!kind.exchange) return nb::cast<std::uintptr_t>(kind.gpu.attr("stream")(device.index));
  void* stream = nullptr;
  if (kind.exchange->current_work_stream(kDLCUDA, device.index, &stream) != 0)
    nb::raise_python_error();
  return std::bit_cast<std::uintptr_t>(stream);
}

void order(const ArrayKind& earlier, const ArrayKind& later, Device device) {
  const std::uintptr_t stream = current_stream(later, device);
  if (stream != current_stream(earlier, device)) earlier.gpu.attr("precede")(device.index, stream);
}

}  // namespace

void Gpu::admit(const ArrayKind& kind) {
  if (!kind.gpu.type().is(kind_->gpu.type())) other_kind_ = &kind;
}

nb::object Gpu::empty(const TensorDesc& desc, nb::handle like) const {
  if (desc.blocked()) refuse("a blocked layout", "cannot be made on a GPU");
  if (like && !kind_->empty_like.is_none())
    return checked(PyObject_CallOneArg(kind_->empty_like.ptr(), like.ptr()));
  return kind_->gpu.attr("empty")(device_.index, name(desc.type()), to_tuple(desc.shape()),
                                  to_tuple(desc.strides()));
}

nb::object Gpu::copy_of(const ConstView& scalar, DataType type) const {
  return kind_->gpu.attr("scalar")(device_.index, name(type), to_number(scalar));
}

Stream Gpu::begin() const {
  if (other_kind_ != nullptr) order(*other_kind_, *kind_, device_);
  return std::bit_cast<Stream>(current_stream(*kind_, device_));
}

void Gpu::end() const {
  if (other_kind_ != nullptr) order(*kind_, *other_kind_, device_);
}

}  // namespace ranvier::python
