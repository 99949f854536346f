// Resampling and convolution are both linear. So a convolution of an enlarged image, as in decoders
// and feature pyramids, can work on the small image instead.

#include <algorithm>
#include <array>
#include <span>

#include "core/steps.h"
#include "graph/match.h"
#include "graph/passes.h"
#include "ops/interpolate/taps.h"

namespace ranvier::graph {
namespace {

constexpr std::size_t first_operand = 3;
/// Writing an output and reading it again takes as long as about this many multiplications.
constexpr double pass_cost = 32;
/// With fewer, the time goes to reading the weights, and a transposed kernel has more.
constexpr Index min_doubled_pixels = 256;

/// In 16 bits, a sum that is cut or a weight that is added up would be rounded once more.
bool is_dense_in_float32(const Model& model, const Node& conv) {
  if (conv.op > Operator::conv3d || conv.fixed) return false;
  const auto& options = std::get<ConvOptions>(conv.options);
  const auto is_one = [](Index value) { return value == 1; };
  return conv.type == DataType::float32 && model[conv.inputs[0]].type == conv.type &&
         model[conv.inputs[1]].type == conv.type && conv.rank() == model[conv.inputs[1]].rank() &&
         product(conv.shape) > 0 && options.groups == 1 &&
         std::ranges::all_of(options.stride.values, is_one) &&
         std::ranges::all_of(options.dilation.values, is_one) && !Steps(conv.options).quantized();
}

/// The image that `id` is resampled from, or else `absent`.
Id resampled(const Model& model, Id id) {
  if (!is_plain(model, id, Operator::interpolate) || model[id].fixed) return absent;
  const Id image = model[id].inputs[0];
  return model[id].type == DataType::float32 && model[image].type == DataType::float32 ? image
                                                                                       : absent;
}

/// Whether to mix the channels of `id` before it is enlarged.
bool pays_to_mix_first(const Model& model, Id id) {
  const Id image = resampled(model, id);
  if (image == absent || product(model[id].shape) == 0) return false;
  const double share = static_cast<double>(product(model[image].shape)) /
                       static_cast<double>(product(model[id].shape));
  return static_cast<double>(model[id].shape[1]) * (1 - share) >= pass_cost;
}

bool doubles_each_pixel(const Model& model, const Node& node) {
  const Node& image = model[node.inputs[0]];
  const Problem problem{
      node.op, node.options, {{image.type, image.shape}}, {{node.type, node.shape}}};
  if (!ops::Taps::fit(problem)) return false;
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    const ops::Taps taps(problem, axis);
    return taps.outputs == 2 * taps.inputs && taps.only_repeats();
  });
}

Id joined(Model& model, std::vector<Id> parts) {
  return parts.size() == 1 ? parts[0] : model.call(Operator::cat, DimOptions{1}, std::move(parts));
}

/// One term of a sum that stands for `conv`. It adds the `earlier` terms, and the last one also
/// takes the fused steps.
template <class Kind>
Id add_term(Model& model, Operator op, Kind options, std::vector<Id> inputs, Id earlier,
            const Node& conv, bool is_last) {
  options.epilogue.clear();
  options.activation = {};
  if (earlier != absent) {
    options.epilogue.push_back(Step::add());
    inputs.push_back(earlier);
  }
  if (is_last) {
    Steps(conv.options).for_each(first_operand, [&](const Step& step, int input) {
      options.epilogue.push_back(step);
      if (step.takes_operand()) inputs.push_back(conv.inputs[static_cast<std::size_t>(input)]);
    });
  }
  return model.call(op, options, std::move(inputs));
}

}  // namespace

