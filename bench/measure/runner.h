#pragma once

#include <map>
#include <string>
#include <vector>

#include "measure/result.h"
#include "measure/timer.h"
#include "peers/peer.h"

namespace ranvier::bench {

struct Method {
  Schedule schedule;
  Cache cache = Cache::warm;
  std::string candidate;  ///< The one to force. If empty, Ranvier chooses.
  bool all_candidates = false;
};

/// Checks cases, then times them beside the peers and the machine's limit.
class Runner {
 public:
  Runner(Method method, Peers peers);

  Result run(const Case& c);

  const Method& method() const { return method_; }
  const Peers& peers() const { return peers_; }
  /// Measured at the first call for each type.
  double peak_flops(DataType type);

 private:
  Contenders ranvier_contenders(const Data& data, Result& result) const;
  Contenders peer_contenders(const Data& data, Result& result) const;

  Method method_;
  Peers peers_;
  std::map<DataType, double> peaks_;
};

/// Throws if no operator in the suites has a candidate of this name.
void check_candidate_name(const std::string& candidate, const std::vector<Suite>& suites);

}  // namespace ranvier::bench
