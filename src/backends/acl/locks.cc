#include "backends/acl/locks.h"

#include <pthread.h>

namespace ranvier::backends::acl {
namespace {

constinit Locks all;

void lock_all() { std::lock(all.configuring, all.free_list); }

void unlock_all() {
  all.configuring.unlock();
  all.free_list.unlock();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(lock_all, unlock_all, unlock_all);

}  // namespace

Locks& locks() { return all; }

}  // namespace ranvier::backends::acl
