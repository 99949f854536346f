#pragma once

// What embedding, the gathers and the scatters have in common.

#include "kernels/indexed.h"
#include "ops/operator.h"

namespace ranvier::ops {

/// At each position of `shape` there is an index and a value. The index picks the element of the
/// table, along `dim`, that the value is read from or written to.
struct Lookup {
  kernels::Access access;
  int table_input;  ///< For a scatter, what the table starts as.
  int index_input;
  int dim;
  Index table_size;  ///< Along `dim`.
  Dims shape;
  /// For each dimension of `shape`, the dimension of that tensor which follows it, or -1.
  Dims table_dims;
  Dims index_dims;
  Dims value_dims;

  bool reads() const { return access == kernels::Access::read; }
  const TensorDesc& table(const Problem& problem) const {
    return reads() ? problem.inputs[table_input] : problem.outputs[0];
  }
  const TensorDesc& values(const Problem& problem) const {
    return reads() ? problem.outputs[0] : problem.inputs[src_input];
  }

  static constexpr int src_input = 2;
};

/// Checks the arguments.
Lookup lookup_of(const Problem& problem);

/// The lowest index that the options allow.
Index lowest_index(const Problem& problem, const Lookup& lookup);

/// What errors call the indices.
std::string_view index_name(const Problem& problem);

/// For tensors that are not blocked, and sums that are not of 16-bit floats.
Offer plan_lookup(const Problem& problem, const runtime::Cpu& cpu);

}  // namespace ranvier::ops
