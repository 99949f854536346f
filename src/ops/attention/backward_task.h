#pragma once

#include <array>
#include <optional>

#include "loops/strided.h"
#include "ops/attention/task.h"

namespace ranvier::ops::attention {

/// A float32 array that takes any number of terms. After a few, it is carried into float64.
class LongSum {
 public:
  static constexpr Index float_terms = loops::max_float_chains;

  /// Starts at zero. `totals` is only used past `float_terms`.
  LongSum(std::span<float> sums, double* totals);

  /// The caller adds one term to what this returns.
  float* next();
  const float* result();

 private:
  std::span<float> sums_;
  double* totals_;
  Index terms_ = 0;
};

/// One output. Where several tasks have a share in one of its matrices, each leaves that in shared
/// memory, to be added up in a fixed order.
struct Gradient {
  Matrices tensor;
  Dims matrix_shape;
  Dims batch;   ///< Its own.
  Dims shares;  ///< The batch of shares. Each size is a multiple of its own.
  std::optional<runtime::Slot<float>> pending;

  /// `shared` gets room for the shares, if they are more than the matrices.
  Gradient(const TensorDesc& desc, const Dims& all_shares, runtime::ScratchLayout& shared);

  /// `position` counts through its own batch.
  std::byte* matrix_in(std::byte* output, Index position) const;
  /// Copies in some rows of one share.
  void store(Isa isa, std::byte* output, std::byte* shared, Index share, loops::Range rows,
             const loops::Source& source) const;
};

/// How the gradients' work is cut up, and where a task keeps its pieces.
///
/// A unit is a group of heads that share their keys and values. A task packs those, and takes some
/// of the unit's strips of queries past all of them. A strip so has whole rows of weights, and
/// needs no pass to find their sums: there are five products in all.
struct BackwardBlocking {
  BackwardBlocking(const Problem& problem, const Problem& forward, const runtime::Cpu& cpu);

  Index head_strips() const { return ceil_div(geometry.queries, strip_queries); }
  Index units() const { return product(geometry.batch) / group; }
  bool has_mask() const { return mask.layout.type != DataType::none; }
  /// Of an array that has `size` values for each key, in panels.
  Index panel_floats(Index size) const {
    return checked_product(round_up(geometry.keys, tile.max_columns()), size);
  }

  Geometry geometry;
  Matrices grad_output;
  Matrices query;
  Matrices key;
  Matrices value;
  Matrices mask;

  Isa isa;
  kernels::Tile tile;
  kernels::Tile strided_tile;
  kernels::Attention kernel;

  Index group;
  Index strip_queries;
  Index parts;  ///< The tasks of a unit.
  Index key_stride;
  Index value_stride;
  Index score_stride;
  bool keys_fit_cache;  ///< Beside those of another task.

  runtime::ScratchLayout shared;
  std::array<Gradient, 3> gradients;

  runtime::Slot<float> key_rows, key_panels, value_panels, key_sums, value_sums;
  runtime::Slot<double> key_totals, value_totals;
  runtime::Slot<float> queries, grad_outputs, grad_queries;
  runtime::Slot<float> scores, grad_scores, staged_mask, weight_sums;
  runtime::Slot<Index> a_rows, c_rows, mask_rows;
  Index worker_bytes = 0;
};

void run_backward_task(const BackwardBlocking& blocking, const Call& call, std::byte* scratch,
                       Index task);

}  // namespace ranvier::ops::attention
