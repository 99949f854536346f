#include "ops/movement/staged.h"

#include <algorithm>
#include <optional>

#include "core/overlap.h"
#include "ops/nested.h"
#include "runtime/scratch.h"

namespace ranvier::ops {
namespace {

Problem with_stand_ins(Problem problem, StandIn stand_in) {
  for (TensorDesc& input : problem.inputs) input = stand_in(input);
  problem.outputs[0] = stand_in(problem.outputs[0]);
  return problem;
}

class Staged final : public Computation {
 public:
  Staged(const Family& family, StandIn stand_in, const Problem& problem, const runtime::Cpu& cpu)
      : inner_(family, with_stand_ins(problem, stand_in), cpu) {
    needs_.cycles = inner_.needs().cycles;
    needs_.heap_bytes = inner_.heap_bytes();
    runtime::ScratchLayout scratch;
    scratch.reserve<std::byte>(inner_.needs().shared_bytes);
    pointers_ = scratch.reserve<const void*>(std::ssize(problem.inputs));
    const auto stage = [&](const TensorDesc& from, const TensorDesc& to,
                           const TensorDesc& held) -> std::optional<Stage> {
      if (from == to || from.element_count() == 0) return {};
      Nested copy(reorder_family, reorder_problem(from, to), cpu);
      needs_.cycles += copy.needs().cycles;
      needs_.heap_bytes += copy.heap_bytes();
      return Stage{std::move(copy), scratch.reserve<std::byte>(held.byte_count())};
    };
    const Problem& plain = inner_.problem();
    for (std::size_t i = 0; i < problem.inputs.size(); ++i)
      inputs_.push_back(stage(problem.inputs[i], plain.inputs[i], plain.inputs[i]));
    output_ = stage(plain.outputs[0], problem.outputs[0], plain.outputs[0]);
    needs_.shared_bytes = scratch.bytes();
  }

  void check_values(const Call& call) const override {
    // Indices are all that is checked.
    inner_->check_values(with_staged_inputs(call, DataType::int64));
  }

  void run(const Call& call) const override {
    Call inner = with_staged_inputs(call);
    // NOLINTNEXTLINE(misc-const-correctness): it is written through `inner`.
    void* const result = output_ ? output_->memory.in(call.shared) : call.output();
    inner.outputs = runtime::Pointers(&result);
    inner_->run(inner);
    if (output_) output_->run(call, result, call.output());
  }

 private:
  struct Stage {
    Nested copy;
    runtime::Slot<std::byte> memory;

    void run(const Call& call, const void* from, void* to) const {
      copy->run({runtime::Pointers(&from), runtime::Pointers(&to), nullptr, call.team});
    }
  };

  Call with_staged_inputs(Call call, std::optional<DataType> only = {}) const {
    const void** const pointers = pointers_.in(call.shared);
    for (int i = 0; const std::optional<Stage>& stage : inputs_) {
      pointers[i] = call.input(i);
      if (stage && (!only || only == inner_.problem().inputs[i].type())) {
        stage->run(call, call.input(i), stage->memory.in(call.shared));
        pointers[i] = stage->memory.in(call.shared);
      }
      ++i;
    }
    call.inputs = runtime::Pointers<const void>(pointers);
    return call;
  }

  Nested inner_;
  std::vector<std::optional<Stage>> inputs_;
  std::optional<Stage> output_;
  runtime::Slot<const void*> pointers_;
};

}  // namespace

TensorDesc unblocked(const TensorDesc& desc) {
  return desc.blocked() ? TensorDesc(desc.type(), desc.shape()) : desc;
}

Offer plan_staged(const Family& family, Planner* plan, StandIn stand_in, const Problem& problem,
                  const runtime::Cpu& cpu) {
  const auto is_ready = [&](const TensorDesc& desc) {
    return same_arrangement(stand_in(desc), desc);
  };
  if (std::ranges::all_of(problem.inputs, is_ready) && is_ready(problem.outputs[0]))
    return plan(problem, cpu);
  return offer<Staged>(family, stand_in, problem, cpu);
}

}  // namespace ranvier::ops
