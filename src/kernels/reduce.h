#pragma once

// Leaves that combine many elements into running states: reductions and cumulative sums.

#include <cstdint>

#include "core/integer.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Three nested loops over an input. Its columns lie side by side. If they share a state, rows
/// step by 0 or 1 states. If not, columns step by 1 state and rows by none.
struct Slab {
  /// Strides count elements.
  struct Loop {
    Index count = 1;
    Index input = 0;
    Index state = 0;
    Index position = 0;  ///< An element's index in a search, or its place in a scan's output.
  };

  Loop columns;
  Loop rows;
  Loop planes;
};

/// The leaves update whole vectors of states, so an array of them needs this many more.
inline constexpr Index state_padding = 64;

/// A float32 sum of this many terms is within 4e-6 of their magnitudes.
inline constexpr Index longest_chain = 64;

/// `short_sum` is for at most `longest_chain` terms in all, and keeps its states in float32.
enum class Fold : std::uint8_t { sum, short_sum, squares, nonzeros, product, least, greatest };

/// One fold on one type. States have the input's type, but float32 is summed and multiplied into
/// float64. NaN propagates, and integers wrap around.
struct Folder {
  Index state_bytes;
  /// Gives `count` states the value of an empty input.
  void (*start)(void* states, Index count);
  void (*fold)(const Slab& slab, const void* input, void* states);
  /// Folds each of `others` into its own state. It needs no padding.
  void (*merge)(void* states, const void* others, Index count);
};

/// Float32 has every fold, int64 `sum` and the last three, and bool the last two.
Folder folder(Isa isa, Fold fold, DataType type);

/// Lowers each of `positions` to that of any element which equals its state or is NaN. `first` is
/// the position of the slab's own first element.
using SearchKernel = void (*)(const Slab& slab, const void* input, const void* states,
                              Index* positions, Index first);

/// For float32 or int64.
SearchKernel search_kernel(Isa isa, DataType type);

/// Turns `count` float64 states into float32 in place: (factor x) to the power 1 / `root`.
using RootKernel = void (*)(void* states, Index count, double factor, double root);

RootKernel root_kernel(Isa isa);

/// Adds each element to its state, a float64 or an int64, and writes that sum. The output's columns
/// lie side by side, and it may be the input.
using ScanKernel = void (*)(const Slab& slab, const void* input, void* states, void* output);

/// For float32 or int64.
ScanKernel scan_kernel(Isa isa, DataType type);

}  // namespace ranvier::kernels
