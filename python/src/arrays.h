#pragma once

#include <nanobind/ndarray.h>

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "array_kind.h"
#include "gpu.h"
#include "ranvier/plan.h"

namespace ranvier::python {

/// The arrays of one call, seen in place. It keeps alive whatever the views need, except the
/// objects that it was given. Only `inputs` and `outputs` may be used without the GIL.
class Arrays {
 public:
  /// What to do with a tensor that autograd is recording.
  enum class Autograd {
    refuse,
    ignore,
    notice,  ///< The caller must ask `need_gradients`.
  };

  /// Operands follow `input_count` inputs. Any of those that is not set is left out.
  explicit Arrays(int input_count, Autograd autograd = Autograd::refuse);

  void set_input(int position, nb::handle array, std::string_view argument);
  /// The same, but an array of rank 0 may be on the CPU while the others are on a GPU.
  void set_input_or_scalar(int position, nb::handle array, std::string_view argument);
  /// A copy of one element, as a tensor of rank 0.
  void set_constant(int position, DataType type, const void* element);
  /// Drops the inputs and outputs, and keeps `array` as the first.
  void restart_from(nb::object array);
  /// A list of arrays, as all the inputs from `position` on.
  void set_inputs_from(int position, nb::handle arrays, std::string_view argument);
  void add_operand(nb::handle array, std::string_view argument);
  void add_operands(nb::handle arrays, std::string_view argument);
  /// One array, or a tuple of them.
  void set_outputs(nb::handle out, std::string_view argument);

  /// Adds an output that the call does not return. If none was given, `results` are made first.
  /// It goes before the last `after` outputs.
  void add_updated(nb::handle array, std::string_view argument, std::span<const TensorDesc> results,
                   std::size_t after);

  const std::vector<ConstView>& inputs() const { return inputs_; }
  const std::vector<View>& outputs() const { return outputs_; }
  /// The object that is input 0.
  nb::handle first() const { return first_; }
  /// Whether the inputs are so few that a call should end sooner than the GIL could change hands.
  bool are_tiny() const;

  /// Whether autograd is recording one of the tensors.
  bool need_gradients() const { return need_gradients_; }

  Device device() const { return gpu_ ? gpu_->device() : Device(); }
  /// For what has no form for a GPU.
  void require_cpu() const;
  /// Once all is set: copies scalars to the GPU that the other arrays are on, if they are on one.
  void move_scalars();
  /// Makes the outputs that were not given and the scratch memory of a GPU's plan. Then calls
  /// `launch` without the GIL, and returns the call's result.
  nb::object queue(const Plan& plan, const std::function<void(const Resources&)>& launch);

  /// What the call returns: the outputs that were given, or else `made` as the kind of array that
  /// was set first.
  nb::object result(std::span<Tensor> made) const;

 private:
  enum class Access { read, read_or_copy_scalar, write };

  nb::object wrap(std::span<Tensor> made) const;
  View borrow(nb::handle array, std::string_view argument, Access access);
  View borrow_plain(nb::handle array, const ArrayKind& kind, std::string_view argument,
                    Access access);
  View borrow_blocked(nb::handle blocked, std::string_view argument, Access access);
  View borrow_by_protocol(nb::handle array, std::string_view argument, Access access);
  nb::handle plain_tensor(nb::handle tensor, const ArrayKind& kind, std::string_view argument,
                          Access access);
  nb::handle lent(nb::handle tensor, const ArrayKind& kind, std::string_view argument,
                  Access access);
  void check_device(Device device, nb::handle array, const ArrayKind& kind,
                    std::string_view argument);
  /// Keeps an array that `gpu_` has made, and returns its memory.
  void* hold(nb::object array);
  void make_outputs(const Gpu& gpu, std::span<const TensorDesc> results);
  void set_input(int position, nb::handle array, std::string_view argument, Access access);
  void add_input(std::size_t position, nb::handle array, std::string_view argument, Access access);
  void place(std::size_t position, const void* data, const TensorDesc& desc, Device device);
  void add_output(nb::handle array, std::string_view argument);
  nb::handle keep_items(nb::handle arrays, std::string_view argument);
  nb::handle keep(nb::object object);

  std::size_t input_count_;
  Autograd autograd_;
  bool need_gradients_ = false;
  std::vector<ConstView> inputs_;
  std::vector<View> outputs_;
  nb::handle first_;
  nb::handle out_;
  const ArrayKind* result_kind_ = nullptr;
  /// The argument that settled the device.
  std::string_view located_;
  std::optional<Gpu> gpu_;
  std::vector<nb::handle> written_tensors_;
  std::vector<nb::object> kept_objects_;
  std::vector<nb::ndarray<nb::ro>> kept_arrays_;
};

/// The descriptions of some views.
template <class Views>
std::vector<TensorDesc> descs_of(const Views& views) {
  std::vector<TensorDesc> descs;
  descs.reserve(views.size());
  for (const auto& view : views) descs.push_back(view.desc);
  return descs;
}

}  // namespace ranvier::python
