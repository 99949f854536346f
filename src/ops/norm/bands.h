#pragma once

#include <algorithm>

#include "kernels/moments.h"
#include "ops/norm/matrices.h"

namespace ranvier::ops::norm {

/// Whole groups of lines, in one matrix or, for a batch norm, in all of them.
struct Band {
  Index matrix;
  loops::Range lines;
};

/// How a frame is cut for work that passes over each line more than once.
///
/// A task takes a band of lines, which should stay in cache between the passes. Where bands are
/// few, their lines are cut into a fixed number of parts, for threads to share a pass at a time.
class Bands {
 public:
  /// The bands for one run. A line's bits do not depend on its band, so they follow the threads.
  struct Deal {
    Index lines;
    Index band_lines;
    Index per_matrix;
    Index count;

    Band operator[](Index index) const {
      const Index first = index % per_matrix * band_lines;
      return {index / per_matrix, {first, std::min(band_lines, lines - first)}};
    }
  };

  /// `stages` says whether tiles go through a buffer, and `reorders` whether a copy fills it.
  Bands(const Frame& frame, const Norm& norm, bool reorders, bool stages, const runtime::Cpu& cpu);

  Deal deal(int workers) const;
  bool is_one_tile() const { return slices == 1 && band_lines == tile_lines; }
  loops::Range slices_of(Index part) const { return loops::even_part(slices, parts, part); }
  /// The values that each line has in the slices before this one.
  Index values_before(Index slice) const {
    return slice / slices_per_matrix_ * length + slice % slices_per_matrix_ * tile_length;
  }

  /// Calls `visit(tile, line, seen)` for the tiles of some slices of a band. `line` is the tile's
  /// first within the band, and `seen` counts each line's values in the tiles before.
  template <class Visit>
  void for_each_tile(const Band& band, loops::Range some, const Visit& visit) const {
    Index matrix = band.matrix + some.first / slices_per_matrix_;
    Index first = some.first % slices_per_matrix_ * tile_length;
    for (Index left = some.count, seen = 0; left > 0; --left) {
      const loops::Range along{first, std::min(tile_length, length - first)};
      for (Index line = 0; line < band.lines.count; line += tile_lines) {
        const loops::Range across{band.lines.first + line,
                                  std::min(tile_lines, band.lines.count - line)};
        visit(by_rows_ ? Tile{matrix, across, along} : Tile{matrix, along, across}, line, seen);
      }
      seen += along.count;
      first = along.end() == length ? 0 : along.end();
      if (first == 0) ++matrix;
    }
  }

  /// Extends the moments of the first part of `count` lines with those of the others.
  void merge_parts(const kernels::MomentsKernels& kernels, Index count,
                   FunctionRef<kernels::Moments(Index part)> of_part,
                   kernels::Moments moments) const;

  Index lines;
  Index length;          ///< Of a line, within one matrix.
  Index spanned;         ///< The matrices that a line runs through.
  Index matrices;        ///< Those that have lines of their own.
  Index band_lines = 0;  ///< At most.
  Index tile_lines = 0;
  Index tile_length = 0;  ///< A slice is this much of each line of a band.
  Index slices = 0;
  Index parts = 1;

 private:
  bool by_rows_;
  Index granule_ = 0;  // Bands are cut at multiples of this.
  Index slices_per_matrix_ = 0;
};

/// For a pass that follows another over the same `count` tasks. Each worker goes back over its
/// share, and so starts with what is still in cache.
Index retraced(Index task, Index count, int workers);

/// Gives each line of a group that group's mean, and an equal share of its squares.
void share_out(double mean, double squares, Index group, kernels::Moments lines);

/// Gives each of `lines` lines of `length` values the moments of its group.
void pool_groups(Index lines, Index group, Index length, kernels::Moments moments);

}  // namespace ranvier::ops::norm
