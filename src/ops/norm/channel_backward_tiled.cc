// The gradients of batch, instance and group norm: each channel's terms, for the passes over lines.

#include <algorithm>
#include <functional>

#include "loops/copy.h"
#include "ops/norm/channel_backward.h"
#include "ops/norm/line_gradient.h"
#include "ops/norm/parameters.h"

namespace ranvier::ops::norm {
namespace {

using Term = kernels::GradientTerms::Term;

LineGradient::Work channel_work(const ChannelBackward& backward) {
  const BatchNormBackwardOptions& options = backward.options;
  return {.rule = options.training ? kernels::LineRule::norm : kernels::LineRule::fixed_norm,
          .measures = !backward.has_statistics,
          .sums = options.training || options.parameter_gradients || options.residual_gradient,
          .keeps_sums = options.parameter_gradients,
          .bounds = kernels::GateBounds::of(options.function),
          .gate_input = backward.has_output ? int{ChannelBackward::output} : Norm::none,
          .gated_output = backward.grad_residual};
}

/// Even with running statistics, a channel's sums run through the whole batch.
Norm summed_lines(Norm norm) {
  norm.computes_statistics = true;
  return norm;
}

class TiledChannels final : public Computation {
 public:
  TiledChannels(const Problem& problem, const runtime::Cpu& cpu)
      : problem_(problem),
        isa_(cpu.isa),
        backward_(problem),
        kernels_(kernels::normalize_kernels(isa_)),
        lines_(problem, summed_lines(backward_.norm), channel_work(backward_), cpu, shared_),
        weight_(parameter(ChannelBackward::weight)),
        bias_(parameter(ChannelBackward::bias)),
        room_(shared_.reserve<float>(2 * all_lines())) {
    needs_ = lines_.needs();
    needs_.shared_bytes = shared_.bytes();
  }

  void run(const Call& call) const override {
    const kernels::Affine affine{weight_.stage(call, isa_), bias_.stage(call, isa_)};
    if (backward_.has_statistics) stage_statistics(call);
    lines_.run(
        call,
        [&](const Band& band, const LineGradient::State& state) {
          start(call, band, affine.from(band.lines.first), state);
        },
        [&](const Band& band, const LineGradient::State& state) {
          settle(band.lines.count, state);
        });
    if (backward_.options.parameter_gradients) store_parameters(call);
  }

 private:
  Index all_lines() const { return lines_.bands().matrices * lines_.bands().lines; }
  double line_length() const {
    return static_cast<double>(lines_.bands().length * lines_.bands().spanned);
  }

  Parameter parameter(int input) {
    const bool given = input < std::ssize(problem_.inputs) && problem_.inputs[input].present();
    return {problem_, backward_.norm, given ? input : Norm::none, lines_.frame().lines(), shared_};
  }

  void stage_statistics(const Call& call) const {
    for (const int which : {0, 1}) {
      const int input = ChannelBackward::mean + which;
      const TensorDesc& desc = problem_.inputs[input];
      loops::copy(isa_, desc.shape(), {call.input(input), Layout(desc)},
                  {room_.in(call.shared) + which * all_lines(),
                   Layout::dense(DataType::float32, desc.shape(), desc.rank() - 1)});
    }
  }

  /// Until the sums are settled, a standardized value is d unit + offset.
  void start(const Call& call, const Band& band, kernels::Affine affine,
             const LineGradient::State& state) const {
    const Index count = band.lines.count;
    const kernels::GradientTerms terms = state.terms;
    const auto prepare = [&](auto kernel, const auto& statistics) {
      kernel(count, statistics, {}, {terms[Term::centre], terms[Term::unit], terms[Term::offset]});
      kernel(count, statistics, affine,
             {terms[Term::centre], terms[Term::scale], terms[Term::shift]});
    };
    const double eps = backward_.norm.eps;
    if (backward_.has_statistics) {
      const float* const mean =
          room_.in(call.shared) + band.matrix * lines_.bands().lines + band.lines.first;
      prepare(kernels_.from_given, kernels::Statistics<float>{mean, mean + all_lines(), 1, eps});
    } else {
      const auto [mean, squares] = state.moments();
      pool_groups(count, backward_.norm.group_size, lines_.bands().length, state.moments());
      prepare(kernels_.from_computed,
              kernels::Statistics<double>{mean, squares, 1 / line_length(), eps});
    }
    for (Index i = 0; i < count; ++i)
      terms[Term::weight][i] = affine.weight == nullptr ? 0.5F : affine.weight[i] / 2;
  }

  /// Makes the second sum that of the gradient times the standardized value.
  static void standardize_sums(Index count, const LineGradient::State& state) {
    const auto& [terms, sums] = state;
    for (Index i = 0; i < count; ++i)
      sums.second[i] =
          sums.second[i] * terms[Term::unit][i] + sums.first[i] * terms[Term::offset][i];
  }

  void settle(Index count, const LineGradient::State& state) const {
    standardize_sums(count, state);
    const auto& [terms, sums] = state;
    const Index group = backward_.norm.group_size;
    const double share = -1 / (line_length() * static_cast<double>(group));
    for (Index first = 0; first < count; first += group) {
      double shift = 0;
      double slope = 0;
      for (Index i = first; i < first + group; ++i) {
        shift += share * terms[Term::weight][i] * sums.first[i];
        slope += share * terms[Term::weight][i] * sums.second[i];
      }
      for (Index i = first; i < first + group; ++i) {
        terms[Term::slope][i] = static_cast<float>(slope * terms[Term::unit][i]);
        terms[Term::offset][i] = static_cast<float>(shift + slope * terms[Term::offset][i]);
      }
    }
  }

  void store_parameters(const Call& call) const {
    const LineGradient::State state = lines_.kept(call);
    if (!backward_.options.training) standardize_sums(all_lines(), state);
    const Index channels = lines_.bands().lines;
    for (const int output : {ChannelBackward::grad_weight, ChannelBackward::grad_bias}) {
      double* const sums =
          output == ChannelBackward::grad_bias ? state.sums.first : state.sums.second;
      for (Index first = channels; first < all_lines(); first += channels)
        std::transform(sums, sums + channels, sums + first, sums, std::plus());
      store_channels(call, problem_, output, isa_, sums, 1, room_.in(call.shared));
    }
  }

  const Problem& problem_;
  Isa isa_;
  ChannelBackward backward_;
  kernels::NormalizeKernels kernels_;
  runtime::ScratchLayout shared_;
  LineGradient lines_;
  Parameter weight_;
  Parameter bias_;
  runtime::Slot<float> room_;  // For the statistics, and then for the parameters' gradients.
};

}  // namespace

Offer plan_channel_backward(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.outputs[0].element_count() == 0) return refuse("the input is empty");
  return offer<TiledChannels>(problem, cpu);
}

}  // namespace ranvier::ops::norm
