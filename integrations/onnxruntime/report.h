#pragma once

// What a session's provider took and left, as a JSON file that it keeps up to date.

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "ranvier/graph.h"

namespace ranvier::onnx {

class Report {
 public:
  struct Left {
    std::string node;
    std::string op;
    std::string reason;
  };

  /// With an empty path it writes nothing.
  explicit Report(std::string path);

  /// The runtime may offer a graph several times, and the last one counts.
  void set_left(const std::string& graph, std::vector<Left> nodes);
  /// Returns its number.
  std::size_t add_partition(std::string name, std::size_t nodes);
  void set_profile(std::size_t partition, std::vector<NodeProfile> profile);

 private:
  struct Partition {
    std::string name;
    std::size_t nodes;
    std::vector<NodeProfile> profile{};
  };

  void write() const;

  std::string path_;
  std::mutex mutex_;
  std::map<std::string, std::vector<Left>> left_;
  std::vector<Partition> partitions_;
};

}  // namespace ranvier::onnx
