#include <algorithm>

#include "ops/checks.h"
#include "ops/movement/rearrangement.h"
#include "ops/movement/staged.h"

namespace ranvier::ops {
namespace {

constexpr std::string_view input_names[] = {"tensors"};

/// As in PyTorch, a tensor of the shape (0) goes with any others.
bool is_placeholder(const TensorDesc& desc) { return desc.rank() == 1 && desc.size(0) == 0; }

int joined_dim(const Problem& problem, int rank) {
  return checked_dim("dim", options_of<DimOptions>(problem).dim, rank);
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const std::vector<TensorDesc>& inputs = problem.inputs;
  DataType type = inputs[0].type();
  const auto never_mixes = [](DataType each) { return is_8_bit(each) || each == DataType::int32; };
  for (const TensorDesc& input : inputs) {
    if (input.type() != type && (never_mixes(type) || never_mixes(input.type()))) {
      fail_type("tensors[", &input - inputs.data(), "] has the type ", input.type(),
                ", which cannot be joined with ", type, "; cast it first");
    }
    type = promoted(type, input.type());
  }
  const auto model = std::ranges::find_if_not(inputs, is_placeholder);
  if (model == inputs.end()) return {TensorDesc(type, {0})};
  if (model->rank() == 0)
    fail("tensors[", model - inputs.begin(), "] has no dimensions to join along");

  const int dim = joined_dim(problem, model->rank());
  Dims shape = model->shape();
  shape[dim] = 0;
  bool channels_last = true;
  for (const TensorDesc& input : inputs) {
    if (is_placeholder(input)) continue;
    Dims others = input.shape();
    if (input.rank() == model->rank()) others[dim] = shape[dim];
    if (others != shape) {
      fail("tensors[", &input - inputs.data(), "] has the shape ", input.shape(),
           ", but must match the ", model->shape(), " of tensors[", model - inputs.begin(),
           "] except in dimension ", dim);
    }
    shape[dim] = checked_product(shape[dim] + input.size(dim), 1);
    channels_last = channels_last && (input.element_count() == 0 || is_channels_last(input));
  }
  return {channels_last && product(shape) > 0 ? TensorDesc::channels_last(type, shape)
                                              : TensorDesc(type, shape)};
}

Rearrangement describe(const Problem& problem) {
  const TensorDesc& output = problem.outputs[0];
  const int joined = joined_dim(problem, output.rank());
  Rearrangement result;
  for (int dim = 0; dim < output.rank(); ++dim) {
    Axis axis{output.stride(dim), {}, {}};
    axis.strides.reserve(problem.inputs.size() + 1);
    for (int source = 0; const TensorDesc& input : problem.inputs) {
      const bool empty = input.element_count() == 0;
      axis.strides.push_back(empty ? 0 : input.stride(dim));
      if (dim == joined && !empty)
        axis.spans.push_back({.count = input.size(dim), .source = source});
      ++source;
    }
    if (dim != joined) axis.spans = {{output.size(dim)}};
    result.axes.push_back(std::move(axis));
  }
  return result;
}

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem)
      : problem_(problem), dim_(joined_dim(problem, problem.outputs[0].rank())) {}

  void run(const Call& call) const override {
    const TensorDesc& output = problem_.outputs[0];
    Index start = 0;
    for (int source = 0; source < std::ssize(problem_.inputs); ++source) {
      const TensorDesc& input = problem_.inputs[source];
      if (input.element_count() == 0) continue;
      for_each_index(input.shape(), [&](const Dims& index) {
        Dims place = index;
        place[dim_] += start;
        move_element(call.input(source), input.type(), input.offset(index), call.output(),
                     output.type(), output.offset(place));
      });
      start += input.size(dim_);
    }
  }

 private:
  const Problem& problem_;
  int dim_;
};

Offer plan_unblocked(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_strided(describe(problem), problem, cpu);
}

constexpr Candidate candidates[] = {
    {"strided",
     [](const Problem& problem, const runtime::Cpu& cpu) {
       return plan_staged(cat_family, plan_unblocked, unblocked, problem, cpu);
     }},
    {"permuted", [](const Problem& problem, const runtime::Cpu& cpu) {
       return plan_permuted(describe(problem), problem, cpu);
     }}};

}  // namespace

constexpr Family cat_family{.input_names = input_names,
                            .variadic = true,
                            .takes_8_bits = true,
                            .infer_outputs = infer_outputs,
                            .candidates = candidates,
                            .reference = [](const Problem& problem, const runtime::Cpu&) {
                              return offer<Reference>(problem);
                            }};

}  // namespace ranvier::ops