void mix_before_enlarging(Model& model, Id id) {
  const Node& conv = model[id];
  if (!is_dense_in_float32(model, conv) || Steps(conv.options).size() >= max_epilogue_steps) return;
  const Id weight = conv.inputs[1];
  const Node& input = model[conv.inputs[0]];
  const Dims& filters = model[weight].shape;
  if (product(filters) != filters[0] * filters[1] ||
      !std::equal(conv.shape.begin() + 2, conv.shape.end(), input.shape.begin() + 2))
    return;
  const bool is_joined =
      input.is(Operator::cat) &&
      (std::get<DimOptions>(input.options).dim + input.rank()) % input.rank() == 1 &&
      std::ranges::all_of(input.inputs, [&](Id part) {
        return model[part].rank() == input.rank() && model[part].type == input.type;
      });
  const std::span parts = is_joined ? std::span(input.inputs) : std::span(conv.inputs).first(1);
  const auto pays = [&](Id part) { return pays_to_mix_first(model, part); };
  auto left = std::ranges::count_if(parts, pays);
  if (left == 0) return;
  if (left < std::ssize(parts)) ++left;  // The other parts are one term.

  const auto& options = std::get<ConvOptions>(conv.options);
  std::vector<Id> others;
  std::vector<Id> other_weights;
  Id sum = absent;
  for (Index start = 0; const Id part : parts) {
    const Id own = model.slice(weight, 1, start, model[part].shape[1], 1);
    start += model[part].shape[1];
    if (!pays(part)) {
      others.push_back(part);
      other_weights.push_back(own);
      continue;
    }
    // The weights of each output's taps sum to 1, so the bias passes through.
    const bool is_last = --left == 0;
    const Id mixed = add_term(model, conv.op, options,
                              {resampled(model, part), own, is_last ? conv.inputs[2] : absent},
                              absent, conv, false);
    sum = add_term(model, Operator::interpolate, std::get<InterpolateOptions>(model[part].options),
                   {mixed}, sum, conv, is_last);
  }
  if (!others.empty()) {
    sum = add_term(model, conv.op, options,
                   {joined(model, others), joined(model, other_weights), conv.inputs[2]}, sum, conv,
                   true);
  }
  model.replace(id, sum);
}

void absorb_doubling(Model& model, Id id) {
  const Node& conv = model[id];
  if (!conv.is(Operator::conv2d) || !is_dense_in_float32(model, conv)) return;
  const Node& doubled = model[conv.inputs[0]];
  const Id image = resampled(model, conv.inputs[0]);
  const auto& options = std::get<ConvOptions>(conv.options);
  const Padding& padding = options.padding;
  const auto is_centred = [&](int axis) {
    return model[conv.inputs[1]].shape[axis + 2] == 3 &&
           (padding.mode != PaddingMode::given || padding.before[axis] == 1) &&
           conv.shape[axis + 2] == doubled.shape[axis + 2];
  };
  if (image == absent || !model[conv.inputs[1]].fixed || !is_centred(0) || !is_centred(1) ||
      product(model[image].shape) < min_doubled_pixels * std::max<Index>(doubled.shape[1], 1) ||
      !doubles_each_pixel(model, doubled))
    return;

  // Along each axis, taps a, b, c on pairs of pixels are a transposed c, b + c, a + b, a.
  Id weight = model.permute(conv.inputs[1], {1, 0, 2, 3});
  for (const int dim : {2, 3}) {
    const Id reversed = model.slice(weight, dim, 2, 3, -1);
    const auto padded = [&](Index before, Index after) {
      const auto zeros = dim == 3 ? PadOptions{{before, after}} : PadOptions{{0, 0, before, after}};
      return model.call(Operator::pad, zeros, {reversed});
    };
    weight = model.call(Operator::add, MapOptions{}, {padded(0, 1), padded(1, 0)});
  }
  const ConvTransposeOptions transposed{
      .stride = 2, .padding = 1, .algorithm = options.algorithm, .precision = options.precision};
  model.replace(id, add_term(model, Operator::conv_transpose2d, transposed,
                             {image, weight, conv.inputs[2]}, absent, conv, true));
}

}  // namespace ranvier::graph
