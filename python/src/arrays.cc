#include "arrays.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <variant>

#include "values.h"
#include "without_gil.h"

namespace ranvier::python {
namespace {

bool is_true(PyObject* result) { return checked(result).is(Py_True); }

PyObject* get_attribute(nb::handle object, nb::handle descriptor) {
  return Py_TYPE(descriptor.ptr())->tp_descr_get(descriptor.ptr(), object.ptr(), nullptr);
}

/// Outside `forward_ad.dual_level()` this costs one look-up in a dict.
bool has_tangent(nb::handle tensor, const ArrayKind& kind) {
  static PyObject* const key = PyUnicode_InternFromString("_current_level");
  PyObject* const level = PyDict_GetItem(PyModule_GetDict(kind.forward_ad.ptr()), key);
  if (level != nullptr && PyLong_AsLong(level) < 0) return false;
  return !kind.forward_ad.attr("unpack_dual")(tensor).attr("tangent").is_none();
}

/// Reports the exception that an array's library raised as a fault of `argument`.
[[noreturn]] void refuse_export(std::string_view argument) {
  const nb::python_error error;
  const std::string message = nb::str(error.value()).c_str();
  refuse(argument, "is not a strided tensor in memory: " + message.substr(0, message.find('\n')));
}

/// CuPy divides strides in bytes by the size of an element as if they had no sign.
Dims with_signs(Dims strides, DataType type) {
  const std::int64_t size = size_of(type);
  for (std::int64_t& stride : strides)
    stride = static_cast<std::int64_t>(static_cast<std::uint64_t>(stride) * size) / size;
  return strides;
}

bool accumulates(const Options& options) {
  return std::visit(
      [](const auto& typed) {
        if constexpr (requires { typed.epilogue; })
          return std::ranges::count(typed.epilogue, StepKind::accumulate, &Step::kind) > 0;
        else
          return false;
      },
      options);
}

/// Whether an integer of rank 0 beside `input` could be float32 instead, for the same result.
bool absorbs_integers(const ConstView& input) {
  const DataType type = input.desc.type();
  const bool is_narrow = type == DataType::float16 || type == DataType::bfloat16;
  return type == DataType::float32 || (is_narrow && input.desc.rank() > 0);
}

View from_record(DLTensor tensor, std::string_view argument) {
  Dims strides;
  if (!from_dlpack(tensor.device, argument).is_cpu() && tensor.strides != nullptr &&
      tensor.ndim <= max_rank) {
    strides = with_signs({tensor.strides, tensor.strides + tensor.ndim},
                         from_dlpack(tensor.dtype, argument));
    tensor.strides = strides.data();
  }
  View view = from_dlpack(tensor, argument);
  if (view.data == nullptr && view.desc.element_count() > 0)
    refuse(argument, "has no memory for its elements");
  return view;
}

}  // namespace

Arrays::Arrays(int input_count, Autograd autograd)
    : input_count_(input_count), autograd_(autograd) {
  inputs_.reserve(input_count_);
}

void Arrays::set_input(int position, nb::handle array, std::string_view argument) {
  set_input(position, array, argument, Access::read);
}

void Arrays::set_input_or_scalar(int position, nb::handle array, std::string_view argument) {
  set_input(position, array, argument, Access::read_or_copy_scalar);
}

void Arrays::set_input(int position, nb::handle array, std::string_view argument, Access access) {
  add_input(position, array, argument, access);
  if (position == 0) first_ = array;
  if (result_kind_ != nullptr) return;
  result_kind_ = &kind_of(array, argument);
  if (result_kind_->blocked) result_kind_ = &kind_of(array.attr("data"), argument);
}

void Arrays::set_constant(int position, DataType type, const void* element) {
  // The views outlive a move of this object, so the element cannot lie within it.
  const nb::bytearray copy(element, static_cast<std::size_t>(size_of(type)));
  place(position, copy.data(), {type, {}}, {});
  keep(copy);
}

void Arrays::restart_from(nb::object array) {
  inputs_.clear();
  outputs_.clear();
  out_ = {};
  set_input(0, keep(std::move(array)), "input");
}

void Arrays::set_inputs_from(int position, nb::handle arrays, std::string_view argument) {
  const nb::handle items = keep_items(arrays, argument);
  inputs_.reserve(position + nb::len(items));
  for (const nb::handle array : items) set_input(position++, array, argument);
}

void Arrays::add_operand(nb::handle array, std::string_view argument) {
  add_input(std::max(inputs_.size(), input_count_), array, argument, Access::read);
}

void Arrays::add_operands(nb::handle arrays, std::string_view argument) {
  for (const nb::handle array : keep_items(arrays, argument)) add_operand(array, argument);
}

void Arrays::set_outputs(nb::handle out, std::string_view argument) {
  if (out_) refuse("inplace=True and out", "cannot be used together");
  out_ = out;
  if (!nb::isinstance<nb::tuple>(out)) {
    add_output(out, argument);
    return;
  }
  if (nb::len(out) == 0) refuse(argument, "is an empty tuple");
  for (const nb::handle array : out) add_output(array, argument);
}

void Arrays::add_updated(nb::handle array, std::string_view argument,
                         std::span<const TensorDesc> results, std::size_t after) {
  if (!out_ && gpu_) {
    make_outputs(*gpu_, results);
  } else if (!out_) {
    std::vector<Tensor> made(results.begin(), results.end());
    outputs_.assign(made.begin(), made.end());
    out_ = keep(wrap(made));
  }
  add_output(array, argument);
  const auto passed = static_cast<std::ptrdiff_t>(std::min(after, outputs_.size() - 1));
  std::rotate(outputs_.end() - 1 - passed, outputs_.end() - 1, outputs_.end());
}

bool Arrays::are_tiny() const {
  return std::ranges::all_of(
      inputs_, [](const ConstView& input) { return input.desc.element_count() <= 128; });
}

void Arrays::require_cpu() const {
  if (gpu_) refuse(located_, "is on " + to_string(device()) + ", but this runs only on the CPU");
}

void Arrays::move_scalars() {
  if (!gpu_) return;
  const Gpu& gpu = *gpu_;
  // A GPU has no arithmetic for integers.
  const auto own = std::span(inputs_).first(std::min(input_count_, inputs_.size()));
  const bool as_floats = std::ranges::any_of(own, absorbs_integers);
  for (ConstView& input : inputs_) {
    if (!input.desc.present() || !input.device.is_cpu()) continue;
    const DataType type =
        as_floats && input.desc.type() == DataType::int64 ? DataType::float32 : input.desc.type();
    input = {hold(gpu.copy_of(input, type)), TensorDesc(type, {}), gpu.device()};
  }
}

nb::object Arrays::queue(const Plan& plan, const std::function<void(const Resources&)>& launch) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it throws if there is none.
  const Gpu& gpu = gpu_.value();
  const Problem& problem = plan.problem();
  if (!out_) {
    if (accumulates(problem.options)) {
      refuse(std::string(name(problem.op)) + ": epilogue",
             "has an accumulate step, so an output must be given");
    }
    make_outputs(gpu, problem.outputs);
  }
  Resources resources;
  if (const std::size_t bytes = plan.scratch_bytes(); bytes > 0) {
    const TensorDesc desc(DataType::boolean, {static_cast<std::int64_t>(bytes)});
    resources.scratch = {static_cast<std::byte*>(hold(gpu.empty(desc))), bytes};
  }
  resources.stream = gpu.begin();
  {
    const WithoutGil unlocked;
    launch(resources);
  }
  gpu.end();
  return result({});
}

