#pragma once

#include "core/function_ref.h"
#include "core/layout.h"
#include "kernels/plane.h"

namespace ranvier::loops {

/// The corner of a box within a tensor. It refers to the layout and the origin that it is given.
template <class Void>
struct Place {
  Void* data;
  const Layout* layout;
  const Dims* origin;  ///< Null for the tensor's own first element.

  Place(Void* memory, const Layout& where) : data(memory), layout(&where), origin(nullptr) {}
  Place(Void* memory, const Layout& where, const Dims& corner)
      : data(memory), layout(&where), origin(&corner) {}
};

using Source = Place<const void>;
using Destination = Place<void>;

/// Covers `extent` in two tensors at once, in as few and as large planes as their strides allow.
/// A plane's columns have the destination's smallest stride. If the source's is along another
/// dimension, that one is the plane's rows. Planes are stacked along the dimension that continues
/// the source's runs, if there is one.
void for_each_stack(const Dims& extent, const Source& source, const Destination& destination,
                    FunctionRef<void(const kernels::Stack&)> visit);

/// The same, a plane at a time.
void for_each_plane(const Dims& extent, const Source& source, const Destination& destination,
                    FunctionRef<void(const kernels::Plane&)> visit);

}  // namespace ranvier::loops
