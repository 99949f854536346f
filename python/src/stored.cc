#include "stored.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>

#include <bit>
#include <string>
#include <vector>

#include "array_kind.h"
#include "bindings.h"
#include "values.h"

namespace ranvier::python {
namespace {

using namespace nb::literals;

static_assert(std::endian::native == std::endian::little, "Stored bytes are little-endian.");

/// It offers DLPack, since NumPy could not hold bfloat16.
nb::ndarray<nb::array_api, nb::ro> from_stored(nb::handle dtype, nb::handle shape,
                                               const nb::bytes& data) {
  const TensorDesc desc(from_python<DataType>(dtype, "a pickled dtype"),
                        from_python<Dims>(shape, "a pickled shape"));
  if (static_cast<std::size_t>(desc.byte_count()) != data.size()) {
    refuse("a pickled tensor", "has " + std::to_string(data.size()) + " bytes, but " +
                                   to_string(desc) + " needs " + std::to_string(desc.byte_count()));
  }
  const std::vector<std::size_t> sizes(desc.shape().begin(), desc.shape().end());
  const auto type = std::bit_cast<nb::dlpack::dtype>(to_dlpack(desc.type()));
  return {data.data(), sizes.size(), sizes.data(), data, nullptr, type};
}

}  // namespace

nb::dict to_stored(const ConstView& tensor) {
  if (!tensor.device.is_cpu()) {
    refuse("a layer on a GPU", "cannot be pickled; pickle its weights, and make it again",
           Error::Kind::type);
  }
  nb::list shape;
  for (const std::int64_t size : tensor.desc.shape()) shape.append(size);
  nb::dict stored;
  stored["dtype"] = name(tensor.desc.type());
  stored["shape"] = nb::tuple(shape);
  stored["data"] = nb::bytes(tensor.data, static_cast<std::size_t>(tensor.desc.byte_count()));
  return stored;
}

void bind_stored(nb::module_& module) {
  module.def("from_stored", from_stored, "dtype"_a, "shape"_a, "data"_a);
}

}  // namespace ranvier::python
