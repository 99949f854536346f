#pragma once

#include "kernels/attention.h"
#include "kernels/copy.h"
#include "kernels/tile.h"
#include "loops/grid.h"
#include "loops/product.h"
#include "ops/attention/attention.h"
#include "runtime/scratch.h"

namespace ranvier::ops::attention {

/// A tensor as a batch of matrices.
struct Matrices {
  Layout layout;  ///< With the geometry's rank.
  Layout matrix;  ///< Its last two dimensions.

  Matrices(const TensorDesc& desc, int rank)
      : layout(Layout::broadcast(desc, rank)), matrix(layout.select({rank - 2, rank - 1})) {}

  /// Whether the kernels can use its rows as they lie.
  bool has_rows(DataType type = DataType::float32) const {
    return matrix.type == type && !matrix.blocked() && matrix.strides[1] == 1;
  }
  Index row_stride() const { return matrix.strides[0]; }

  /// Where a matrix starts. `head` stands for the last index of `batch`.
  Index offset_bytes(const Dims& batch, Index head) const {
    const int heads = batch.size() - 1;
    Index offset = layout.offset(heads, head);
    for (int dim = 0; dim < heads; ++dim) offset += layout.offset(dim, batch[dim]);
    return offset * size_of(layout.type);
  }
};

/// How a problem is cut up, and where a task keeps its pieces.
///
/// A task takes a block of queries from a group of heads that share their keys and values. Its rows
/// go through the heads first, so that neighbouring rows see the same keys. It packs a block of
/// keys and values, and takes its rows through them a strip at a time.
struct Blocking {
  /// The keys whose values are added in float32. Longer ranges are joined in float64.
  static constexpr Index span_keys = 32 * loops::max_chain_steps;

  Blocking(const Problem& problem, const runtime::Cpu& cpu);

  Geometry geometry;
  Matrices query;
  Matrices key;
  Matrices value;
  Matrices mask;
  Matrices output;

  Isa isa;
  kernels::Tile tile;
  kernels::DirectScoresKernel direct_scores;
  kernels::Attention kernel;

  Index group = 1;  ///< Of heads.
  Index block_queries = 0;
  Index strip_queries = 0;
  Index block_keys = 0;
  Index panel_values = 0;  ///< The columns in a panel of values.
  Index score_stride = 0;
  Index value_stride = 0;
  bool packs_keys = true;

  runtime::Slot<float> queries, keys, values, scores, maxima, sums, results, staged_mask;
  runtime::Slot<Index> query_rows, score_rows, weight_rows, result_rows, mask_rows, key_ends;
  runtime::Slot<double> totals;
  Index worker_bytes = 0;

  bool has_mask() const { return mask.layout.type != DataType::none; }
  /// A row of totals is its maximum, its sum of weights, and its weighted values.
  Index total_stride() const { return 2 + geometry.value_size; }
};

class Task {
 public:
  /// `unit` counts the groups of heads through the batch.
  Task(const Blocking& blocking, const Call& call, runtime::Worker& worker, Index unit,
       loops::Range queries);

  /// Computes and writes its part of the output.
  void run() const;
  /// The same in two steps: gives the totals over some of the keys,
  void gather(loops::Range keys, double* totals) const;
  /// and joins `count` sets of those, which follow each other, into the output.
  void finish(double* totals, Index count) const;

 private:
  /// A block of keys, which is packed once a strip needs it.
  struct KeyBlock {
    loops::Range keys;
    bool packed = false;
  };

  template <class T>
  T* in_scratch(runtime::Slot<T> slot) const {
    return slot.in(scratch_);
  }
  /// The offset in bytes of a tensor's matrix for one head.
  Index offset_of(const Matrices& tensor, Index head) const;

  void load_queries() const;
  void attend(loops::Range keys) const;
  void sweep(loops::Range keys, bool skips_hidden) const;
  void run_strip(loops::Range rows, KeyBlock& block, bool skips_hidden) const;
  kernels::MaskRows mask_of(loops::Range rows, loops::Range keys) const;
  void pack(loops::Range keys) const;
  void score(loops::Range rows, loops::Range keys, Index block_start) const;
  void add_values(loops::Range rows, const float* weights, Index block_start,
                  std::span<const loops::Range> runs) const;
  void store_results() const;

  const Blocking& blocking_;
  const Call& call_;
  std::byte* scratch_;
  Dims batch_;  ///< The index of the group's first head.
  loops::Range queries_;
  Index rows_;
  const std::byte* key_;
  const std::byte* value_;
  bool packs_values_;
};

}  // namespace ranvier::ops::attention
