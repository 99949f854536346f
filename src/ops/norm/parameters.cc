#include "ops/norm/parameters.h"

#include "loops/copy.h"

namespace ranvier::ops::norm {

Parameter::Parameter(const Problem& problem, const Norm& norm, int input, const Axis& axis,
                     runtime::ScratchLayout& shared)
    : input_(input), problem_(problem) {
  if (input == Norm::none) return;
  const TensorDesc& desc = problem.inputs[input];
  Axis own = axis;
  for (Index& dim : own.dims) dim -= norm.over == Norm::Over::last_dims ? norm.first_normalized : 1;
  Layout layout(desc);
  if (desc.type() == DataType::float32 && !desc.blocked() && own.stride(layout, 1) == 1) return;
  own.lay_out(layout, 1);
  staged_strides_ = layout.strides;
  room_ = shared.reserve<float>(desc.element_count());
}

const float* Parameter::stage(const Call& call, Isa isa) const {
  if (input_ == Norm::none) return nullptr;
  if (staged_strides_.empty()) return call.input<float>(input_);
  const TensorDesc& desc = problem_.inputs[input_];
  loops::copy(isa, desc.shape(), {call.input(input_), Layout(desc)},
              {room_.in(call.shared), Layout(DataType::float32, staged_strides_)});
  return room_.in(call.shared);
}

void update_running(const Call& call, const Problem& problem, const Norm& norm, Isa isa,
                    const float* mean, const float* variance, kernels::Moments moments,
                    Index images, Index length, float* room) {
  const Index channels = problem.inputs[0].size(1);
  const auto move = [&](const float* old, double* lines, double factor, float* to) {
    for (Index image = 1; image < images; ++image) {
      for (Index c = 0; c < channels; ++c) lines[c] += lines[image * channels + c];
    }
    const double kept = 1 - norm.momentum;
    for (Index c = 0; c < channels; ++c)
      to[c] = static_cast<float>(kept * old[c] + factor * lines[c]);
  };
  const double share = norm.momentum / static_cast<double>(images);
  move(mean, moments.mean, share, room);
  move(variance, moments.squares, share / static_cast<double>(length - 1), room + channels);
  for (const int which : {0, 1}) {
    const int output = norm.new_mean + which;
    loops::copy(isa, {channels}, {room + which * channels, Layout(DataType::float32, {1})},
                {call.output(output), Layout(problem.outputs[output])});
  }
}

void store_channels(const Call& call, const Problem& problem, int output, Isa isa,
                    const double* values, double factor, float* room) {
  const TensorDesc& desc = problem.outputs[output];
  for (Index c = 0; c < desc.element_count(); ++c) room[c] = static_cast<float>(factor * values[c]);
  loops::copy(isa, desc.shape(), {room, Layout(DataType::float32, Dims::filled(desc.rank(), 1))},
              {call.output(output), Layout(desc)});
}

}  // namespace ranvier::ops::norm
