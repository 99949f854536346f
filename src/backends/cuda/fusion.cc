#include "backends/cuda/fusion.h"

#include "backends/cuda/map.h"
#include "core/overlap.h"
#include "core/steps.h"

namespace ranvier::backends::cuda {

std::optional<Fusion> Fusion::of(const Pipeline& pipeline) {
  const Problem& problem = pipeline.problem();
  const Steps steps(problem.options);
  Fusion fusion;
  bool fits = true;
  steps.for_each(steps.first_operand(problem.inputs), [&](const Step& step, int input) {
    if (step.kind == StepKind::activation) {
      fits = fits && step.activation.kind == Activation::relu;
      fusion.relu = true;
      return;
    }
    const bool is_first = !fusion.relu && !fusion.residual.present();
    const bool accumulates = step.kind == StepKind::accumulate;
    fusion.residual = accumulates ? pipeline.output() : pipeline.input(input);
    fusion.scale = accumulates ? step.scale : 1;
    // With a scale of zero the libraries would not read a NaN.
    fits = fits && is_first && step.kind != StepKind::mul && fusion.scale != 0 &&
           same_arrangement(fusion.residual.desc, problem.outputs[0]);
  });
  return fits ? std::optional(fusion) : std::nullopt;
}

void add_relu_in_place(Pipeline& pipeline, const Operand& output) {
  Map(output).activate(Activation::relu).store(pipeline, output);
}

}  // namespace ranvier::backends::cuda
