#include "peers/peer.h"

#ifdef RANVIER_BENCH_HAS_ONEDNN
#include "peers/onednn.h"
#endif
#ifdef RANVIER_BENCH_XSMM_VERSION
#include "peers/xsmm.h"
#endif

namespace ranvier::bench {

Peers make_peers([[maybe_unused]] const Restrictions& restrictions) {
  Peers peers;
#ifdef RANVIER_BENCH_HAS_ONEDNN
  peers.push_back(make_onednn(restrictions));
#endif
#ifdef RANVIER_BENCH_XSMM_VERSION
  peers.push_back(make_xsmm(restrictions));
#endif
  return peers;
}

}  // namespace ranvier::bench
