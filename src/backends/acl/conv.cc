#include <arm_compute/runtime/NEON/functions/NEDepthwiseConvolutionLayer.h>
#include <arm_compute/runtime/experimental/operators/CpuGemmConv2d.h>
#include <arm_compute/runtime/experimental/operators/CpuWinogradConv2d.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/acl/images.h"
#include "backends/acl/planners.h"
#include "ops/conv/geometry.h"

namespace ranvier::backends::acl {
namespace {

using arm::experimental::op::CpuGemmConv2d;
using arm::experimental::op::CpuWinogradConv2d;
using ops::conv::Geometry;

class Convolution : public Method {
 protected:
  explicit Convolution(const Geometry& geometry)
      : geometry_(geometry), shape_(select(geometry.output_shape, nhwc())) {}

  /// `weight_dims` is the order in which ACL stores weights, among (O, I, D, H, W).
  void set_outline(const Dims& block, Index inputs, const Dims& weight_dims) {
    const Geometry& g = geometry_;
    outline_ = image_outline(g.windows, shape_, block, inputs);
    outline_.frame = {select(g.image_dims, nhwc()), channels_dim};
    if (g.bias.type != DataType::none) outline_.frame.bias = g.bias.select(nhwc());
    outline_.input = g.input.select(nhwc());
    outline_.second = g.weights.select(weight_dims);
    outline_.keeps_second = true;
    outline_.cycles = static_cast<double>(product(shape_)) *
                      static_cast<double>(g.taps() * g.group_inputs()) / products_per_cycle;
  }

  arm::PadStrideInfo pads(const Piece& piece) const { return pad_stride(geometry_.windows, piece); }
  arm::Size2D dilation() const {
    return size_2d(geometry_.windows[1].dilation, geometry_.windows[2].dilation);
  }

  Geometry geometry_;
  Dims shape_;
};

/// The input channels whose products make a chain that is short enough.
Index chain_channels(const Geometry& geometry) {
  const Index most = max_chain / geometry.taps();
  if (geometry.group_inputs() <= most) return geometry.group_inputs();
  return most < 4 ? most : most / 4 * 4;
}

/// A box lies within one group, and a slice is a range of that group's inputs.
class Gemm : public Convolution {
 public:
  explicit Gemm(const Geometry& geometry, Index max_images = max_size)
      : Convolution(geometry), slice_channels_(chain_channels(geometry)) {
    Dims block = image_block(geometry.windows, shape_, geometry.group_outputs(),
                             slice_channels_ * geometry.taps());
    block[0] = std::min(block[0], max_images);
    set_outline(block, slice_channels_, nhwc());
    outline_.slices = ceil_div(geometry.group_inputs(), slice_channels_);
    outline_.second_floats = geometry.group_outputs() * geometry.taps() * slice_channels_;
    outline_.depth_dim = channels_dim;
    outline_.workspace_floats = 2 * box_floats;
  }

  Piece piece(const loops::Box& box, Index slice) const override {
    const Geometry& g = geometry_;
    const loops::Range filters{box.origin[channels_dim], box.extent[channels_dim]};
    const Index first = slice * slice_channels_;
    const Index count = std::min(slice_channels_, g.group_inputs() - first);
    Piece piece = image_piece(g.windows, box, {g.inputs_of(filters).first + first, count});
    piece.second = {{filters.first, 0, 0, first},
                    {filters.count, g.windows[1].kernel, g.windows[2].kernel, count}};
    return piece;
  }

  arm::Status validate(const Piece& piece, Ports& ports) const override {
    return CpuGemmConv2d::validate(ports.input.info(), ports.second.info(), nullptr,
                                   ports.output.info(), pads(piece), {}, dilation());
  }

  arm::WeightFormat weight_format(const Piece& piece, Ports& ports) const override {
    arm::WeightFormat format = arm::WeightFormat::UNSPECIFIED;
    const arm::Status found = CpuGemmConv2d::has_opt_impl(
        format, ports.input.info(), ports.second.info(), nullptr, ports.output.info(), pads(piece),
        weights_info(piece, arm::WeightFormat::ANY), dilation());
    return found && arm::is_fixed_format(format) ? format : arm::WeightFormat::UNSPECIFIED;
  }

  std::unique_ptr<AclOperator> configure(const Piece& piece, Ports& ports,
                                         arm::WeightFormat format) const override {
    auto conv = std::make_unique<CpuGemmConv2d>();
    conv->configure(ports.input.info(), ports.second.info(), nullptr, ports.output.info(),
                    pads(piece), weights_info(piece, format), dilation());
    return conv;
  }

 private:
  static arm::WeightsInfo weights_info(const Piece& piece, arm::WeightFormat format) {
    const auto size = [&](int dim) { return static_cast<unsigned>(piece.second.extent[dim]); };
    return {false, size(2), size(1), size(0), false, format};
  }

  Index slice_channels_;
};

/// A piece on which Winograd would break the contract goes to GEMM.
class Winograd final : public Gemm {
 public:
  /// ACL's tile has the textbook points, which are accurate enough only on short slices such as
  /// these. A box has one image, so that an outlier changes no other.
  explicit Winograd(const Geometry& geometry) : Gemm(geometry, 1) { outline_.cycles /= 2; }

  Piece piece(const loops::Box& box, Index slice) const override {
    Piece piece = Gemm::piece(box, slice);
    piece.parameters.push_back(by_winograd);
    return piece;
  }

