#include "graph/passes.h"

#include <algorithm>
#include <initializer_list>
#include <ranges>

#include "ops/checks.h"
#include "ops/recurrent/geometry.h"

namespace ranvier::graph {
namespace {

/// The weights of `weight_only_linear` do not count, so a decoder is spared these passes.
bool has_8_bit_values(const Model& model) {
  return std::ranges::any_of(std::views::iota(0, model.size()), [&](Id id) {
    const Node& node = model[id];
    return node.is(Operator::dequantize) || (ops::is_8_bit(node.type) && !node.fixed);
  });
}

bool has_windows(const Model& model) {
  return std::ranges::any_of(std::views::iota(0, model.size()), [&](Id id) {
    const Options& options = model[id].options;
    return std::holds_alternative<ConvOptions>(options) ||
           std::holds_alternative<PoolOptions>(options);
  });
}

}  // namespace

void separate_gates(Model& model, Id id) {
  using ops::recurrent::Param;
  const auto* options = std::get_if<RecurrentOptions>(&model[id].options);
  if (options == nullptr || model[id].op > Operator::lstm) return;
  Node node = model[id];
  const std::span params = std::span(node.inputs).subspan(ops::recurrent::first_param);
  std::vector<TensorDesc> descs;
  for (const Id param : params) descs.emplace_back(model[param].type, model[param].shape);
  const ops::recurrent::Network network(node.op, *options, descs);
  for (Index cell = 0; cell < network.cells(); ++cell) {
    for (const Param param : {Param::weight_ih, Param::weight_hh, Param::weight_hr}) {
      if (!network.has(param)) continue;
      Id& matrix = params[network.position(cell, param)];
      if (model[matrix].fixed) matrix = model.reshape(matrix, network.matrix_shape(cell, param));
    }
  }
  model.replace(id, std::move(node));
}

void fuse(Model& model) {
  const auto sweep = [&](std::initializer_list<void (*)(Model&, Id)> passes,
                         Kind last_kind = Kind::call) {
    for (const Id id : model.schedule()) {
      for (const auto pass : passes) {
        if (model[id].uses == 0 || model[id].kind < Kind::call || model[id].kind > last_kind) break;
        model.continue_label_of(id);
        pass(model, id);
      }
    }
  };
  // A pattern is sought before its parts vanish into epilogues.
  sweep({find_activation, find_norm, find_attention, find_repeated_heads, find_group_norm,
         find_channel_shuffle},
        Kind::reshape);
  const bool quantized = has_8_bit_values(model);
  if (quantized) {
    sweep({skip_forwarded, settle_number, sink_dequantize, average_bytes, hoist_quantize,
           drop_zero_points, find_quantized_product, find_scaled_sums},
          Kind::slice);
  }
  sweep({spell_as_steps, join_slices, absorb_padding, absorb_batch_norm, absorb_step,
         absorb_step_past_reshape, absorb_skip, absorb_cast, separate_gates});
  if (quantized) sweep({join_quantized_steps});
  if (has_windows(model)) {
    sweep({mix_before_enlarging, absorb_doubling, split_long_kernel});
    // From the last node, so that each chain is found whole.
    const std::vector<Id> order = model.schedule();
    for (const Id id : std::views::reverse(order)) {
      if (model[id].uses > 0) cut_into_bands(model, id);
    }
  }
  // Last, since the other passes take a node's type to follow from its inputs.
  sweep({absorb_widenings});
}

}  // namespace ranvier::graph
