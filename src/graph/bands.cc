// Runs a chain of cheap windows, such as expand, depthwise, project, a few images or rows at a
// time, so that what passes between them stays in cache. Each band is the chain on a slice, and the
// bands' results are concatenated, which costs no copy.

#include <algorithm>
#include <optional>
#include <span>

#include "core/steps.h"
#include "graph/passes.h"
#include "loops/grid.h"

namespace ranvier::graph {
namespace {

using loops::Range;

/// A smaller tensor stays in the shared cache, and then bands gain less than their overlaps cost.
constexpr Index worthwhile_bytes = Index{8} << 20;
constexpr Index band_bytes = Index{2} << 20;
constexpr Index min_band_rows = 8;
/// Each band has nodes and plans of its own.
constexpr Index max_bands = 4096;
/// Each link widens the overlap of all before it.
constexpr std::size_t max_links = 3;
constexpr int row_dim = 2;

/// A node's window along the rows.
struct Link {
  Id id;
  Index span;
  Index stride;
  Index before;
};

Index bytes_of(const Node& node) { return product(node.shape) * size_of(node.type); }

/// Only for a node that waits on memory more than it multiplies.
std::optional<Link> link_of(const Model& model, Id id) {
  const Node& node = model[id];
  if (node.rank() != 4 || node.fixed) return {};
  std::optional<Link> link;
  const auto take = [&](const Padding& padding, Index span, Index stride) {
    // Every band must meet some of the input.
    if (padding.mode == PaddingMode::given && std::max(padding.before[0], padding.after[0]) < span)
      link = {id, span, stride, padding.before[0]};
  };
  if (node.is(Operator::conv2d)) {
    const auto& options = std::get<ConvOptions>(node.options);
    const Dims& weight = model[node.inputs[1]].shape;
    if (weight[1] <= (weight[2] * weight[3] == 1 ? 512 : 4) && product(weight) <= 32768)
      take(options.padding, (weight[2] - 1) * options.dilation[0] + 1, options.stride[0]);
  } else if (node.is(Operator::max_pool2d)) {
    const auto& options = std::get<PoolOptions>(node.options);
    const PerAxis& stride = options.stride.values.empty() ? options.kernel_size : options.stride;
    if (!options.ceil_mode && !options.return_indices && options.dilation[0] == 1)
      take(options.padding, options.kernel_size[0], stride[0]);
  }
  return link;
}

/// The part of an input or an operand, which may broadcast, that a band reads.
Id part_of(Model& model, Id id, Range images, Range rows) {
  for (const auto& [dim, range] : {std::pair(0, images), std::pair(row_dim, rows)}) {
    const int own = dim - (4 - model[id].rank());
    if (own >= 0 && model[id].shape[own] > 1)
      id = model.slice(id, own, range.first, range.count, 1);
  }
  return id;
}

/// These images and rows of the result of `chain`, which lists its links from the last.
Id band_of(Model& model, std::span<const Link> chain, Range images, Range rows) {
  const Link& link = chain[0];
  Node node = model[link.id];
  const Index first = rows.first * link.stride - link.before;
  const Index end = (rows.end() - 1) * link.stride - link.before + link.span;
  const Index inside = std::max<Index>(first, 0);
  const Range read{inside, std::min(end, model[node.inputs[0]].shape[row_dim]) - inside};
  node.inputs[0] = chain.size() > 1 ? band_of(model, chain.subspan(1), images, read)
                                    : part_of(model, node.inputs[0], images, read);
  for (Id& operand :
       std::span(node.inputs).last(static_cast<std::size_t>(Steps(node.options).operand_count())))
    operand = part_of(model, operand, images, rows);
  Padding& padding = node.op == Operator::conv2d ? std::get<ConvOptions>(node.options).padding
                                                 : std::get<PoolOptions>(node.options).padding;
  padding = Padding::asymmetric({read.first - first, padding.before[1]},
                                {end - read.end(), padding.after[1]});
  model.continue_label_of(link.id);
  const Id band = model.cast(model.call(node.op, node.options, node.inputs), node.type);
  // The link may have taken in a cast.
  if (model[band].is(Operator::cast)) {
    Node converting = model[model[band].inputs[0]];
    converting.type = node.type;
    model.replace(band, std::move(converting));
  }
  return band;
}

/// Concatenates `part(range)` over `size` indices of `dim`, cut evenly into `count` ranges.
template <class Part>
Id joined(Model& model, int dim, Index size, Index count, const Part& part) {
  std::vector<Id> parts;
  parts.reserve(static_cast<std::size_t>(count));
  for (Index index = 0; index < count; ++index)
    parts.push_back(part(loops::even_part(size, count, index)));
  return count == 1 ? parts[0] : model.call(Operator::cat, DimOptions{dim}, std::move(parts));
}

}  // namespace

void cut_into_bands(Model& model, Id id) {
  std::vector<Link> chain;
  Index largest = 0;
  for (auto link = link_of(model, id); link;) {
    chain.push_back(*link);
    if (link->id != id) largest = std::max(largest, bytes_of(model[link->id]));
    const Id input = model[link->id].inputs[0];
    if (chain.size() == max_links || model[input].uses != 1 ||
        bytes_of(model[input]) < worthwhile_bytes / 4)
      break;
    link = link_of(model, input);
  }
  const Dims shape = model[id].shape;
  if (largest < worthwhile_bytes || product(shape) == 0) return;
  const Index bands = ceil_div(largest, band_bytes);
  if (bands > max_bands) return;
  const Index row_parts =
      std::max<Index>(std::min(bands / shape[0], shape[row_dim] / min_band_rows), 1);
  model.replace(id, joined(model, 0, shape[0], std::min(bands, shape[0]), [&](Range images) {
                  return joined(model, row_dim, shape[row_dim], row_parts,
                                [&](Range rows) { return band_of(model, chain, images, rows); });
                }));
}

}  // namespace ranvier::graph
