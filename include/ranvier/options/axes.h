#pragma once

#include <cstdint>

#include "ranvier/options/per_axis.h"

namespace ranvier {

/// For the operators that work along one dimension. A negative one counts from the end.
struct DimOptions {
  std::int64_t dim = 0;

  static void fields(auto& self, auto&& visit) {
    auto& [dim] = self;
    visit("dim", dim);
  }
};

struct SoftmaxOptions {
  std::int64_t dim = -1;

  static void fields(auto& self, auto&& visit) {
    auto& [dim] = self;
    visit("dim", dim);
  }
};

struct ReduceOptions {
  PerAxis dim{};  ///< All of them, if left out.
  bool keepdim = false;
  double ord = 2;               ///< vector_norm only.
  bool return_indices = false;  ///< amin and amax only. Adds an int64 output.

  static void fields(auto& self, auto&& visit) {
    auto& [dim, keepdim, ord, return_indices] = self;
    visit("dim", dim);
    visit("keepdim", keepdim);
    visit("ord", ord);
    visit("return_indices", return_indices);
  }
};

}  // namespace ranvier
