#include "dispatch/arguments.h"

#include <cstdint>
#include <utility>

#include "core/overlap.h"
#include "core/steps.h"
#include "ops/checks.h"
#include "ranvier/tensor.h"

namespace ranvier::dispatch {
namespace {

std::string input_name(const ops::Family& family, std::size_t index) {
  const std::size_t own = family.input_names.size();
  return index < own ? std::string(family.input_names[index])
                     : concatenate("residual or epilogue operand ", index - own);
}

std::string_view output_name(std::size_t index) { return index == 0 ? "output" : "indices"; }

bool is_aligned(const void* data, Index alignment) {
  return (reinterpret_cast<std::uintptr_t>(data) & static_cast<std::uintptr_t>(alignment - 1)) == 0;
}

/// `name` is a function, so that a good call builds no text.
template <class Void, class Name>
void check_view(const BasicView<Void>& view, const TensorDesc& planned, const Name& name) {
  if (!same_arrangement(view.desc, planned)) {
    fail(name(), " is ", view.desc, ", but the plan was made for ", planned);
  }
  if (view.device.kind != Device::Kind::cpu) fail(name(), " is on a GPU, but must be on the CPU");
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
    if (i == 0 && family.converts_output && inferred[i].type() != DataType::int64) {
      ops::check_floating(output_name(i), given[i]);
    } else if (given[i].type() != inferred[i].type()) {
      fail_type(output_name(i), " has the type ", given[i].type(), ", but must be ",
                inferred[i].type());
    }
    if (given[i].shape() != inferred[i].shape()) {
      fail(output_name(i), " has the shape ", given[i].shape(), ", but must have ",
           inferred[i].shape());
    }
    if (may_overlap_itself(given[i])) {
      fail(output_name(i), " is ", given[i], ", whose elements may share memory");
    }
  }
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
  });
}

void complete(Problem& problem, const ops::Family& family) {
  check_steps(problem.options);
  const std::size_t own = family.input_names.size();
  const auto operands = static_cast<std::size_t>(Steps(problem.options).operand_count());
  if (operands == 0 && problem.inputs.size() < own) problem.inputs.resize(own);
  if (problem.inputs.size() != own + operands) {
    fail("there are ", problem.inputs.size(), " inputs, but there must be ", own, ", and then ",
         operands, " for the epilogue's add and mul steps");
  }
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const bool optional = std::cmp_greater_equal(i, family.required_inputs) && i < own;
    if (!optional && !problem.inputs[i].present()) fail(input_name(family, i), " is missing");
  }

  std::vector<TensorDesc> inferred = family.infer_outputs(problem);
  for (std::size_t i = own; i < problem.inputs.size(); ++i) {
    const std::string argument = input_name(family, i);
    ops::check_floating(argument, problem.inputs[i]);
    ops::check_broadcasts_to(argument, problem.inputs[i], inferred[0].shape());
  }
  if (problem.outputs.empty()) {
    problem.outputs = std::move(inferred);
  } else {
    check_given_outputs(problem.outputs, inferred, family);
  }
}

void check_input(const ops::Family& family, std::size_t index, const ConstView& view,
                 const TensorDesc& planned) {
  check_view(view, planned, [&] { return input_name(family, index); });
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
      check_input(family, i, inputs[i], problem.inputs[i]);
    } else if (problem.inputs[i].present()) {
      fail(input_name(family, i), " is missing");
    }
  }
  for (std::size_t o = 0; o < outputs.size(); ++o) {
    const View& output = outputs[o];
    check_view(output, problem.outputs[o], [&] { return output_name(o); });
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const ConstView& input = inputs[i];
      if (!may_overlap(input.data, input.desc, output.data, output.desc)) continue;
      const bool elementwise = i >= family.input_names.size() || family.works_in_place;
      if (!elementwise || input.data != output.data || !same_arrangement(input.desc, output.desc)) {
        fail(output_name(o), " overlaps ", input_name(family, i), " in memory",
             elementwise ? ", and is not exactly the same tensor" : "");
      }
    }
    if (o > 0 && may_overlap(outputs[0].data, outputs[0].desc, output.data, output.desc)) {
      fail(output_name(o), " overlaps output in memory");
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
