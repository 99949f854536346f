#pragma once

#include "ranvier/options.h"

namespace ranvier {

/// An operator's fused steps: its epilogue, then its activation.
struct Steps {
  const Epilogue* epilogue = nullptr;
  ActivationFn activation;

  explicit Steps(const Options& options);

  int size() const {
    return (epilogue == nullptr ? 0 : static_cast<int>(epilogue->size())) +
           (activation.kind == Activation::none ? 0 : 1);
  }

  int operand_count() const {
    int count = 0;
    for_each(0, [&](const Step& step, int) { count += step.takes_operand() ? 1 : 0; });
    return count;
  }

  /// How many of an operator's `inputs` are its own. The steps' operands follow them.
  int first_operand(const auto& inputs) const {
    return static_cast<int>(inputs.size()) - operand_count();
  }

  /// Whether any step has a quantization.
  bool quantized() const {
    bool found = false;
    for_each(0, [&](const Step& step, int) { found |= step.quantization.present(); });
    return found;
  }

  /// That of the output, if the last step quantizes.
  Quantization output_quantization() const {
    const bool quantizes = size() > 0 && activation.kind == Activation::none &&
                           epilogue->back().kind == StepKind::quantize;
    return quantizes ? epilogue->back().quantization : Quantization{};
  }

  /// Calls `visit(step, input)` in order. For a step with an operand, `input` is that operand's
  /// place among the inputs, counting from `operand`.
  template <class Visit>
  void for_each(int operand, const Visit& visit) const {
    if (epilogue == nullptr) return;
    for (const Step& step : *epilogue) visit(step, step.takes_operand() ? operand++ : -1);
    if (activation.kind != Activation::none) visit(Step::apply(activation), -1);
  }
};

}  // namespace ranvier
