#include "ranvier/recurrent.h"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <utility>
#include <vector>

#include "core/huge_page.h"
#include "dispatch/arguments.h"
#include "dispatch/cached.h"
#include "loops/copy.h"
#include "ops/recurrent/geometry.h"
#include "ops/recurrent/matrix.h"
#include "runtime/scratch.h"

namespace ranvier {
namespace {

using ops::recurrent::Network;
using ops::recurrent::Param;

/// The inputs of a problem in one list, which is on the stack unless the network is very deep.
class Inputs {  // NOLINT(*-member-init): clearing the room would outlast a small step.
 public:
  Inputs(const ConstView& input, const ConstView& hx,  // NOLINT(*-member-init)
         const ConstView& cx, List<ConstView> params) {
    views_.reserve(ops::recurrent::first_param + params.size());
    for (const ConstView* view : {&input, &hx, &cx}) views_.push_back(*view);
    views_.insert(views_.end(), params.begin(), params.end());
  }

  List<ConstView> views() const { return views_; }

 private:
  alignas(ConstView) std::array<std::byte, 64 * sizeof(ConstView)> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};
  std::pmr::vector<ConstView> views_{&memory_};
};

RecurrentResult apply(Operator op, const Options& options, const Inputs& inputs,
                      const Resources& resources = {}) {
  std::vector<Tensor> made = dispatch::cached_program(op, options, inputs.views(), {}, false)
                                 ->apply(inputs.views(), resources);
  return {std::move(made[0]), std::move(made[1]), made.size() > 2 ? std::move(made[2]) : Tensor()};
}

std::vector<Tensor> run_backward(Operator op, const RecurrentOptions& options,
                                 std::vector<ConstView> inputs, List<ConstView> params) {
  inputs.insert(inputs.end(), params.begin(), params.end());
  return run(op, options, inputs);
}

/// Checks the parameters, and gives the layout in which a layer keeps each.
std::vector<TensorDesc> kept_layouts(Operator op, const RecurrentOptions& options,
                                     List<ConstView> params) {
  std::vector<TensorDesc> descs;
  for (const ConstView& param : params) descs.push_back(param.desc);
  const Network network(op, options, descs);
  for (const ConstView& param : params)
    dispatch::check_input(dispatch::family_of(op), ops::recurrent::first_param, param, param.desc,
                          Device());
  for (TensorDesc& desc : descs) desc = {desc.type(), desc.shape()};
  for (Index cell = 0; cell < network.cells(); ++cell) {
    for (const Param param : {Param::weight_ih, Param::weight_hh, Param::weight_hr}) {
      if (!network.has(param)) continue;
      descs[network.position(cell, param)] =
          ops::recurrent::preferred_matrix(isa(), network.matrix_shape(cell, param));
    }
  }
  return descs;
}

/// `to` has the shape of `from`, or the same with its gates in a dimension of their own.
void copy_param(const ConstView& from, const View& to) {
  const Layout source(from.desc);
  if (from.desc.rank() == to.desc.rank()) {
    loops::copy(isa(), from.desc.shape(), {from.data, source}, {to.data, Layout(to.desc)});
    return;
  }
  const Index units = to.desc.size(1);
  for (Index gate = 0; gate < to.desc.size(0); ++gate) {
    loops::copy(isa(), {1, units, to.desc.size(2)},
                {from.data, source.select({-1, 0, 1}), {0, gate * units, 0}},
                {to.data, Layout(to.desc), {gate, 0, 0}});
  }
}

}  // namespace

RecurrentResult rnn(const ConstView& input, const ConstView& hx, List<ConstView> params,
                    const RecurrentOptions& options) {
  return apply(Operator::rnn, options, {input, hx, {}, params});
}

RecurrentResult gru(const ConstView& input, const ConstView& hx, List<ConstView> params,
                    const RecurrentOptions& options) {
  return apply(Operator::gru, options, {input, hx, {}, params});
}

RecurrentResult lstm(const ConstView& input, const ConstView& hx, const ConstView& cx,
                     List<ConstView> params, const RecurrentOptions& options) {
  return apply(Operator::lstm, options, {input, hx, cx, params});
}

std::vector<Tensor> rnn_backward(const ConstView& grad_output, const ConstView& grad_h_n,
                                 const ConstView& input, const ConstView& hx,
                                 List<ConstView> params, const RecurrentOptions& options) {
  return run_backward(Operator::rnn_backward, options, {grad_output, grad_h_n, {}, input, hx, {}},
                      params);
}

std::vector<Tensor> gru_backward(const ConstView& grad_output, const ConstView& grad_h_n,
                                 const ConstView& input, const ConstView& hx,
                                 List<ConstView> params, const RecurrentOptions& options) {
  return run_backward(Operator::gru_backward, options, {grad_output, grad_h_n, {}, input, hx, {}},
                      params);
}

std::vector<Tensor> lstm_backward(const ConstView& grad_output, const ConstView& grad_h_n,
                                  const ConstView& grad_c_n, const ConstView& input,
                                  const ConstView& hx, const ConstView& cx, List<ConstView> params,
                                  const RecurrentOptions& options) {
  return run_backward(Operator::lstm_backward, options,
                      {grad_output, grad_h_n, grad_c_n, input, hx, cx}, params);
}

struct RecurrentLayer::State {
  Operator op;
  Options options;
  Buffer memory;
  std::vector<ConstView> params;
};

RecurrentLayer::RecurrentLayer(Operator op, List<ConstView> params,
                               const RecurrentOptions& options) {
  const std::vector<TensorDesc> descs =
      dispatch::naming(op, [&] { return kept_layouts(op, options, params); });
  runtime::ScratchLayout layout;
  std::vector<runtime::Slot<std::byte>> slots;
  slots.reserve(descs.size());
  for (const TensorDesc& desc : descs)
    slots.push_back(layout.reserve<std::byte>(desc.byte_count()));
  // Weights that fill much of L2 get huge pages. Small ones would overfill some of its sets.
  constexpr Index huge = huge_page_bytes;
  const Index bytes = layout.bytes() < huge / 4 ? layout.bytes() : round_up(layout.bytes(), huge);

  State state{op, options, Buffer(static_cast<std::size_t>(bytes)), {}};
  std::fill_n(state.memory.data(), layout.bytes(), std::byte{0});  // The blocks' padding is read.
  for (std::size_t i = 0; i < descs.size(); ++i) {
    const View kept(slots[i].in(state.memory.data()), descs[i]);
    copy_param(params[i], kept);
    state.params.emplace_back(kept);
  }
  state_ = std::make_shared<const State>(std::move(state));
}

RecurrentResult RecurrentLayer::operator()(const ConstView& input, const ConstView& hx,
                                           const ConstView& cx, const Resources& resources) const {
  return apply(state_->op, state_->options, {input, hx, cx, state_->params}, resources);
}

void RecurrentLayer::run(const ConstView& input, const ConstView& hx, const ConstView& cx,
                         List<View> outputs, const Resources& resources) const {
  ranvier::run(state_->op, state_->options, Inputs(input, hx, cx, state_->params).views(), outputs,
               resources);
}

std::span<const ConstView> RecurrentLayer::params() const { return state_->params; }

std::size_t RecurrentLayer::bytes() const { return state_->memory.size(); }

}  // namespace ranvier
