#pragma once

#include "array_kind.h"
#include "ranvier/view.h"

namespace ranvier::python {

/// The GPU that a call runs on. The library of its first array there supplies the stream and all
/// new memory, through `ranvier/_gpus.py`. The caller keeps that array alive.
class Gpu {
 public:
  Gpu(Device device, nb::handle array, const ArrayKind& kind)
      : device_(device), array_(array), kind_(&kind) {}

  Device device() const { return device_; }
  nb::handle array() const { return array_; }
  /// Notes the library of one more array.
  void admit(const ArrayKind& kind);

  /// A new, dense array. `like` is null, or an array that has this very description.
  nb::object empty(const TensorDesc& desc, nb::handle like = {}) const;
  /// An array of rank 0 with the value of `scalar`, which is on the CPU.
  nb::object copy_of(const ConstView& scalar, DataType type) const;

  /// The stream for the call's work. It has been made to wait for another library's.
  Stream begin() const;
  /// Makes that library wait in turn, before it reads a result or reuses an input's memory.
  void end() const;

 private:
  Device device_;
  nb::handle array_;
  const ArrayKind* kind_;
  /// Only two libraries are known.
  const ArrayKind* other_kind_ = nullptr;
};

}  // namespace ranvier::python
