// Winograd has forms for 3 and 5 taps. A long kernel along one axis, as in speech models, is the
// sum of such short ones on shifted inputs, which takes about half the multiplications.

#include <algorithm>

#include "core/layout.h"
#include "graph/passes.h"
#include "loops/window.h"
#include "ranvier/settings.h"

namespace ranvier::graph {
namespace {

constexpr Index min_taps = 7;
constexpr Index max_taps = 128;
/// With fewer, the transforms and the extra passes over the output cost more than is saved.
constexpr Index min_channels = 32;
/// With fewer, the time goes to reading the weights, and transformed ones are larger.
constexpr Index min_positions = 64;

bool is_worth_splitting(const Model& model, const Node& conv) {
  const auto& options = std::get<ConvOptions>(conv.options);
  const Dims& weight = model[conv.inputs[1]].shape;
  const Index taps = weight.back();
  const Algorithm wanted =
      options.algorithm == Algorithm::automatic ? algorithm() : options.algorithm;
  // The parts' sums would each be rounded to a 16-bit type.
  return conv.type == DataType::float32 && model[conv.inputs[0]].type == conv.type &&
         taps >= min_taps && taps <= max_taps && product(weight) == weight[0] * weight[1] * taps &&
         options.stride[weight.size() - 3] == 1 && wanted != Algorithm::direct &&
         std::min(weight[0] / options.groups, weight[1]) >= min_channels &&
         conv.rank() == weight.size() && product(conv.shape) >= min_positions * weight[0] &&
         std::ssize(options.epilogue) + 1 < max_epilogue_steps;
}

/// Winograd refuses a window that holds only padding, as the outer parts' would. So the zeros are
/// stored, in a channels-last copy.
Id padded_along_rows(Model& model, Id image, const loops::Window& window) {
  if (window.before == 0 && window.after == 0) return image;
  Dims channels_last = all_dims(model[image].rank());
  Dims back = channels_last;
  std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
  std::rotate(back.begin() + 1, back.end() - 1, back.end());
  const PadOptions zeros{{0, 0, window.before, window.after}};
  return model.permute(model.call(Operator::pad, zeros, {model.permute(image, channels_last)}),
                       back);
}

}  // namespace

void split_long_kernel(Model& model, Id id) {
  const Node& conv = model[id];
  if (conv.op > Operator::conv3d || conv.fixed || !is_worth_splitting(model, conv)) return;
  const auto& whole = std::get<ConvOptions>(conv.options);
  const int last = conv.rank() - 1;
  const int axis = last - 2;
  const Id weight = conv.inputs[1];
  const loops::Window window =
      loops::make_window(axis, model[conv.inputs[0]].shape.back(), model[weight].shape.back(), 1,
                         whole.dilation[axis], whole.padding);
  const Id input = padded_along_rows(model, conv.inputs[0], window);
  Padding padding = Padding::asymmetric({}, {});
  for (int each = 0; each <= axis; ++each) {
    padding.before.values.push_back(each == axis ? 0 : whole.padding.before[each]);
    padding.after.values.push_back(each == axis ? 0 : whole.padding.after[each]);
  }

  Id sum = absent;
  for (Index first = 0, taps = 0; first < window.kernel; first += taps) {
    const Index left = window.kernel - first;
    taps = left % 3 == 0 && left % 5 != 0 ? 3 : std::min<Index>(left, 5);
    // The last part also takes the bias and the fused steps.
    ConvOptions options = whole;
    std::vector<Id> inputs = conv.inputs;
    if (taps < left) {
      options.epilogue.clear();
      options.activation = {};
      inputs = {absent, absent, absent};
    }
    options.padding = padding;
    inputs[0] = model.slice(input, last, first * window.dilation,
                            window.output + (taps - 1) * window.dilation, 1);
    inputs[1] = model.slice(weight, last, first, taps, 1);
    if (sum != absent) {
      options.epilogue.insert(options.epilogue.begin(), Step::add());
      inputs.insert(inputs.begin() + 3, sum);
    }
    sum = model.call(conv.op, options, std::move(inputs));
  }
  model.replace(id, sum);
}

}  // namespace ranvier::graph
