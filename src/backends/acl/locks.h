#pragma once

#include <mutex>

namespace ranvier::backends::acl {

/// Neither is held while ACL computes. A `fork` waits for both, so its child finds them free.
struct Locks {
  std::mutex configuring;  ///< ACL's `configure` and `validate` race with themselves.
  std::mutex free_list;
};

Locks& locks();

}  // namespace ranvier::backends::acl
