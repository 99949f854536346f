#include "dispatch/arguments.h"

#include <cmath>
#include <cstdint>
#include <utility>

#include "core/overlap.h"
#include "core/steps.h"
#include "dispatch/catalog.h"
#include "ops/checks.h"
#include "ranvier/tensor.h"

namespace ranvier::dispatch {
namespace {

/// How many of a problem's inputs are the operator's own, and not its epilogue's.
std::size_t own_inputs(const Problem& problem, const ops::Family& family) {
  if (!family.variadic) return family.input_names.size();
  const int given = Steps(problem.options).first_operand(problem.inputs);
  return static_cast<std::size_t>(std::max<Index>(given, std::ssize(family.input_names)));
}

// Out of line, or `check_views` would hold a copy of these for each of its messages.
[[gnu::noinline]] std::string input_name(const Problem& problem, const ops::Family& family,
                                         std::size_t index) {
  const std::size_t own = own_inputs(problem, family);
  const std::size_t last = family.input_names.size() - 1;
  if (index >= own) return concatenate("residual or epilogue operand ", index - own);
  if (family.variadic && index >= last)
    return concatenate(family.input_names[last], "[", index - last, "]");
  return std::string(family.input_names[index]);
}

[[gnu::noinline]] std::string output_name(const ops::Family& family, std::size_t index) {
  if (index >= family.output_names.size()) return concatenate("output ", index);
  return std::string(family.output_names[index]);
}

bool is_aligned(const void* data, Index alignment) {
  return (reinterpret_cast<std::uintptr_t>(data) & static_cast<std::uintptr_t>(alignment - 1)) == 0;
}

/// `name` is a function, so that a good call builds no text.
template <class Void, class Name>
void check_view(const BasicView<Void>& view, const TensorDesc& planned, Device device,
                const Name& name) {
  if (!same_arrangement(view.desc, planned)) {
    fail(name(), " is ", view.desc, ", but the plan was made for ", planned);
  }
  if (view.device != device && planned.present())
    fail(name(), " is on ", view.device, ", but the call runs on ", device,
         ", and copies nothing there");
  if (planned.element_count() == 0) return;
  if (view.data == nullptr) fail(name(), " has a null data pointer");
  if (!is_aligned(view.data, size_of(planned.type()))) {
    fail(name(), " has data that is not aligned to its ", size_of(planned.type()),
         "-byte elements");
  }
}

void check_given_outputs(const std::vector<TensorDesc>& given,
                         const std::vector<TensorDesc>& inferred, const ops::Family& family) {
  if (given.size() != inferred.size()) {
    fail("there are ", given.size(), " outputs, but there must be ", inferred.size());
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (i == 0 && family.converts_output && ops::is_floating(inferred[i].type())) {
      ops::check_floating(output_name(family, i), given[i]);
    } else if (given[i].type() != inferred[i].type()) {
      fail_type(output_name(family, i), " has the type ", given[i].type(), ", but must be ",
                inferred[i].type());
    }
    if (given[i].shape() != inferred[i].shape()) {
      fail(output_name(family, i), " has the shape ", given[i].shape(), ", but must have ",
           inferred[i].shape());
    }
    if (may_overlap_itself(given[i])) {
      fail(output_name(family, i), " is ", given[i], ", whose elements may share memory");
    }
  }
}

void check_quantization(const Step& step) {
  const auto& [type, scale, zero_point] = step.quantization;
  const bool needed = step.kind == StepKind::quantize || step.kind == StepKind::dequantize;
  if (!needed && !step.quantization.present()) return;
  if (!needed && !step.takes_operand())
    fail("epilogue has a step of kind ", step.kind, " with a quantization, which it cannot use");
  const std::string argument = concatenate("epilogue's ", step.kind, " step");
  if (!is_known(type)) fail_type(argument, " has the type ", static_cast<int>(type));
  ops::check_8_bit(argument, type);
  if (!std::isnormal(scale) || scale < 0)
    fail(argument, " has the scale ", scale, ", but needs a positive normal number");
  if (zero_point < ops::lowest_of(type) || zero_point > ops::highest_of(type))
    fail(argument, " has the zero point ", zero_point, ", which is no ", type);
}

/// Checks the steps against the tensors, and gives `output` the type that they end in.
void check_operands(const Problem& problem, const ops::Family& family, TensorDesc& output) {
  const Steps steps(problem.options);
  if (steps.quantized() && (!family.quantized_steps || !problem.device.is_cpu())) {
    fail("epilogue has a step with a quantization, which this operator does not take on ",
         problem.device);
  }
  if (const Quantization last = steps.output_quantization(); last.present())
    output = ops::with_type(output, last.dtype);
  steps.for_each(static_cast<int>(own_inputs(problem, family)), [&](const Step& step, int input) {
    if (step.kind == StepKind::accumulate && ops::is_8_bit(output.type()))
      fail("epilogue accumulates into ", output.type(), "; add the output as a quantized operand");
    if (!step.takes_operand()) return;
    const std::string argument = input_name(problem, family, static_cast<std::size_t>(input));
    if (step.quantization.present()) {
      ops::check_type(argument, problem.inputs[input], step.quantization.dtype);
    } else {
      ops::check_floating(argument, problem.inputs[input]);
    }
    ops::check_broadcasts_to(argument, problem.inputs[input], output.shape());
  });
}

}  // namespace

void check_steps(const Options& options) {
  const Steps steps(options);
  if (steps.size() > max_epilogue_steps) {
    fail("epilogue has ", steps.size(), " steps with the activation, past the limit of ",
         max_epilogue_steps);
  }
  steps.for_each(0, [](const Step& step, int) {
    if (!is_known(step.kind) || !is_known(step.activation.kind)) {
      fail("epilogue has a step of kind ", static_cast<int>(step.kind), " with activation ",
           static_cast<int>(step.activation.kind), ", which does not exist");
    }
    check_quantization(step);
  });
}

void complete(Problem& problem, const ops::Family& family) {
  if (problem.options.index() != default_options(problem.op).index())
    fail_type("options is the options struct of another operator");
  check_steps(problem.options);
  const std::size_t own = own_inputs(problem, family);
  const auto operands = static_cast<std::size_t>(Steps(problem.options).operand_count());
  if (operands == 0 && problem.inputs.size() < own) problem.inputs.resize(own);
  if (problem.inputs.size() != own + operands) {
    fail("there are ", problem.inputs.size(), " inputs, but there must be ", own, ", and then ",
         operands, " for the epilogue's add and mul steps");
  }
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const std::size_t named = family.variadic ? family.input_names.size() - 1 : own;
    const bool optional = std::cmp_greater_equal(i, family.required_inputs) && i < named;
    if (!optional && !problem.inputs[i].present())
      fail(input_name(problem, family, i), " is missing");
    if (const DataType type = problem.inputs[i].type();
        (ops::is_8_bit(type) || type == DataType::int32) && i < own && !family.takes_8_bits) {
      fail_type(input_name(problem, family, i), " has the type ", type,
                ", which this operator does not take; cast it first");
    }
  }

