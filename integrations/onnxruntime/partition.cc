#include "partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "rules.h"

namespace ranvier::onnx {
namespace {

/// A partition is specialized to the values of inputs that decide its sizes, so they must be few.
constexpr Index most_deciding_values = 64;

bool dequantizes(const Node& node) { return node.op.ends_with("DequantizeLinear"); }

bool quantizes(const Node& node) {
  return node.op == "QuantizeLinear" || node.op == "com.microsoft.QuantizeLinear";
}

bool is_small(const Edge& edge) {
  if (!edge.shape) return false;
  Index count = 1;
  for (const Index size : *edge.shape) {
    if (size == unknown_size || size > most_deciding_values) return false;
    count = std::min(count * size, most_deciding_values + 1);
  }
  return count <= most_deciding_values;
}

class Partitioner {
 public:
  explicit Partitioner(const Model& model)
      : model_(model), translations_(model.nodes.size()), reasons_(model.nodes.size()) {
    for (const int node : nodes()) {
      try {
        translations_[node] = translate(model, model.nodes[node]);
      } catch (const Declined& declined) {
        reasons_[node] = declined.what();
      }
    }
    keep_quantized_units_whole();
    cut_where_data_decides_sizes();
  }

  Partitioning finish(Appetite appetite) && {
    if (appetite != Appetite::worthwhile && !model_.nodes.empty() &&
        std::ranges::all_of(reasons_, &std::string::empty)) {
      return {{{nodes().begin(), nodes().end()}}, std::move(reasons_)};
    }
    const auto multiplies = [&](int node) { return translations_[node].multiplies; };
    Partitioning result;
    for (std::vector<int>& group : find_groups()) {
      if (appetite == Appetite::all || std::ranges::any_of(group, multiplies)) {
        result.groups.push_back(std::move(group));
        continue;
      }
      for (const int node : group) reasons_[node] = "its partition would not pay for its borders";
    }
    result.reasons = std::move(reasons_);
    return result;
  }

 private:
  std::ranges::iota_view<int, int> nodes() const {
    return {0, static_cast<int>(model_.nodes.size())};
  }
  bool is_taken(int node) const { return node != absent && reasons_[node].empty(); }

  /// Calls `visit` with each node that this one reads from.
  template <class Visit>
  void for_each_producer(int node, const Visit& visit) const {
    for (const auto* edges : {&model_.nodes[node].inputs, &model_.nodes[node].captured}) {
      for (const int edge : *edges) {
        if (edge != absent && model_.edges[edge].producer != absent)
          visit(model_.edges[edge].producer);
      }
    }
  }

  /// The runtime fuses a node with those that dequantize its inputs and quantize its result, so it
  /// gets all of them or none.
  void keep_quantized_units_whole() {
    constexpr std::string_view reason = "the runtime may fuse it with a node that is left";
    std::vector<bool> is_unit(model_.nodes.size());
    for (const int node : nodes()) {
      for_each_producer(node, [&](int producer) {
        const bool dequantized = dequantizes(model_.nodes[producer]);
        if (dequantized) is_unit[node] = true;
        const bool belongs = dequantized ? translations_[node].multiplies
                                         : is_unit[producer] && quantizes(model_.nodes[node]);
        if (belongs && is_taken(node) && !is_taken(producer)) reasons_[node] = reason;
      });
      for_each_producer(node, [&](int producer) {
        if (!is_taken(node) && is_taken(producer) && dequantizes(model_.nodes[producer]))
          reasons_[producer] = reason;
      });
    }
  }

  /// A partition computes its sizes before it runs, from its inputs' shapes and a few of their
  /// values. Where a size comes from a large tensor, the runtime computes it between two
  /// partitions.
  void cut_where_data_decides_sizes() {
    std::vector<bool> from_sizes(model_.nodes.size());
    const auto is_known = [&](int edge) {
      if (edge == absent || model_.edges[edge].constant) return true;
      const int producer = model_.edges[edge].producer;
      return producer != absent && from_sizes[producer];
    };
    for (const int node : nodes()) {
      from_sizes[node] =
          is_taken(node) && (!translations_[node].reads_values ||
                             std::ranges::all_of(model_.nodes[node].inputs, is_known));
    }
    std::vector<bool> decides(model_.nodes.size());
    for (const int node : nodes() | std::views::reverse) {
      if (!is_taken(node) || from_sizes[node]) continue;
      const std::vector<int>& inputs = model_.nodes[node].inputs;
      const auto is_cheap = [&](int edge) {
        return is_known(edge) || is_small(model_.edges[edge]);
      };
      if (decides[node] && !std::ranges::all_of(inputs, is_cheap)) {
        reasons_[node] = "it computes a size from the data";
        continue;
      }
      if (decides[node]) for_each_producer(node, [&](int producer) { decides[producer] = true; });
      for (const int input : translations_[node].deciding_inputs) {
        const int producer = model_.edges[inputs[input]].producer;
        if (producer != absent) decides[producer] = true;
      }
    }
  }

  /// A node's stage counts the times that its data has gone from Ranvier to the runtime. A node
  /// that dequantizes or that reads only weights waits for its first reader, to be fused with it.
  std::vector<int> find_stages() const {
    std::vector<int> stages(model_.nodes.size());
    std::vector<bool> from_weights(model_.nodes.size());
    for (const int node : nodes()) {
      for_each_producer(node, [&](int producer) {
        const int crossings = is_taken(producer) && !is_taken(node) ? 1 : 0;
        stages[node] = std::max(stages[node], stages[producer] + crossings);
      });
      from_weights[node] =
          is_taken(node) && std::ranges::all_of(model_.nodes[node].inputs, [&](int edge) {
            if (edge == absent || model_.edges[edge].constant) return true;
            return model_.edges[edge].producer != absent &&
                   from_weights[model_.edges[edge].producer];
          });
    }
    constexpr int unread = INT32_MAX;
    std::vector<int> latest(model_.nodes.size(), unread);
    for (const int node : nodes() | std::views::reverse) {
      if (is_taken(node) && latest[node] != unread &&
          (from_weights[node] || dequantizes(model_.nodes[node])))
        stages[node] = latest[node];
      for_each_producer(node, [&](int producer) {
        latest[producer] = std::min(latest[producer], stages[node] - (is_taken(node) ? 0 : 1));
      });
    }
    return stages;
  }

  /// The taken nodes of one stage that are connected form a group.
  std::vector<std::vector<int>> find_groups() const {
    const std::vector<int> stages = find_stages();
    std::vector<int> leaders(nodes().begin(), nodes().end());
    const auto leader_of = [&](int node) {
      while (leaders[node] != node) node = leaders[node] = leaders[leaders[node]];
      return node;
    };
    for (const int node : nodes()) {
      for_each_producer(node, [&](int producer) {
        if (is_taken(node) && is_taken(producer) && stages[producer] == stages[node])
          leaders[leader_of(producer)] = leader_of(node);
      });
    }
    std::map<int, std::vector<int>> by_leader;
    for (const int node : nodes()) {
      if (is_taken(node)) by_leader[leader_of(node)].push_back(node);
    }
    const auto groups = std::views::values(by_leader);
    return {groups.begin(), groups.end()};
  }

  const Model& model_;
  std::vector<Translation> translations_;
  std::vector<std::string> reasons_;
};

}  // namespace

Partitioning partition(const Model& model, Appetite appetite) {
  return Partitioner(model).finish(appetite);
}

}  // namespace ranvier::onnx
