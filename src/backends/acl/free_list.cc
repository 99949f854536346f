#include "backends/acl/free_list.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <random>
#include <utility>

#include "backends/acl/locks.h"
#include "runtime/lazy.h"

namespace ranvier::backends::acl {
namespace {

struct Idle {
  Purpose purpose;
  Functions functions;
  std::size_t bytes = 0;
};

struct FreeList {
  std::list<Idle> entries;  ///< The latest first.
  std::size_t bytes = 0;
  std::atomic<std::uint64_t> next_stamp = std::uint64_t{std::random_device()()} << 32;

  /// Moves an entry to a list that the caller frees once it has unlocked.
  void take(std::list<Idle>::iterator entry, std::list<Idle>& taken) {
    bytes -= entry->bytes;
    taken.splice(taken.end(), entries, entry);
  }
};

runtime::Lazy<FreeList> free_list;

}  // namespace

std::uint64_t new_stamp() { return ++free_list.get().next_stamp; }

Functions borrow(const Purpose& purpose) {
  FreeList& list = free_list.get();
  std::list<Idle> taken;
  const std::scoped_lock lock(locks().free_list);
  const auto found = std::ranges::find(list.entries, purpose, &Idle::purpose);
  if (found == list.entries.end()) return {};
  list.take(found, taken);
  return std::move(taken.front().functions);
}

void give_back(const Purpose& purpose, Functions functions) {
  std::size_t bytes = 0;
  for (const auto& [key, function] : functions) bytes += function.bytes();
  if (bytes > free_list_bytes) return;
  FreeList& list = free_list.get();
  std::list<Idle> taken;
  const std::scoped_lock lock(locks().free_list);
  list.entries.emplace_front(purpose, std::move(functions), bytes);
  list.bytes += bytes;
  while (list.bytes > free_list_bytes) list.take(std::prev(list.entries.end()), taken);
}

void forget_plan(std::uint64_t plan) {
  FreeList& list = free_list.get();
  std::list<Idle> taken;
  const std::scoped_lock lock(locks().free_list);
  for (auto next = list.entries.begin(); next != list.entries.end();) {
    const auto entry = next++;
    if (entry->purpose.plan == plan) list.take(entry, taken);
  }
}

std::size_t idle_bytes() {
  const std::scoped_lock lock(locks().free_list);
  return free_list.get().bytes;
}

}  // namespace ranvier::backends::acl
