#include "ops/conv/patch.h"

#include <algorithm>
#include <utility>

#include "kernels/quads.h"
#include "loops/copy.h"
#include "ops/checks.h"

namespace ranvier::ops::conv {
namespace {

/// The kernel that completes each pixel's last step, if there is one for so few channels.
kernels::PadPixels padding_kernel(const Layout& input, Isa isa, const Patch::Format& format,
                                  Index channels) {
  if (input.blocked()) return nullptr;
  if (is_8_bit(format.type) && format.step == 4)
    return kernels::pad_quads_kernel(isa, channels, input.type != format.type);
  return format.step == 2 && input.type == format.type ? kernels::pad_pixels_kernel(isa, channels)
                                                       : nullptr;
}

}  // namespace

Patch::Patch(const Geometry& geometry, Isa isa, const Format& format, const Dims& largest,
             Index channels, bool padded)
    : isa_(isa),
      flips_(is_8_bit(format.type) && geometry.input.type != format.type),
      pad_pixels_(padding_kernel(geometry.input, isa, format, channels)),
      has_zeros_(padded || (channels % format.step != 0 && pad_pixels_ == nullptr)),
      staged_(padded || !format.fits(geometry)),
      extent_(largest),
      layout_(geometry.input) {
  if (staged_) {
    extent_[channel_dim] = round_up(channels, format.step);
    for (int axis = 0; axis < 3; ++axis) {
      const loops::Window& window = geometry.windows[axis];
      Index& extent = extent_[first_axis_dim + axis];
      sampled_[axis] = window.kernel == 1 && !geometry.input.blocked(first_axis_dim + axis);
      if (sampled_[axis]) continue;
      const Index reach = (extent - 1) * window.stride + 1;
      if (window.dilation > reach) run_[axis] = reach;
      extent = reach + (window.kernel - 1) * std::min(window.dilation, reach);
    }
    Index size = 1;
    for (const Index each : extent_) size = checked_product(size, each);
    layout_ = Layout::dense(format.type, extent_, channel_dim);
    cycles_ = loops::copy_cycles(isa, static_cast<double>(size), geometry.input, channel_dim);
    // Each pixel is then copied by itself.
    if (extent_[channel_dim] != channels && pad_pixels_ == nullptr)
      cycles_ += 5 * static_cast<double>(size) / static_cast<double>(extent_[channel_dim]);
  }
  output_steps_ = layout_.strides;
  for (int axis = 0; axis < 3; ++axis) {
    const loops::Window& window = geometry.windows[axis];
    const Index stride = layout_.strides[first_axis_dim + axis];
    // A copy holds no step that its box does not take, and such a step may be of any size.
    const bool steps = !staged_ || (!sampled_[axis] && largest[first_axis_dim + axis] > 1);
    output_steps_[first_axis_dim + axis] = stride * (steps ? window.stride : 1);
    tap_steps_[axis] = stride * (run_[axis] > 0 ? run_[axis] : window.dilation);
    if (!staged_) padding_offset_ -= stride * window.before;
  }
}

Patch::Corner Patch::corner(const std::byte* input, const loops::Box& outputs, Index first_channel,
                            const std::byte* buffer) const {
  if (staged_) return {buffer, 0};
  Index offset = padding_offset_;
  for (int dim = 0; dim < output_steps_.size(); ++dim) {
    if (dim != channel_dim) offset += outputs.origin[dim] * output_steps_[dim];
  }
  return {input + first_channel * element_bytes(), offset};
}

void Patch::copy_pixels(Dims extent, const loops::Source& from,
                        const loops::Destination& to) const {
  if (pad_pixels_ == nullptr) {
    loops::copy(isa_, extent, from, to);
    return;
  }
  extent[channel_dim] = 1;
  loops::for_each_plane(extent, from, to, [&](const kernels::Plane& pixels) {
    pad_pixels_(pixels, from.layout->strides[channel_dim]);
  });
}

void Patch::stage(const Geometry& geometry, const std::byte* input, const loops::Box& outputs,
                  loops::Range channels, std::byte* buffer) const {
  const std::byte zero = flips_ ? kernels::sign_bit : std::byte{0};
  if (has_zeros_) std::fill_n(buffer, buffer_bytes(), zero);
  Dims runs;
  for (int axis = 0; axis < 3; ++axis)
    runs.push_back(run_[axis] > 0 ? geometry.windows[axis].kernel : 1);
  for_each_index(runs, [&](const Dims& run) {
    Layout source = geometry.input;
    Index source_offset = 0;
    Dims from = outputs.origin;
    Dims to = Dims::filled(from.size(), 0);
    Dims extent = outputs.extent;
    from[channel_dim] = channels.first;
    extent[channel_dim] = channels.count;
    for (int axis = 0; axis < 3; ++axis) {
      const loops::Window& window = geometry.windows[axis];
      const int dim = first_axis_dim + axis;
      // The inputs start + i * step, for i in [0, count), less those in the padding.
      const Index start = window.start(outputs.origin[dim]) + run[axis] * window.dilation;
      const Index step = sampled_[axis] ? window.stride : 1;
      const Index count =
          sampled_[axis] ? extent[dim]
                         : (extent[dim] - 1) * window.stride + (run_[axis] > 0 ? 1 : window.span());
      const Index first = start < 0 ? ceil_div(-start, step) : 0;
      const Index end =
          std::min(count, start < window.input ? ceil_div(window.input - start, step) : 0);
      if (first >= end) return;
      extent[dim] = end - first;
      to[dim] = run[axis] * run_[axis] + first;
      from[dim] = start + first * step;
      if (step > 1) {
        source_offset += std::exchange(from[dim], 0) * source.strides[dim];
        source.strides[dim] *= step;
      }
    }
    copy_pixels(extent, {input + source_offset * size_of(source.type), source, from},
                {buffer, layout_, to});
  });
  if (flips_) kernels::flip_signs_kernel(isa_)(buffer, buffer_bytes());
}

}  // namespace ranvier::ops::conv
