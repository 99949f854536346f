#include "ops/reduce/reduce.h"

#include <cmath>

#include "backends/cuda/builders.h"
#include "backends/cuda/fold.h"

namespace ranvier::backends::cuda {
namespace {

FoldKind kind_of_norm(double order) {
  if (order == 0) return FoldKind::count_nonzero;
  if (order == 1) return FoldKind::norm_1;
  if (order == 2) return FoldKind::norm_2;
  if (std::isinf(order)) return order > 0 ? FoldKind::greatest_size : FoldKind::least_size;
  return FoldKind::norm_p;
}

FoldKind kind_of_reduction(Operator op, double order) {
  switch (op) {
    case Operator::mean: return FoldKind::mean;
    case Operator::prod: return FoldKind::product;
    case Operator::amin:
    case Operator::argmin: return FoldKind::minimum;
    case Operator::amax:
    case Operator::argmax: return FoldKind::maximum;
    case Operator::vector_norm: return kind_of_norm(order);
    case Operator::any: return FoldKind::any;
    case Operator::all: return FoldKind::all;
    default: return FoldKind::sum;
  }
}

}  // namespace

Refusal build_reduction(Pipeline& pipeline) {
  const ops::Reduction reduction(pipeline.problem());
  if (pipeline.output(reduction.values_output).type() == DataType::int64)
    return "no result but an index may be an integer";
  const double order = reduction.options.ord;
  Fold fold{kind_of_reduction(pipeline.problem().op, order), pipeline.input(0), reduction.reduces,
            order};
  const auto spread = [&](const Operand& output) {
    if (!output.present()) return output;
    return output.seen_as(fold.kept_shape(), reduction.spread(output.desc).strides);
  };
  fold.values = spread(pipeline.output(reduction.values_output));
  fold.indices = spread(pipeline.output(reduction.indices_output));
  fold.add_to(pipeline);
  return {};
}

}  // namespace ranvier::backends::cuda
