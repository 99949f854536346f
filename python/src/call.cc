#include "call.h"

#include <algorithm>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "fields.h"
#include "operands.h"
#include "quantization.h"
#include "ranvier/calls/movement.h"
#include "ranvier/plan.h"
#include "recurrent.h"
#include "values.h"
#include "without_gil.h"

namespace ranvier::python {
namespace {

std::vector<Tensor> run_forced(const Call& call) {
  const Plan plan(call.problem(), call.candidate);
  if (call.arrays.outputs().empty()) return plan.apply(call.arrays.inputs());
  plan.run(call.arrays.inputs(), call.arrays.outputs());
  return {};
}

/// Whether the options could turn a tiny input into a large output.
bool may_enlarge(const Options& options) {
  const auto is_large = [](const PerAxis& sizes) {
    return std::ranges::any_of(sizes.values, [](std::int64_t size) { return size > 8; });
  };
  return std::visit(
      [&](const auto& each) {
        if constexpr (
            requires { each.output_padding; } || requires { each.scale_factor; } ||
            requires { each.pad; } || requires { each.dims; } || requires { each.input_size; } ||
            requires { each.num_weights; })
          return true;
        else if constexpr (requires { each.padding; })
          return is_large(each.padding.before) || is_large(each.padding.after);
        else if constexpr (requires { each.output_size; })
          return is_large(each.output_size);
        else
          return false;
      },
      options);
}

std::vector<Tensor> compute(const Call& call) {
  const Arrays& arrays = call.arrays;
  std::optional<WithoutGil> unlocked;
  if (!arrays.are_tiny() || may_enlarge(call.options)) unlocked.emplace();
  if (!call.candidate.empty()) return run_forced(call);
  if (arrays.outputs().empty()) return run(call.op, call.options, arrays.inputs());
  run(call.op, call.options, arrays.inputs(), arrays.outputs());
  return {};
}

Plan plan_for_gpu(const Call& call) {
  const WithoutGil unlocked;
  if (!call.candidate.empty()) return Plan(call.problem(), call.candidate);
  return Plan::cached(call.op, call.options, call.arrays.inputs(), call.arrays.outputs());
}

nb::object queue(Call& call) {
  Arrays& arrays = call.arrays;
  arrays.move_scalars();
  const Plan plan = plan_for_gpu(call);
  return arrays.queue(plan, [&](const Resources& resources) {
    plan.run(arrays.inputs(), arrays.outputs(), resources);
  });
}

void bind_out(Call& call, nb::handle value, std::string_view argument) {
  call.arrays.set_outputs(value, argument);
}

void bind_inplace(Call& call, nb::handle value, std::string_view argument) {
  if (from_python<bool>(value, argument)) call.arrays.set_outputs(call.arrays.first(), "input");
}

void bind_operands(Call& call, nb::handle value, std::string_view argument) {
  call.arrays.add_operands(value, argument);
}

void bind_residual(Call& call, nb::handle value, std::string_view argument) {
  if (!nb::isinstance<nb::tuple>(value)) {
    add_residual_step(call.options);
    call.arrays.add_operand(value, argument);
    return;
  }
  const auto pair = nb::borrow<nb::tuple>(value);
  if (pair.size() != 2 || !nb::isinstance<Quantization>(pair[1]))
    refuse_type(argument, "an array, or an array and its Quantization", value);
  add_residual_step(call.options, nb::cast<Quantization>(pair[1]));
  call.arrays.add_operand(pair[0], argument);
}

void bind_output_quantization(Call& call, nb::handle value, std::string_view argument) {
  quantize_output(call.options, value, argument);
}

/// For the input at `position`, if it is a scale or a zero point. Otherwise it is empty.
Binder quantization_binder(Operator op, int position, std::string_view target) {
  if (target.ends_with("scale")) {
    return [position](Call& call, nb::handle value, std::string_view argument) {
      set_scale(call.arrays, position, value, argument);
    };
  }
  if (!target.ends_with("zero_point")) return {};
  if (op == Operator::quantize)
    return [](Call& call, nb::handle value, std::string_view) { call.zero_point = value; };
  const std::size_t owner = target.starts_with("weight") ? 1 : 0;
  return [position, owner](Call& call, nb::handle value, std::string_view argument) {
    set_zero_point(call.arrays, position, call.arrays.inputs()[owner].desc.type(), value, argument);
  };
}

void bind_candidate(Call& call, nb::handle value, std::string_view argument) {
  call.candidate = to_text(value, argument);
}

void bind_states(Call& call, nb::handle value, std::string_view argument) {
  set_states(call.op, call.arrays, value, argument);
}

void bind_training_dropout(Call& call, nb::handle value, std::string_view argument) {
  assign(call.dropout, value, argument);
}

void bind_train(Call& call, nb::handle value, std::string_view argument) {
  if (from_python<bool>(value, argument) && call.dropout != 0)
    refuse("dropout", "must be 0 if train is True, since Ranvier draws no random numbers");
}

void bind_approximate(Call& call, nb::handle value, std::string_view argument) {
  const std::string_view form = to_text(value, argument);
  if (form != "none" && form != "tanh") {
    refuse(argument, "is '" + std::string(form) + "'; the known values are none, tanh");
  }
  std::get<ElementwiseOptions>(call.options).activation =
      form == "tanh" ? Activation::gelu_tanh : Activation::gelu;
}

// None keeps the input's size along that axis.
void bind_output_size(Call& call, nb::handle value, std::string_view argument) {
  PerAxis& field = std::get<AdaptivePoolOptions>(call.options).output_size;
  if (!is_sequence(value)) {
    assign(field, value, argument);
    return;
  }
  const TensorDesc& input = call.arrays.inputs().front().desc;
  const nb::tuple sizes(value);
  int dim = input.rank() - static_cast<int>(sizes.size());
  if (dim < 0) refuse(argument, "has more values than the input has dimensions");
  field = PerAxis();
  for (const nb::handle size : sizes) {
    field.values.push_back(size.is_none() ? input.size(dim)
                                          : from_python<std::int64_t>(size, argument));
    ++dim;
  }
}

// In C++ zero stands for None.
void bind_divisor(Call& call, nb::handle value, std::string_view argument) {
  std::int64_t& field = std::get<PoolOptions>(call.options).divisor_override;
  assign(field, value, argument);
  if (field == 0) refuse(argument, "must not be 0");
}

void bind_dropout(Call& /*call*/, nb::handle value, std::string_view argument) {
  if (from_python<double>(value, argument) != 0)
    refuse(argument, "is " + std::string(nb::repr(value).c_str()) + ", but must be 0");
}

// For PyTorch an index of one element keeps the input's rank. In C++ it follows ONNX's Gather.
void bind_index_list(Call& call, nb::handle value, std::string_view argument) {
  call.arrays.set_input(1, value, argument);
  const TensorDesc& index = call.arrays.inputs()[1].desc;
  const int rank = std::min(call.arrays.inputs()[0].desc.rank(), 1);
  if (index.element_count() != 1 || index.rank() != 1 - rank) return;
  // A view of the same memory, which `value` keeps alive.
  call.arrays.set_input(1, value.attr("reshape")(rank == 1 ? nb::make_tuple(1) : nb::tuple()),
                        argument);
}

// A number takes the input's type, except that integers refuse a float.
void bind_scattered(Call& call, nb::handle value, std::string_view argument) {
  bind_array_or_number(call, 2, value, argument);
  const DataType type = call.arrays.inputs()[0].desc.type();
  const bool converts = nb::isinstance<nb::int_>(value) ||
                        (nb::isinstance<nb::float_>(value) && type != DataType::int64);
  if (!converts) return;
  const Tensor number = cast(call.arrays.inputs()[2], type);
  call.arrays.set_constant(2, type, ConstView(number).data);
}

void bind_padding_idx(Call& call, nb::handle value, std::string_view argument) {
  const auto row = from_python<std::int64_t>(value, argument);
  auto* const gradient = std::get_if<EmbeddingBackwardOptions>(&call.options);
  const TensorDesc& weight = call.arrays.inputs()[1].desc;
  if (gradient == nullptr && weight.rank() == 0) return;
  const std::int64_t rows = gradient != nullptr ? gradient->num_weights : weight.size(0);
  if (row >= rows || row + rows < 0) {
    refuse(argument,
           "is " + std::to_string(row) + ", but weight has " + std::to_string(rows) + " rows");
  }
  if (gradient != nullptr) gradient->padding_idx = row < 0 ? row + rows : row;
}

void bind_max_norm(Call& /*call*/, nb::handle /*value*/, std::string_view argument) {
  refuse(argument, "must be None, since weight is never written");
}

/// For a parameter that cannot change the result, such as one that is about gradients.
template <class T>
void bind_unused(Call& /*call*/, nb::handle value, std::string_view argument) {
  from_python<T>(value, argument);
}

}  // namespace

Problem Call::problem() const {
  return {.op = op,
          .options = options,
          .inputs = descs_of(arrays.inputs()),
          .outputs = descs_of(arrays.outputs()),
          .device = arrays.device()};
}

void Call::update_running_in_place() {
  const auto* batch = std::get_if<BatchNormOptions>(&options);
  const auto* instance = std::get_if<InstanceNormOptions>(&options);
  if (!(batch && batch->training) && !(instance && instance->use_input_stats)) return;
  if (!running[0] || !running[1]) return;
  std::vector<TensorDesc> results = infer_outputs(op, options, descs_of(arrays.inputs()));
  const std::size_t after = batch && batch->return_statistics ? 2 : 0;
  const auto end = results.end() - static_cast<std::ptrdiff_t>(after);
  results.erase(end - std::ssize(running), end);
  in_function(name(op), [&] {
    arrays.add_updated(running[0], "running_mean", results, after);
    arrays.add_updated(running[1], "running_var", results, after);
  });
}

nb::object Call::run() {
  if (!arrays.device().is_cpu()) return queue(*this);
  std::vector<Tensor> made = compute(*this);
  return arrays.result(made);
}

nb::object run_with_autograd(nb::handle function, const nb::dict& arguments) {
  return nb::module_::import_("ranvier._autograd").attr("record")(function, arguments);
}

int input_position(Operator op, std::string_view target) {
  const std::span inputs = signature(op).inputs;
  const auto found = std::ranges::find(inputs, target);
  return found == inputs.end() ? -1 : static_cast<int>(found - inputs.begin());
}

Binder binder_for(Operator op, std::string_view target) {
  if (const int position = input_position(op, target); position >= 0) {
    if (signature(op).variadic && target == signature(op).inputs.back()) {
      return [position](Call& call, nb::handle value, std::string_view argument) {
        call.arrays.set_inputs_from(position, value, argument);
      };
    }
    if (target.starts_with("running_")) {
      return [position](Call& call, nb::handle value, std::string_view argument) {
        if (value.is_none()) return;  // Unlike other inputs, they may be required and yet be None.
        call.arrays.set_input(position, value, argument);
        call.running.at(position - 1) = value;
      };
    }
    if (std::holds_alternative<RecurrentOptions>(signature(op).defaults) &&
        signature(op).inputs.front() == "grad_output") {
      // Gradients and states come before `params`, and so are required, yet may be None.
      return [position](Call& call, nb::handle value, std::string_view argument) {
        if (!value.is_none()) call.arrays.set_input(position, value, argument);
      };
    }
    if (Binder binder = quantization_binder(op, position, target)) return binder;
    if (takes_numbers(op)) {
      return [position](Call& call, nb::handle value, std::string_view argument) {
        bind_array_or_number(call, position, value, argument);
      };
    }
    return [position](Call& call, nb::handle value, std::string_view argument) {
      call.arrays.set_input(position, value, argument);
    };
  }
  static const std::map<std::string_view, Binder> python_only = {
      {"out", bind_out},
      {"inplace", bind_inplace},
      {"operands", bind_operands},
      {"residual", bind_residual},
      {"candidate", bind_candidate},
      {"states", bind_states},
      {"dropout", bind_training_dropout},
      {"train", bind_train},
      {"approximate", bind_approximate},
      {"output_quantization", bind_output_quantization},
      {"exponent", bind_exponent},
      {"fill_value", bind_fill_value},
      {"lower_bound", bind_lower_bound},
      {"upper_bound", bind_upper_bound},
      {"output_size", bind_output_size},
      {"divisor_override", bind_divisor},
      {"dropout_p", bind_dropout},
      {"index_list", bind_index_list},
      {"scattered", bind_scattered},
      {"padding_idx", bind_padding_idx},
      {"max_norm", bind_max_norm},
      {"norm_type", bind_unused<double>},
      {"for_gradients", bind_unused<bool>},
  };
  if (const auto found = python_only.find(target); found != python_only.end()) return found->second;
  return [field = Field(op, target)](Call& call, nb::handle value, std::string_view argument) {
    field.set(call.options, value, argument);
  };
}

}  // namespace ranvier::python