void Arrays::make_outputs(const Gpu& gpu, std::span<const TensorDesc> results) {
  const nb::object made = checked(PyTuple_New(std::ssize(results)));
  for (const TensorDesc& desc : results) {
    const bool like_first = first_.is(gpu.array()) && inputs_.front().desc == desc;
    nb::object array = gpu.empty(desc, like_first ? first_ : nb::handle());
    out_ = array;
    outputs_.emplace_back(hold(array), desc, gpu.device());
    PyTuple_SetItem(made.ptr(), std::ssize(outputs_) - 1, array.release().ptr());
  }
  if (results.size() > 1) out_ = keep(made);
}

void* Arrays::hold(nb::object array) {
  constexpr std::string_view argument = "a new array";
  const nb::handle kept = keep(std::move(array));
  return borrow_plain(kept, kind_of(kept, argument), argument, Access::read).data;
}

nb::object Arrays::result(std::span<Tensor> made) const {
  // This lets autograd notice that a tensor which it saved has changed.
  for (const nb::handle tensor : written_tensors_) {
    kind_of(tensor, "out").mark_written(tensor);
  }
  return out_ ? nb::borrow(out_) : wrap(made);
}

nb::object Arrays::wrap(std::span<Tensor> made) const {
  if (result_kind_ == nullptr)
    refuse("the operands", "are all numbers, but one must be an array", Error::Kind::type);
  if (made.size() == 1) return to_array(std::move(made.front()), *result_kind_);
  nb::list arrays;
  for (Tensor& tensor : made) arrays.append(to_array(std::move(tensor), *result_kind_));
  return nb::tuple(arrays);
}

