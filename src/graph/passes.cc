#include "graph/passes.h"

#include <initializer_list>
#include <ranges>

namespace ranvier::graph {

void fuse(Model& model) {
  const auto sweep = [&](std::initializer_list<void (*)(Model&, Id)> passes) {
    for (const Id id : model.schedule()) {
      for (const auto pass : passes) {
        if (model[id].uses == 0 || model[id].kind != Kind::call) break;
        model.continue_label_of(id);
        pass(model, id);
      }
    }
  };
  // A pattern is sought before its parts vanish into epilogues.
  sweep({find_activation, find_norm, find_attention, find_repeated_heads});
  sweep({join_slices, absorb_padding, absorb_batch_norm, absorb_step, absorb_step_past_reshape,
         absorb_skip});
  // From the last node, so that each chain is found whole.
  const std::vector<Id> order = model.schedule();
  for (const Id id : std::views::reverse(order)) {
    if (model[id].uses > 0) cut_into_bands(model, id);
  }
}

}  // namespace ranvier::graph
