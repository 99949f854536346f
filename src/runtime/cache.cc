#include "runtime/cache.h"

#include <pthread.h>

#include <utility>

#include "runtime/lazy.h"

namespace ranvier::runtime {
namespace {

/// The list's and the map's nodes, and the allocator's headers.
constexpr std::size_t entry_overhead_bytes = 256;

constinit Lazy<Cache> shared_cache;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { shared_cache.abandon(); });

}  // namespace

Cache::Value Cache::find(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->value;
}

void Cache::insert(std::string_view key, Value value, std::size_t bytes, std::size_t limit) {
  bytes += key.size() + entry_overhead_bytes;
  if (bytes > limit) return;
  // Built apart and spliced in last, so that a failed allocation changes nothing.
  std::list<Entry> fresh;
  fresh.push_back({std::string(key), std::move(value), bytes});

  const std::scoped_lock lock(mutex_);
  if (!by_key_.emplace(fresh.front().key, fresh.begin()).second) return;
  entries_.splice(entries_.begin(), fresh);
  bytes_ += bytes;
  evict_down_to(limit);
}

void Cache::shrink_to(std::size_t limit) {
  const std::scoped_lock lock(mutex_);
  evict_down_to(limit);
}

std::size_t Cache::bytes() {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

void Cache::evict_down_to(std::size_t limit) {
  for (; bytes_ > limit; entries_.pop_back()) {
    bytes_ -= entries_.back().bytes;
    by_key_.erase(entries_.back().key);
  }
}

Cache& plan_cache() { return shared_cache.get(); }

}  // namespace ranvier::runtime
