#include "array_kind.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "ranvier/operators.h"

namespace ranvier::python {
namespace {

struct TypePair {
  DataType ours;
  DLDataType theirs;
};

// DLPack had no code for bool at first. Each element still takes a byte.
constexpr DLDataType legacy_bool = {kDLUInt, 1, 1};

constexpr std::array<TypePair, 9> type_pairs = {{
    {DataType::float32, {kDLFloat, 32, 1}},
    {DataType::bfloat16, {kDLBfloat, 16, 1}},
    {DataType::float16, {kDLFloat, 16, 1}},
    {DataType::int64, {kDLInt, 64, 1}},
    {DataType::int8, {kDLInt, 8, 1}},
    {DataType::uint8, {kDLUInt, 8, 1}},
    {DataType::int32, {kDLInt, 32, 1}},
    {DataType::boolean, {kDLBool, 8, 1}},
    {DataType::boolean, legacy_bool},
}};

std::string type_name(DLDataType type) {
  const std::string bits = std::to_string(type.bits);
  switch (type.code) {
    case kDLInt: return "int" + bits;
    case kDLUInt: return "uint" + bits;
    case kDLFloat: return "float" + bits;
    case kDLComplex: return "complex" + bits;
    case kDLBool: return "bool";
    default: return "DLPack's number " + std::to_string(type.code) + ", of " + bits + " bits";
  }
}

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

/// A tensor, and the record that hands it to a DLPack consumer.
struct Export {
  Tensor tensor;
  /// The length and the stride of a blocked tensor's flat form.
  std::array<std::int64_t, 2> flat{};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the constructor sets the device.
  DLManagedTensorVersioned managed{};

  explicit Export(Tensor&& owned) : tensor(std::move(owned)) {
    const TensorDesc& desc = tensor.desc();
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensorVersioned* self) {
      delete static_cast<Export*>(self->manager_ctx);
    };
    DLTensor& view = managed.dl_tensor;
    view = {.data = tensor.data(),
            .device = {kDLCPU, 0},
            .ndim = desc.rank(),
            .dtype = to_dlpack(desc.type()),
            .shape = const_cast<std::int64_t*>(desc.shape().data()),
            .strides = const_cast<std::int64_t*>(desc.strides().data()),
            .byte_offset = 0};
    if (desc.blocked()) {
      flat = {desc.byte_count() / size_of(desc.type()), 1};
      view.ndim = 1;
      view.shape = &flat.front();
      view.strides = &flat.back();
    }
  }
};

nb::object through_protocols(std::unique_ptr<Export> result, const ArrayKind& kind) {
  const DLTensor& view = result->managed.dl_tensor;
  const std::vector<std::size_t> shape(view.shape, view.shape + view.ndim);
  const nb::capsule owner(result.release(),
                          [](void* owned) noexcept { delete static_cast<Export*>(owned); });
  return kind.adopt(nb::ndarray<nb::array_api>(view.data, shape.size(), shape.data(), owner,
                                               view.strides,
                                               std::bit_cast<nb::dlpack::dtype>(view.dtype)));
}

nb::object through_legacy_capsule(Tensor&& tensor, const ArrayKind& kind) {
  constexpr const char* unused = "dltensor";
  const TensorDesc row_major(tensor.desc().type(), tensor.desc().shape());
  if (!tensor.desc().blocked() && tensor.desc() != row_major) tensor = reorder(tensor, row_major);

  auto result = std::make_unique<Export>(std::move(tensor));
  auto managed = std::make_unique<DLManagedTensor>(result->managed.dl_tensor);
  if (row_major.type() == DataType::boolean) managed->dl_tensor.dtype = legacy_bool;
  managed->manager_ctx = result.release();
  // This needs no GIL, which matters since MXNet frees arrays on its own threads.
  managed->deleter = [](DLManagedTensor* self) {
    delete static_cast<Export*>(self->manager_ctx);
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

DataType from_dlpack(DLDataType type, std::string_view argument) {
  for (const auto& [ours, theirs] : type_pairs) {
    if (std::bit_cast<std::uint32_t>(type) == std::bit_cast<std::uint32_t>(theirs)) return ours;
  }
  refuse(argument, "has the unsupported type " + type_name(type) + "; convert it to float32",
         Error::Kind::type);
}

DLDataType to_dlpack(DataType type) {
  return std::ranges::find(type_pairs, type, &TypePair::ours)->theirs;
}

nb::object to_array(Tensor&& tensor, const ArrayKind& kind) {
  if (tensor.desc().type() == DataType::bfloat16 && !kind.holds_bfloat16) {
    refuse("the result", "is bfloat16, which NumPy lacks; pass a torch tensor", Error::Kind::type);
  }
  if (kind.legacy_dlpack) return through_legacy_capsule(std::move(tensor), kind);
  auto result = std::make_unique<Export>(std::move(tensor));
  if (!kind.exchange) return through_protocols(std::move(result), kind);
  void* array = nullptr;
  if (kind.exchange->managed_tensor_to_py_object_no_sync(&result.release()->managed, &array) != 0) {
    nb::raise_python_error();
  }
  return nb::steal(static_cast<PyObject*>(array));
}

}  // namespace ranvier::python