void Arrays::add_input(std::size_t position, nb::handle array, std::string_view argument,
                       Access access) {
  const View memory = borrow(array, argument, access);
  place(position, memory.data, memory.desc, memory.device);
}

void Arrays::place(std::size_t position, const void* data, const TensorDesc& desc, Device device) {
  if (position < inputs_.size()) {
    inputs_[position] = {data, desc, device};
    return;
  }
  inputs_.resize(position);
  inputs_.emplace_back(data, desc, device);
}

void Arrays::add_output(nb::handle array, std::string_view argument) {
  const View memory = borrow(array, argument, Access::write);
  outputs_.emplace_back(memory.data, memory.desc, memory.device);
}

View Arrays::borrow(nb::handle array, std::string_view argument, Access access) {
  const ArrayKind& kind = kind_of(array, argument);
  View memory = kind.blocked ? borrow_blocked(array, argument, access)
                             : borrow_plain(array, kind, argument, access);
  const bool is_scalar =
      access == Access::read_or_copy_scalar && memory.desc.rank() == 0 && memory.device.is_cpu();
  if (!kind.blocked && !is_scalar) check_device(memory.device, array, kind, argument);
  return memory;
}

void Arrays::check_device(Device device, nb::handle array, const ArrayKind& kind,
                          std::string_view argument) {
  if (located_.empty()) {
    located_ = argument;
  } else if (device != this->device()) {
    refuse(argument, "is on " + to_string(device) + ", but " + std::string(located_) + " is on " +
                         to_string(this->device()) + ", and nothing is copied between devices");
  }
  if (device.is_cpu()) return;
  if (kind.gpu.is_none()) {
    refuse(argument,
           "is on " + to_string(device) +
               ", where arrays must be PyTorch's or CuPy's; their from_dlpack makes no copy",
           Error::Kind::type);
  }
  if (!gpu_) gpu_.emplace(device, array, kind);
  gpu_->admit(kind);
}

View Arrays::borrow_plain(nb::handle array, const ArrayKind& kind, std::string_view argument,
                          Access access) {
  if (access == Access::write && !kind.mark_written.is_none()) written_tensors_.push_back(array);
  if (kind.torch) array = plain_tensor(array, kind, argument, access);
  if (!kind.lend.is_none()) array = lent(array, kind, argument, access);
  if (!kind.exchange || PyCapsule_CheckExact(array.ptr()))
    return borrow_by_protocol(array, argument, access);
  DLTensor tensor;
  if (kind.exchange->dltensor_from_py_object_no_sync(array.ptr(), &tensor) != 0) {
    refuse_export(argument);
  }
  // The exchange API does not say whether an array is read-only. No torch tensor is.
  if (access == Access::write && !kind.torch) return borrow_by_protocol(array, argument, access);
  return from_record(tensor, argument);
}

