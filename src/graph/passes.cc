#include "graph/passes.h"

#include <initializer_list>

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
  sweep({absorb_padding, absorb_batch_norm, absorb_step, absorb_skip});
}

}  // namespace ranvier::graph
