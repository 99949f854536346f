#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "case.h"
#include "measure/contender.h"
#include "measure/data.h"
#include "measure/rotation.h"
#include "ranvier/settings.h"

namespace ranvier::bench {

/// Another library, to compare with.
class Peer {
 public:
  Peer() = default;
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  virtual ~Peer() = default;

  /// Comes before all else. False if it takes no part in these suites.
  virtual bool start(const std::vector<Suite>& /*suites*/) { return true; }

  virtual std::string name() const = 0;
  virtual std::string version() const = 0;

  /// Whether it is meant for such a case. If not, it is left out without a word.
  virtual bool covers(const Case& /*c*/) const { return true; }
  /// Every good way that it has to compute the case; the runner keeps the fastest. None if it has
  /// no way.
  virtual Contenders setups(const Case& c, const Data& data, Cache cache) const = 0;
  /// The seconds that it takes to get ready for the case, apart from packing weights.
  virtual std::optional<double> time_planning(const Case& c) const = 0;
};

using Peers = std::vector<std::unique_ptr<Peer>>;

/// What Ranvier is held to, and so every peer is.
struct Restrictions {
  int threads = 1;
  std::optional<Isa> max_isa;
  /// The interpreter that runs PyTorch, or "none". If empty, the one that the build knows.
  std::string python;
};

/// PyTorch, and the peers that were found at build time. Call it once.
Peers make_peers(const Restrictions& restrictions);

}  // namespace ranvier::bench
