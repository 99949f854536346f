#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace ranvier::runtime {

/// Immutable objects by key, bounded in bytes. The least recently used go first.
class Cache {
 public:
  using Value = std::shared_ptr<const void>;

  /// Null if there is none.
  Value find(std::string_view key);
  /// Keeps `value`, which holds `bytes`, and drops others until at most `limit` bytes are held.
  void insert(std::string_view key, Value value, std::size_t bytes, std::size_t limit);
  void shrink_to(std::size_t limit);
  std::size_t bytes();

 private:
  struct Entry {
    std::string key;
    Value value;
    std::size_t bytes;
  };

  void evict_down_to(std::size_t limit);

  std::mutex mutex_;
  std::list<Entry> entries_;  // Most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
  std::size_t bytes_ = 0;
};

/// The process's cache of plans. A forked child starts with an empty one.
Cache& plan_cache();

}  // namespace ranvier::runtime
