#include "report.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "ranvier/error.h"

namespace ranvier::onnx {

Report::Report(std::string path) : path_(std::move(path)) { write(); }

void Report::set_left(const std::string& graph, std::vector<Left> nodes) {
  const std::scoped_lock lock(mutex_);
  left_[graph] = std::move(nodes);
  write();
}

std::size_t Report::add_partition(std::string name, std::size_t nodes) {
  const std::scoped_lock lock(mutex_);
  partitions_.push_back({std::move(name), nodes});
  write();
  return partitions_.size() - 1;
}

void Report::set_profile(std::size_t partition, std::vector<NodeProfile> profile) {
  const std::scoped_lock lock(mutex_);
  partitions_[partition].profile = std::move(profile);
  write();
}

void Report::write() const {
  using nlohmann::json;
  if (path_.empty()) return;
  json document{{"partitions", json::array()}, {"left", json::array()}};
  for (const Partition& partition : partitions_) {
    json profile = json::array();
    for (const NodeProfile& node : partition.profile) {
      profile.push_back({{"node", node.label},
                         {"operator", node.fused_name()},
                         {"kernel", node.candidate},
                         {"problem", to_string(node.problem)},
                         {"seconds", node.seconds},
                         {"limit_seconds", node.limit_seconds}});
    }
    document["partitions"].push_back(
        {{"name", partition.name}, {"nodes", partition.nodes}, {"profile", std::move(profile)}});
  }
  for (const auto& [graph, nodes] : left_) {
    for (const auto& [node, op, reason] : nodes)
      document["left"].push_back({{"node", node}, {"operator", op}, {"reason", reason}});
  }
  std::ofstream file(path_);
  // A model's names need not be UTF-8.
  file << document.dump(-1, ' ', false, json::error_handler_t::replace) << std::flush;
  if (!file) throw Error("the option report is '" + path_ + "', which cannot be written");
}

}  // namespace ranvier::onnx
