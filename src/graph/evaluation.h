#pragma once

// Computes single nodes ahead of any run.

#include "core/function_ref.h"
#include "graph/model.h"
#include "ranvier/thread_pool.h"

namespace ranvier::graph {

Tensor copy_as(const ConstView& values, const TensorDesc& layout, ThreadPool* pool);

/// The value of a call or of its extra output, from the values of the call's inputs.
Tensor compute(const Model& model, Id id, FunctionRef<Held(Id)> value_of);

/// What a view node shows of `source`, or if strides cannot express that, of its row-major copy.
Held view_held(const Node& node, Held source, FunctionRef<Held()> row_major_copy);

/// The value of a known node, while the model is being built.
Held evaluate(Model& model, Id id);

}  // namespace ranvier::graph