  std::vector<TensorDesc> inferred = family.infer_outputs(problem);
  check_operands(problem, family, inferred[0]);
  if (problem.outputs.empty()) {
    problem.outputs = std::move(inferred);
  } else {
    check_given_outputs(problem.outputs, inferred, family);
  }
}

void check_input(const ops::Family& family, std::size_t index, const ConstView& view,
                 const TensorDesc& planned, Device device) {
  check_view(view, planned, device, [&] { return family.input_names[index]; });
}

void check_data(std::string_view argument, std::size_t index, const ConstView& view) {
  check_view(view, view.desc, Device(), [&] { return concatenate(argument, " ", index); });
}

[[gnu::flatten]] void check_views(const Problem& problem, const ops::Family& family,
                                  List<ConstView> inputs, List<View> outputs) {
  if (inputs.size() > problem.inputs.size() || outputs.size() != problem.outputs.size()) {
    fail("there are ", inputs.size(), " inputs and ", outputs.size(),
         " outputs, but the plan was made for ", problem.inputs.size(), " and ",
         problem.outputs.size());
  }
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    if (i < inputs.size()) {
      check_view(inputs[i], problem.inputs[i], problem.device,
                 [&] { return input_name(problem, family, i); });
    } else if (problem.inputs[i].present()) {
      fail(input_name(problem, family, i), " is missing");
    }
  }
  for (std::size_t o = 0; o < outputs.size(); ++o) {
    const View& output = outputs[o];
    check_view(output, problem.outputs[o], problem.device, [&] { return output_name(family, o); });
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const ConstView& input = inputs[i];
      if (!may_overlap(input.data, input.desc, output.data, output.desc)) continue;
      const bool elementwise = i >= own_inputs(problem, family)
                                   ? o == 0
                                   : family.in_place != nullptr && family.in_place(i, o);
      if (!elementwise || input.data != output.data || !same_arrangement(input.desc, output.desc)) {
        fail(output_name(family, o), " overlaps ", input_name(problem, family, i), " in memory",
             elementwise ? ", and is not exactly the same tensor" : "");
      }
    }
    for (std::size_t earlier = 0; earlier < o; ++earlier) {
      if (may_overlap(outputs[earlier].data, outputs[earlier].desc, output.data, output.desc))
        fail(output_name(family, o), " overlaps ", output_name(family, earlier), " in memory");
    }
  }
}

void check_memory(std::string_view argument, std::span<const std::byte> memory, Index needed) {
  if (std::ssize(memory) < needed) {
    fail(argument, " has ", memory.size(), " bytes, but needs ", needed);
  }
  if (!is_aligned(memory.data(), memory_alignment)) {
    fail(argument, " is not aligned to ", memory_alignment, " bytes");
  }
}

}  // namespace ranvier::dispatch
