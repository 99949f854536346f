#pragma once

// Recurrent networks, as calls and as layers. `params` is PyTorch's flat list: see
// `RecurrentOptions`. A state that is left out starts as zeros.

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "ranvier/export.h"
#include "ranvier/list.h"
#include "ranvier/plan.h"

namespace ranvier {

struct RecurrentResult {
  Tensor output;
  Tensor h_n;
  Tensor c_n;  ///< Only an LSTM has one.
};

RANVIER_API RecurrentResult rnn(const ConstView& input, const ConstView& hx, List<ConstView> params,
                                const RecurrentOptions& options = {});
RANVIER_API RecurrentResult gru(const ConstView& input, const ConstView& hx, List<ConstView> params,
                                const RecurrentOptions& options = {});
RANVIER_API RecurrentResult lstm(const ConstView& input, const ConstView& hx, const ConstView& cx,
                                 List<ConstView> params, const RecurrentOptions& options = {});

/// The gradients of `input`, of `hx`, for an LSTM of `cx`, and then of each parameter. A gradient
/// that is left out is zeros.
RANVIER_API std::vector<Tensor> rnn_backward(const ConstView& grad_output,
                                             const ConstView& grad_h_n, const ConstView& input,
                                             const ConstView& hx, List<ConstView> params,
                                             const RecurrentOptions& options = {});
RANVIER_API std::vector<Tensor> gru_backward(const ConstView& grad_output,
                                             const ConstView& grad_h_n, const ConstView& input,
                                             const ConstView& hx, List<ConstView> params,
                                             const RecurrentOptions& options = {});
RANVIER_API std::vector<Tensor> lstm_backward(const ConstView& grad_output,
                                              const ConstView& grad_h_n, const ConstView& grad_c_n,
                                              const ConstView& input, const ConstView& hx,
                                              const ConstView& cx, List<ConstView> params,
                                              const RecurrentOptions& options = {});

/// A network with its own packed copy of the parameters. It takes any batch and any number of
/// steps, from any number of threads at once. Copies of a layer share that memory.
class RANVIER_API RecurrentLayer {
 public:
  RecurrentLayer(Operator op, List<ConstView> params, const RecurrentOptions& options = {});

  RecurrentResult operator()(const ConstView& input, const ConstView& hx = {},
                             const ConstView& cx = {}, const Resources& resources = {}) const;
  /// The same into `outputs`: output, h_n, and c_n for an LSTM. A state may be updated in place.
  void run(const ConstView& input, const ConstView& hx, const ConstView& cx, List<View> outputs,
           const Resources& resources = {}) const;

  /// Its copy of the parameters, which a `Plan` or a call can read while the layer lives.
  std::span<const ConstView> params() const;
  /// The memory that it holds.
  std::size_t bytes() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

template <Operator Op>
class TypedRecurrentLayer : public RecurrentLayer {
 public:
  explicit TypedRecurrentLayer(List<ConstView> params, const RecurrentOptions& options = {})
      : RecurrentLayer(Op, params, options) {}
};

using Rnn = TypedRecurrentLayer<Operator::rnn>;
using Gru = TypedRecurrentLayer<Operator::gru>;
using Lstm = TypedRecurrentLayer<Operator::lstm>;

}  // namespace ranvier