View Arrays::borrow_blocked(nb::handle blocked, std::string_view argument, Access access) {
  const View memory = borrow(keep(blocked.attr("data")), argument, access);
  const DataType type = memory.desc.type();
  const nb::object tag = blocked.attr("layout");
  const TensorDesc desc = TensorDesc::from_tag(
      type, from_python<Dims>(blocked.attr("shape"), "shape"), to_text(tag, "layout"));
  const std::int64_t count = desc.byte_count() / size_of(type);
  const bool is_flat = memory.desc.shape() == Dims{count} && !memory.desc.blocked() &&
                       (count <= 1 || memory.desc.stride(0) == 1);
  if (!is_flat) {
    refuse(argument, "needs flat, contiguous data of " + std::to_string(count) + " elements, not " +
                         to_string(memory.desc));
  }
  return {memory.data, desc, memory.device};
}

View Arrays::borrow_by_protocol(nb::handle array, std::string_view argument, Access access) {
  nb::ndarray<nb::ro> borrowed;
  nb::ndarray<> writable;
  if (access == Access::write && nb::try_cast(array, writable, /*convert=*/false)) {
    borrowed = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(array, borrowed, /*convert=*/false)) {
    refuse_type(argument, "an array of numbers in native byte order, with whole-element strides",
                array);
  } else if (access == Access::write) {
    refuse(argument, "is read-only");
  }
  kept_arrays_.push_back(borrowed);
  return from_record(
      {.data = const_cast<void*>(borrowed.data()),
       .device = {static_cast<DLDeviceType>(borrowed.device_type()), borrowed.device_id()},
       .ndim = static_cast<std::int32_t>(borrowed.ndim()),
       .dtype = std::bit_cast<DLDataType>(borrowed.dtype()),
       .shape = const_cast<std::int64_t*>(borrowed.shape_ptr()),
       .strides = const_cast<std::int64_t*>(borrowed.stride_ptr()),
       .byte_offset = 0},
      argument);
}

// DLPack carries neither a tensor's place in autograd nor its pending negation.
nb::handle Arrays::plain_tensor(nb::handle tensor, const ArrayKind& kind, std::string_view argument,
                                Access access) {
  if (autograd_ != Autograd::ignore && has_tangent(tensor, kind))
    refuse(argument, "has a tangent, but Ranvier has no forward-mode differentiation");
  if (is_true(get_attribute(tensor, kind.requires_grad))) {
    if (autograd_ != Autograd::ignore && is_true(PyObject_CallNoArgs(kind.is_grad_enabled.ptr())))
      need_gradients_ = true;
    if (need_gradients_ && autograd_ == Autograd::refuse) {
      refuse(argument,
             "requires grad, but a layer computes no gradients; use its function, call it under "
             "torch.no_grad() or torch.inference_mode(), or pass tensor.detach()");
    }
    if (!kind.exchange) tensor = keep(tensor.attr("detach")());
  }
  if (!is_true(PyObject_CallOneArg(kind.is_neg.ptr(), tensor.ptr()))) return tensor;
  if (access == Access::write) refuse(argument, "is a negated view, which cannot be written");
  return keep(tensor.attr("resolve_neg")());
}

nb::handle Arrays::lent(nb::handle tensor, const ArrayKind& kind, std::string_view argument,
                        Access access) {
  try {
    return keep(kind.lend(tensor, access == Access::write, autograd_ != Autograd::ignore));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    refuse(argument, nb::str(error.value()).c_str());
  }
}

nb::handle Arrays::keep_items(nb::handle arrays, std::string_view argument) {
  if (!is_sequence(arrays)) refuse_type(argument, "a tuple or a list of arrays", arrays);
  // Another thread could empty a list while the call runs.
  return keep(nb::tuple(arrays));
}

nb::handle Arrays::keep(nb::object object) { return kept_objects_.emplace_back(std::move(object)); }

}  // namespace ranvier::python
