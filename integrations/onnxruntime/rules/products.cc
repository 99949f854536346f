// Matrix products.

#include <algorithm>

#include "rules.h"
#include "rules/fused_activation.h"

namespace ranvier::onnx {
namespace {

Emit matmul(Source& source) {
  source.has_weights_for(Operator::matmul, MatmulOptions{});
  return [](Emitter& e) {
    return e.multiply(Operator::matmul, MatmulOptions{}, e.input(0), e.input(1));
  };
}

Emit gemm(Source& source) {
  const MatmulOptions options{.transpose_a = source.flag("transA"),
                              .transpose_b = source.flag("transB")};
  source.has_weights_for(Operator::matmul, options);
  Floats parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta"}) {
    if (const auto value = source.attribute<float>(name)) parameters.push_back(*value);
  }
  return [=, alpha = source.real("alpha", 1), beta = source.real("beta", 1),
          activation = fused_activation(source, parameters)](Emitter& e) {
    if (e.rank(e.input(0)) != 2 || e.rank(e.input(1)) != 2)
      fail("A has the shape ", e.shape(e.input(0)), " and B ", e.shape(e.input(1)),
           ", but both must be matrices");
    Value y = e.scaled(e.multiply(Operator::matmul, options, e.input(0), e.input(1)), alpha);
    if (is_given(e.input(2)) && beta != 0) {
      const Dims shape = e.shape(y);
      y = e.reshape(e.add(y, e.scaled(e.input(2), beta)), shape);
    }
    return e.activate(activation, y);
  };
}

/// How one operand of a FusedMatMul is stored.
struct Transposition {
  bool matrices;
  bool batch;  ///< The rows come before the batch.

  Value undo(Emitter& e, Value x) const {
    Dims order = all_axes(e.rank(x));
    if (order.size() < 2) return x;
    if (batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (matrices) std::swap(order.end()[-2], order.back());
    return e.permute(x, order);
  }
};

Emit fused_matmul(Source& source) {
  const Transposition a{source.flag("transA"), source.flag("transBatchA")};
  const Transposition b{source.flag("transB"), source.flag("transBatchB")};
  if (!b.matrices) source.has_weights_for(Operator::matmul, MatmulOptions{});
  return [=, alpha = source.real("alpha", 1)](Emitter& e) {
    return e.scaled(
        e.multiply(Operator::matmul, MatmulOptions{}, a.undo(e, e.input(0)), b.undo(e, e.input(1))),
        alpha);
  };
}

using enum Work;

constexpr Rule rules[] = {
    {"Gemm", multiplies, gemm},
    {"MatMul", multiplies, matmul},
    {"com.microsoft.FusedGemm", multiplies, gemm},
    {"com.microsoft.FusedMatMul", multiplies, fused_matmul},
};

}  // namespace

Rules product_rules() { return rules; }

}  // namespace ranvier::onnx
