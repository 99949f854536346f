// Stands in for the real peers, to show what the program does about a wrong result.

#include "peers/peer.h"

namespace ranvier::bench {
namespace {

/// Never writes its output.
class IdleContender final : public Contender {
 public:
  explicit IdleContender(const Data& data) : data_(data) {}
  std::string method() const override { return "nothing"; }
  void run() override {}
  const Tensor& result() override { return data_.initial_output; }

 private:
  const Data& data_;
};

class IdlePeer final : public Peer {
 public:
  std::string name() const override { return "Idle"; }
  std::string version() const override { return "0"; }
  Contenders setups(const Case& /*c*/, const Data& data, Cache /*cache*/) const override {
    Contenders contenders;
    contenders.push_back(std::make_unique<IdleContender>(data));
    return contenders;
  }
  std::optional<double> time_planning(const Case& /*c*/) const override { return {}; }
};

}  // namespace

Peers make_peers(const Restrictions& /*restrictions*/) {
  Peers peers;
  peers.push_back(std::make_unique<IdlePeer>());
  return peers;
}

}  // namespace ranvier::bench
