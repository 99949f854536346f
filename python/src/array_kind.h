#pragma once

#include "errors.h"
#include "ranvier/dlpack.h"

namespace ranvier::python {

/// What is known of one Python array type. `ranvier/_arrays.py` works it out on first sight.
struct ArrayKind {
  /// DLPack's C exchange API, if the type has it: forty times faster than torch's `__dlpack__`.
  const DLPackExchangeAPI* exchange = nullptr;
  bool torch = false;
  /// What every call asks of a torch tensor, looked up once: a descriptor, a method and a function.
  nb::handle requires_grad;
  nb::handle is_neg;
  nb::handle is_grad_enabled;
  /// The module `torch.autograd.forward_ad`.
  nb::handle forward_ad;
  /// None, or what readies another framework's tensor and returns the object to borrow.
  nb::handle lend;
  /// None, or what tells autograd that a tensor has changed.
  nb::handle mark_written;
  /// Makes this kind of array from an object that offers DLPack and the buffer protocol.
  nb::handle adopt;
  /// None, or the `GpuLibrary` of a type whose arrays may be on a GPU.
  nb::handle gpu;
  /// None, or a quicker way to a new array there, with the type and strides of a dense one.
  nb::handle empty_like;
  /// Whether `adopt` takes a capsule in DLPack's first form, of a row-major tensor.
  bool legacy_dlpack = false;
  bool holds_bfloat16 = false;
  /// A `ranvier.Blocked`, which wraps an array.
  bool blocked = false;
};

const ArrayKind& kind_of(nb::handle array, std::string_view argument);

/// An array of the given kind that owns `tensor`. A blocked tensor comes out flat.
nb::object to_array(Tensor&& tensor, const ArrayKind& kind);

}  // namespace ranvier::python
