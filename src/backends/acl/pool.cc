#include <arm_compute/runtime/NEON/functions/NEPoolingLayer.h>

#include <algorithm>
#include <cmath>

#include "backends/acl/images.h"
#include "backends/acl/planners.h"
#include "ops/pool/geometry.h"

namespace ranvier::backends::acl {
namespace {

using kernels::PoolReduction;
using ops::pool::Geometry;

class Pool final : public Method {
 public:
  Pool(const Problem& problem, const Geometry& geometry, const loops::Windows& windows)
      : windows_(windows),
        is_max_(geometry.reduction == PoolReduction::max),
        counts_padding_(!is_max_ && geometry.counts_padding) {
    const Dims dims = select(loops::image_dims(problem.inputs[0].rank(), geometry.rank), nhwc());
    const Dims shape = select(problem.outputs[0].shape(), dims);
    const Index channels = shape[channels_dim];
    outline_ = image_outline(windows, shape,
                             image_block(windows, shape, channels, channels * windows[1].kernel),
                             channels);
    outline_.frame = {dims, channels_dim};
    outline_.input = Layout(problem.inputs[0]).select(dims);
    outline_.cycles = static_cast<double>(product(shape)) * geometry.window_size() / 4;
  }

  Piece piece(const loops::Box& box, Index /*slice*/) const override {
    return image_piece(windows_, box, {0, box.extent[channels_dim]});
  }

  arm::Status validate(const Piece& piece, Ports& ports) const override {
    return arm::NEPoolingLayer::validate(ports.input.info(), ports.output.info(), pool_info(piece));
  }

  std::unique_ptr<AclOperator> configure(const Piece& piece, Ports& ports,
                                         arm::WeightFormat /*format*/) const override {
    auto pool = std::make_unique<LayerOperator<arm::NEPoolingLayer>>();
    pool->layer.configure(&ports.input, &ports.output, pool_info(piece));
    return pool;
  }

  void compute(const Piece& piece, const Data& data,
               FunctionRef<void(const Piece&)> run_acl) const override {
    run_acl(piece);
    if (is_max_ && has_nan(piece.input.extent, data.input)) restore_nans(piece, data);
  }

 private:
  arm::PoolingLayerInfo pool_info(const Piece& piece) const {
    return arm::PoolingLayerInfo(is_max_ ? arm::PoolingType::MAX : arm::PoolingType::AVG,
                                 size_2d(windows_[1].kernel, windows_[2].kernel),
                                 arm::DataLayout::NHWC, pad_stride(windows_, piece),
                                 !counts_padding_);
  }

  /// Some of ACL's maxima pass over a NaN.
  void restore_nans(const Piece& piece, const Data& data) const {
    const auto windows_over = [&](int axis, Index position) {
      const loops::Window& window = windows_[axis];
      const Index padded = position + piece.parameters[axis == 1 ? 0 : 2];
      const Index first = ceil_div(std::max<Index>(padded - window.kernel + 1, 0), window.stride);
      return loops::Range{first, std::min(padded / window.stride + 1, piece.output[axis]) - first};
    };
    const Layout output = Layout::dense(DataType::float32, piece.output, channels_dim);
    const auto* input = static_cast<const float*>(data.input.data);
    for_each_index(piece.input.extent, [&](const Dims& index) {
      const float value = *input++;
      if (!std::isnan(value)) return;
      const loops::Range rows = windows_over(1, index[1]);
      const loops::Range columns = windows_over(2, index[2]);
      for (Index row = rows.first; row < rows.end(); ++row) {
        for (Index column = columns.first; column < columns.end(); ++column)
          data.output[output.offset({index[0], row, column, index[channels_dim]})] = value;
      }
    });
  }

  loops::Windows windows_;
  bool is_max_;
  bool counts_padding_;
};

}  // namespace

ops::Offer plan_pool(const Problem& problem, const runtime::Cpu& cpu) {
  if (size_of(problem.inputs[0].type()) == 1) return ops::refuse("the input is no float");
  const Geometry geometry(problem);
  if (geometry.reduction == PoolReduction::max_with_index)
    return ops::refuse("ACL's indices are not positions in the plane");
  if (geometry.divisor != 0) return ops::refuse("ACL has no divisor_override");
  const bool averages = geometry.reduction == PoolReduction::average;
  loops::Windows windows;
  for (int axis = 0; axis < 3; ++axis) {
    const ops::pool::PoolWindow& window = geometry.axes[axis];
    if (window.adaptive) return ops::refuse("ACL's windows all have one size");
    if (window.dilation != 1) return ops::refuse("ACL's pooling has no dilation");
    const Index end = window.start(window.output - 1) + window.span();
    if (averages && geometry.counts_padding && end > window.input + window.after)
      return ops::refuse("in ceil mode, ACL's divisor would count what overhangs the padding");
    windows[axis] = static_cast<const loops::Window&>(window);
  }
  if (const auto reason = window_refusal(windows); !reason.empty()) return ops::refuse(reason);
  if (averages && geometry.window_size() > max_chain)
    return ops::refuse("ACL adds in one float32 chain, and the window has over 160 taps");
  return offer_method(problem, cpu, std::make_unique<Pool>(problem, geometry, windows));
}

}  // namespace ranvier::backends::acl