  arm::Status validate(const Piece& piece, Ports& ports) const override {
    arm::Status direct = Gemm::validate(piece, ports);
    if (!direct) return direct;
    return CpuWinogradConv2d::validate(ports.input.info(), ports.second.info(), nullptr,
                                       ports.output.info(), pads(piece));
  }

  arm::WeightFormat weight_format(const Piece& piece, Ports& ports) const override {
    return piece.parameters.back() == by_gemm ? Gemm::weight_format(piece, ports)
                                              : arm::WeightFormat::UNSPECIFIED;
  }

  std::unique_ptr<AclOperator> configure(const Piece& piece, Ports& ports,
                                         arm::WeightFormat format) const override {
    if (piece.parameters.back() == by_gemm) return Gemm::configure(piece, ports, format);
    auto conv = std::make_unique<CpuWinogradConv2d>();
    conv->configure(ports.input.info(), ports.second.info(), nullptr, ports.output.info(),
                    pads(piece));
    return conv;
  }

  void compute(const Piece& piece, const Data& data,
               FunctionRef<void(const Piece&)> run_acl) const override {
    if (!has_outlier(piece.input.extent, static_cast<const float*>(data.input.data))) {
      run_acl(piece);
      // This finds weights that are not finite, and transforms that overflow.
      const std::span outputs(data.output, static_cast<std::size_t>(product(piece.output)));
      if (std::ranges::all_of(outputs, [](float value) { return std::isfinite(value); })) return;
    }
    Piece direct = piece;
    direct.parameters.back() = by_gemm;
    run_acl(direct);
  }

 private:
  static constexpr Index by_gemm = 0;
  static constexpr Index by_winograd = 1;

  /// Whether one pixel dwarfs another. A tile has 36, so it then stays under the contract's 65536.
  static bool has_outlier(const Dims& extent, const float* values) {
    const Index channels = extent[channels_dim];
    double least = std::numeric_limits<double>::infinity();
    double most = 0;
    for (const float* end = values + product(extent); values != end; values += channels) {
      double squares = 0;
      for (Index i = 0; i < channels; ++i) squares += double{values[i]} * values[i];
      least = std::min(least, squares);
      most = std::max(most, squares);
    }
    return most > 1800 * least;
  }
};

class Depthwise final : public Convolution {
 public:
  explicit Depthwise(const Geometry& geometry) : Convolution(geometry) {
    set_outline(image_block(geometry.windows, shape_, shape_[channels_dim],
                            geometry.groups * geometry.windows[1].kernel),
                geometry.groups, {1, 3, 4, 0});
    outline_.second_floats = shape_[channels_dim] * geometry.taps();
  }

  Piece piece(const loops::Box& box, Index /*slice*/) const override {
    const loops::Windows& windows = geometry_.windows;
    Piece piece = image_piece(windows, box, {0, geometry_.groups});
    piece.second = {{0, 0, 0, 0}, {1, windows[1].kernel, windows[2].kernel, shape_[channels_dim]}};
    return piece;
  }

  arm::Status validate(const Piece& piece, Ports& ports) const override {
    return AclLayer::validate(ports.input.info(), ports.second.info(), nullptr, ports.output.info(),
                              pads(piece), multiplier(), {}, dilation());
  }

  std::unique_ptr<AclOperator> configure(const Piece& piece, Ports& ports,
                                         arm::WeightFormat /*format*/) const override {
    auto conv = std::make_unique<LayerOperator<AclLayer>>();
    conv->layer.configure(&ports.input, &ports.second, nullptr, &ports.output, pads(piece),
                          multiplier(), {}, dilation());
    return conv;
  }

 private:
  using AclLayer = arm::NEDepthwiseConvolutionLayer;

  unsigned multiplier() const { return static_cast<unsigned>(geometry_.group_outputs()); }
};

bool is_depthwise(const Geometry& geometry) {
  return geometry.groups > 1 && geometry.group_inputs() == 1;
}

template <class Kind>
ops::Offer plan(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry) {
  if (problem.inputs[0].element_count() == 0) return ops::refuse("ACL has no empty tensors");
  if (const auto reason = window_refusal(geometry.windows); !reason.empty())
    return ops::refuse(reason);
  if (geometry.taps() > max_chain)
    return ops::refuse("ACL adds in one float32 chain, and the kernel has over 160 taps");
  const Index slices = ceil_div(geometry.group_inputs(), chain_channels(geometry));
  if (!is_depthwise(geometry) && slices * geometry.groups > max_weight_parts)
    return ops::refuse("its groups and its depth would take over 1024 of ACL's operators");
  return offer_method(problem, cpu, std::make_unique<Kind>(geometry));
}

}  // namespace

ops::Offer plan_gemm_conv(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry geometry(problem);
  if (is_depthwise(geometry)) return ops::refuse("it is depthwise");
  return plan<Gemm>(problem, cpu, geometry);
}

ops::Offer plan_depthwise(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry geometry(problem);
  if (!is_depthwise(geometry)) return ops::refuse("it is not depthwise");
  return plan<Depthwise>(problem, cpu, geometry);
}

ops::Offer plan_winograd(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry geometry(problem);
  for (const loops::Window& window : std::span(geometry.windows).last(2)) {
    if (window.kernel != 3 || window.stride != 1 || window.dilation != 1)
      return ops::refuse("it needs a 3x3 kernel with no stride or dilation");
  }
  if (geometry.is_too_small_for_winograd()) return ops::refuse("some taps meet too few inputs");
  if (geometry.group_inputs() < 8) return ops::refuse("a group has fewer than 8 input channels");
  return plan<Winograd>(problem, cpu, geometry);
}

}  // namespace ranvier::backends::acl
