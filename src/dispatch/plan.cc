// The public entry points for plans and for single calls.

#include "ranvier/plan.h"

#include <utility>

#include "dispatch/arguments.h"
#include "dispatch/cached.h"
#include "dispatch/program.h"

namespace ranvier {

Signature signature(Operator op) {
  const ops::Family& family = dispatch::family_of(op);
  return {dispatch::default_options(op), family.input_names, family.variadic};
}

std::vector<TensorDesc> infer_outputs(Operator op, const Options& options,
                                      List<TensorDesc> inputs) {
  Problem problem{.op = op, .options = options, .inputs = {inputs.begin(), inputs.end()}};
  dispatch::naming(op, [&] { dispatch::complete(problem, dispatch::family_of(op)); });
  return std::move(problem.outputs);
}

Plan::Plan(Problem problem, std::string_view candidate)
    : Plan(std::make_shared<const dispatch::Program>(std::move(problem), candidate,
                                                     dispatch::Preferences{})) {}

Plan::Plan(std::shared_ptr<const dispatch::Program> program)
    : program_(std::move(program)),
      bare_run_(program_->shortcut()),
      bare_state_(program_->computation()) {
  if (bare_run_ != nullptr) return;
  bare_state_ = program_.get();
  bare_run_ = [](const void* state, const void* const* inputs, void* const* outputs) {
    static_cast<const dispatch::Program*>(state)->run_unchecked(inputs, outputs, {});
  };
}

Plan Plan::cached(Operator op, const Options& options, List<ConstView> inputs, List<View> outputs) {
  return Plan(dispatch::cached_program(op, options, inputs, outputs, false));
}

const Problem& Plan::problem() const { return program_->problem(); }

std::string_view Plan::candidate() const { return program_->candidate(); }

std::size_t Plan::scratch_bytes(int threads) const {
  return static_cast<std::size_t>(program_->scratch_bytes(threads));
}

std::size_t Plan::packed_bytes() const {
  return static_cast<std::size_t>(program_->packed_bytes());
}

void Plan::pack(const ConstView& weights, std::span<std::byte> packed, ThreadPool* pool) const {
  program_->pack(weights, packed, pool);
}

void Plan::run(List<ConstView> inputs, List<View> outputs, const Resources& resources) const {
  program_->run(inputs, outputs, resources);
}

void Plan::run_unchecked(List<const void*> inputs, List<void*> outputs,
                         const Resources& resources) const {
  program_->run_unchecked(inputs.data(), outputs.data(), resources);
}

std::vector<Tensor> Plan::apply(List<ConstView> inputs, const Resources& resources) const {
  return program_->apply(inputs, resources);
}

void run(Operator op, const Options& options, List<ConstView> inputs, List<View> outputs,
         const Resources& resources) {
  dispatch::cached_program(op, options, inputs, outputs, false)->run(inputs, outputs, resources);
}

std::vector<Tensor> run(Operator op, const Options& options, List<ConstView> inputs) {
  return dispatch::cached_program(op, options, inputs, {}, false)->apply(inputs, {});
}

}  // namespace ranvier
