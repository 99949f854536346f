#pragma once

#include "peers/peer.h"

namespace ranvier::bench {

/// Eager PyTorch, in a Python process that runs pytorch_server.py.
std::unique_ptr<Peer> make_pytorch(const Restrictions& restrictions);

}  // namespace ranvier::bench
