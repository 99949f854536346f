#include "peers/peer.h"
#include "peers/pytorch.h"

#ifdef RANVIER_BENCH_HAS_ONEDNN
#include "peers/onednn.h"
#endif
#ifdef RANVIER_BENCH_XSMM_VERSION
#include "peers/xsmm.h"
#endif

namespace ranvier::bench {

Peers make_peers(const Restrictions& restrictions) {
  Peers peers;
#ifdef RANVIER_BENCH_HAS_ONEDNN
  peers.push_back(make_onednn(restrictions));
#endif
#ifdef RANVIER_BENCH_XSMM_VERSION
  peers.push_back(make_xsmm(restrictions));
#endif
  if (restrictions.python != "none") peers.push_back(make_pytorch(restrictions));
  return peers;
}

}  // namespace ranvier::bench
