#pragma once

#include "peers/peer.h"

namespace ranvier::bench {

std::unique_ptr<Peer> make_xsmm(const Restrictions& restrictions);

}  // namespace ranvier::bench
