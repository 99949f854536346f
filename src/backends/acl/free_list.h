#pragma once

// ACL's operators cannot run on two threads at once, and are slow to make. So a run borrows those
// of its plan, or makes new ones, and gives them back when it is done.

#include <cstdint>
#include <map>
#include <vector>

#include "backends/acl/function.h"

namespace ranvier::backends::acl {

/// A number that this process has not given out before, and another is unlikely to.
std::uint64_t new_stamp();

/// What a set of functions was made for.
struct Purpose {
  std::uint64_t plan = 0;     ///< The plan's stamp.
  std::uint64_t weights = 0;  ///< The stamp of the packed form, if they hold weights.
  int threads = 1;

  bool operator==(const Purpose&) const = default;
};

/// By the sizes that each was configured for, and the part of the weights that it holds.
using Functions = std::map<std::vector<Index>, Function>;

/// The most that idle functions hold. Those that have waited longest go first.
inline constexpr std::size_t free_list_bytes = std::size_t{256} << 20;

/// Empty if there are none to borrow.
Functions borrow(const Purpose& purpose);
void give_back(const Purpose& purpose, Functions functions);
void forget_plan(std::uint64_t plan);

/// What idle functions hold now.
std::size_t idle_bytes();

}  // namespace ranvier::backends::acl
