#include "array_kind.h"

#include <nanobind/ndarray.h>

#include <bit>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "ranvier/operators.h"

namespace ranvier::python {
namespace {

const DLPackExchangeAPI* exchange_api(nb::handle type) {
  constexpr const char* capsule_name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), capsule_name) == 0) return nullptr;
  const auto* api =
      static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name));
  const bool usable = api->header.version.major == DLPACK_MAJOR_VERSION &&
                      api->dltensor_from_py_object_no_sync != nullptr;
  return usable ? api : nullptr;
}

ArrayKind describe(nb::handle array, std::string_view argument) {
  const nb::object kind = nb::module_::import_("ranvier._arrays").attr("kind_of")(array);
  if (kind.is_none()) refuse_type(argument, "an array that holds its elements", array);
  // Kinds last as long as the process does, and so must the objects that they name.
  kind.inc_ref();
  array.type().inc_ref();
  return {.exchange = exchange_api(array.type()),
          .torch = nb::cast<bool>(kind.attr("torch")),
          .requires_grad = kind.attr("requires_grad"),
          .is_neg = kind.attr("is_neg"),
          .is_grad_enabled = kind.attr("is_grad_enabled"),
          .forward_ad = kind.attr("forward_ad"),
          .lend = kind.attr("lend"),
          .mark_written = kind.attr("mark_written"),
          .adopt = kind.attr("adopt"),
          .gpu = kind.attr("gpu"),
          .empty_like = kind.attr("empty_like"),
          .legacy_dlpack = nb::cast<bool>(kind.attr("legacy_dlpack")),
          .holds_bfloat16 = nb::cast<bool>(kind.attr("holds_bfloat16")),
          .blocked = nb::cast<bool>(kind.attr("blocked"))};
}

nb::object through_protocols(std::unique_ptr<DLPackTensor> result, const ArrayKind& kind) {
  const DLTensor& view = result->record().dl_tensor;
  const std::vector<std::size_t> shape(view.shape, view.shape + view.ndim);
  const nb::capsule owner(result.release(),
                          [](void* owned) noexcept { delete static_cast<DLPackTensor*>(owned); });
  return kind.adopt(nb::ndarray<nb::array_api>(view.data, shape.size(), shape.data(), owner,
                                               view.strides,
                                               std::bit_cast<nb::dlpack::dtype>(view.dtype)));
}

nb::object through_legacy_capsule(Tensor&& tensor, const ArrayKind& kind) {
  constexpr const char* unused = "dltensor";
  const TensorDesc row_major(tensor.desc().type(), tensor.desc().shape());
  if (!tensor.desc().blocked() && tensor.desc() != row_major) tensor = reorder(tensor, row_major);

  auto result = std::make_unique<DLPackTensor>(std::move(tensor));
  auto managed = std::make_unique<DLManagedTensor>(result->record().dl_tensor);
  if (row_major.type() == DataType::boolean) managed->dl_tensor.dtype = dlpack_legacy_bool;
  managed->manager_ctx = result.release();
  // This needs no GIL, which matters since MXNet frees arrays on its own threads.
  managed->deleter = [](DLManagedTensor* self) {
    delete static_cast<DLPackTensor*>(self->manager_ctx);
    delete self;
  };
  // Whoever takes the tensor renames the capsule.
  return kind.adopt(checked(PyCapsule_New(managed.release(), unused, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, unused) == 0) return;
    auto* self = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, unused));
    self->deleter(self);
  })));
}

}  // namespace

const ArrayKind& kind_of(nb::handle array, std::string_view argument) {
  // The GIL guards this. It has so few entries that a tree beats hashing.
  static std::map<PyObject*, ArrayKind> kinds;
  const auto known = kinds.find(array.type().ptr());
  if (known != kinds.end()) return known->second;
  const ArrayKind kind = describe(array, argument);
  return kinds.emplace(array.type().ptr(), kind).first->second;
}

nb::object to_array(Tensor&& tensor, const ArrayKind& kind) {
  if (tensor.desc().type() == DataType::bfloat16 && !kind.holds_bfloat16) {
    refuse("the result", "is bfloat16, which NumPy lacks; pass a torch tensor", Error::Kind::type);
  }
  if (kind.legacy_dlpack) return through_legacy_capsule(std::move(tensor), kind);
  auto result = std::make_unique<DLPackTensor>(std::move(tensor));
  if (!kind.exchange) return through_protocols(std::move(result), kind);
  void* array = nullptr;
  if (kind.exchange->managed_tensor_to_py_object_no_sync(&result.release()->record(), &array) !=
      0) {
    nb::raise_python_error();
  }
  return nb::steal(static_cast<PyObject*>(array));
}

}  // namespace ranvier::python
