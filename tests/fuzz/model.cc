#include "fuzz/model.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/integer.h"
#include "core/message.h"
#include "fuzz/seeds.h"

namespace ranvier::test::fuzz {
namespace {

class ModelDraw {
 public:
  ModelDraw(Draw& draw, Script& script) : draw_(draw), s_(script) {}

  std::vector<int> layers() {
    const bool wide = draw_.chance(0.03);  // Enough for a long kernel to be split.
    const Dims shape = wide ? Dims{1, 33, 2, 45} : draw_.sizes({2, 20, 8, 8}, 60);
    const Array image = draw_.tensor(usual_type_, shape);
    if (product(shape) > 0 && draw_.chance(0.03)) image.set({0, 0, shape[2] / 2, 0}, NAN);
    ends_ = {s_.input(image)};
    for (Index count = draw_.between(2, 12); count > 0; --count) {
      int x = draw_.chance(0.8) ? ends_.back() : any_end();
      if (product(s_.shape(x)) > 4 * product(shape) + 500) x = ends_[0];
      // Past this, a square would leave float16.
      if (largest_finite(s_.values(x)) > 50) x = s_.apply(Activation::tanh, x);
      const auto [what, layer] = draw_.pick<std::pair<const char*, int (ModelDraw::*)(int)>>(
          {{"convolution", &ModelDraw::convolution},
           {"convolution", &ModelDraw::convolution},
           {"product", &ModelDraw::product_of},
           {"norm", &ModelDraw::norm},
           {"activation", &ModelDraw::activation},
           {"arithmetic", &ModelDraw::arithmetic},
           {"arithmetic", &ModelDraw::arithmetic},
           {"concatenation", &ModelDraw::concatenation},
           {"resizing", &ModelDraw::resizing},
           {"view", &ModelDraw::view},
           {"conversion", &ModelDraw::conversion},
           {"parts", &ModelDraw::from_parts}});
      int y = (this->*layer)(x);
      if (quantized_ && draw_.chance(0.5)) y = conversion(y);
      note(concatenate("Value ", y, " is ", s_.nodes()[y].value.desc(), ": ", what, " of ", x));
      ends_.push_back(y);
    }
    return ends_;
  }

 private:
  using enum Operator;
  static constexpr DataType float32 = DataType::float32;
  static constexpr Index most_features = 70;

  int any_end() { return ends_[draw_.between(0, std::ssize(ends_) - 1)]; }

  /// An earlier value of the same shape, which may be that one.
  int one_like(int x) {
    const int other = any_end();
    return s_.shape(other) == s_.shape(x) ? other : x;
  }

  /// Mostly a constant, and sometimes an input or a constant that the model casts.
  int parameter(DataType type, const Dims& shape, const std::function<double(double)>& change) {
    const bool casts = draw_.chance(0.2);
    const Array values = draw_.tensor(casts ? float32 : type, shape, change);
    const int x = draw_.chance(0.15) ? s_.input(values) : s_.constant(values);
    return casts ? s_.cast(x, type) : x;
  }
  int parameter(DataType type, const Dims& shape, double scale = 1) {
    return parameter(type, shape, [=](double x) { return scale * x; });
  }
  int positive(DataType type, const Dims& shape) {
    return parameter(type, shape, [](double x) { return 1 + x * x; });
  }
  int maybe(DataType type, const Dims& shape) {
    return draw_.chance(0.6) ? parameter(type, shape) : Script::absent;
  }

  int weights(int x, const Dims& shape, int channel_dim) {
    const Index depth = product(shape) / std::max<Index>(shape[channel_dim], 1);
    const double scale = 1 / std::sqrt(depth + 1);
    if (quantized_ && s_.type(x) == float32 && draw_.chance(0.8))
      return s_.dequantized_weights(draw_, shape, channel_dim, static_cast<float>(scale / 150));
    return parameter(s_.type(x), shape, scale);
  }

  int convolution(int x) {
    const Index channels = s_.shape(x)[1];
    const Index groups = draw_.chance(0.25) ? std::max<Index>(channels, 1) : 1;
    const Index same = std::min(channels, most_features);
    const Index filters = groups > 1 ? groups : draw_.pick<Index>({same, same, 3, 16});
    const Index side = draw_.pick({1, 3, 3});
    const Index stride = draw_.pick({1, 1, 1, 2});
    const int bias = maybe(s_.type(x), {filters});
    if (draw_.chance(0.15)) {
      return s_.call(conv_transpose2d,
                     ConvTransposeOptions{.stride = stride, .padding = side / 2, .groups = groups},
                     {x, weights(x, {channels, filters / groups, side, side}, 1), bias});
    }
    if (draw_.chance(0.25)) {
      const PadOptions zeros{{draw_.between(0, 2), 1, 0, draw_.between(0, 1)}};
      x = s_.call(pad, zeros, {x});
    }
    const Index taps = draw_.chance(channels >= 32 ? 0.6 : 0.05) ? draw_.between(7, 17) : side;
    const Index rows = taps == side ? side : 1;
    const Padding padding = draw_.chance(0.2) ? Padding::same() : Padding{rows / 2, taps / 2};
    return s_.call(conv2d, ConvOptions{.stride = stride, .padding = padding, .groups = groups},
                   {x, weights(x, {filters, channels / groups, rows, taps}, 0), bias});
  }

  int product_of(int x) {
    Dims shape = s_.shape(x);
    const Index depth = shape.back();
    shape.back() = draw_.chance(0.7) ? std::min(depth, most_features) : 5;
    const bool flat = draw_.chance(0.4);
    if (flat) x = s_.reshape(x, {shape[0] * shape[1] * shape[2], depth});
    const bool is_linear = draw_.chance(0.5);
    const MatmulOptions options{.transpose_b = draw_.chance(0.3)};
    const int w = is_linear != options.transpose_b ? weights(x, {shape.back(), depth}, 0)
                                                   : weights(x, {depth, shape.back()}, 1);
    const int y =
        s_.call(is_linear ? linear : matmul, options, {x, w, maybe(s_.type(x), {shape.back()})});
    return flat ? s_.reshape(y, shape) : y;
  }

  int norm(int x) {
    const DataType type = s_.type(x);
    const Dims channels{s_.shape(x)[1]};
    const Dims last{s_.shape(x).back()};
    switch (draw_.between(0, 5)) {
      case 0:
        return s_.call(draw_.pick({softmax, log_softmax}), SoftmaxOptions{draw_.between(1, 3)},
                       {x});
      case 1:
        return s_.call(draw_.pick({layer_norm, rms_norm}), LayerNormOptions{.eps = 0.1},
                       {x, maybe(type, last), maybe(type, last)});
      case 2: return s_.call(group_norm, GroupNormOptions{.eps = 0.1}, {x, maybe(type, channels)});
      default:
        return s_.call(batch_norm, BatchNormOptions{},
                       {x, parameter(type, channels), positive(type, channels),
                        maybe(type, channels), maybe(type, channels)});
    }
  }

  int activation(int x) {
    return s_.apply(draw_.pick<ActivationFn>({Activation::relu,
                                              Activation::relu,
                                              Activation::tanh,
                                              Activation::sigmoid,
                                              Activation::gelu,
                                              Activation::neg,
                                              {Activation::linear, -0.5F, 0},
                                              {Activation::clip, -0.3F, 1.1F}}),
                    x);
  }

  int arithmetic(int x) {
    const Dims shape = s_.shape(x);
    const Dims sizes = draw_.pick<Dims>(
        {{}, {}, {shape[1], 1, 1}, {shape[1], 1, 1}, {shape[3]}, draw_.broadcastable(shape)});
    const DataType type = draw_.chance(0.8) ? s_.type(x) : float32;
    if (draw_.chance(0.1))
      return s_.call(div, x, draw_.chance(0.5) ? s_.number(4) : positive(type, sizes));
    const Operator op = draw_.pick({add, add, add, mul, mul, sub, maximum});
    const MapOptions options{.alpha = op == add && draw_.chance(0.1) ? -2.0 : 1.0};
    const int other = draw_.chance(0.45) ? one_like(x) : parameter(type, sizes);
    return s_.call(op, options, draw_.chance(0.7) ? std::vector{x, other} : std::vector{other, x});
  }

  int concatenation(int x) {
    const auto dim = static_cast<int>(draw_.between(0, 3));
    const Index size = s_.shape(x)[dim];
    const Index cut = draw_.between(0, size);
    std::vector parts{one_like(x), x};
    if (draw_.chance(0.4)) {
      parts = {s_.slice(x, dim, 0, cut), s_.slice(x, dim, cut, size - cut)};
      if (draw_.chance(0.6)) parts[draw_.between(0, 1)] = activation(parts[draw_.between(0, 1)]);
      parts.push_back(one_like(x));
    }
    return s_.call(cat, DimOptions{dim}, parts);
  }

  int resizing(int x) {
    const PoolOptions window{.kernel_size = 3,
                             .stride = draw_.between(1, 2),
                             .padding = 1,
                             .count_include_pad = draw_.chance(0.5)};
    switch (draw_.between(0, 5)) {
      case 0: return s_.call(max_pool2d, window, {x});
      case 1: return s_.call(avg_pool2d, window, {x});
      case 2: return s_.call(adaptive_avg_pool2d, AdaptivePoolOptions{draw_.between(1, 3)}, {x});
      case 3: return s_.call(pad, PadOptions{{1, 0, 0, 1}, PadMode::replicate}, {x});
      case 4: return s_.call(pad, PadOptions{.pad = {0, 1}, .value = draw_.pick({0.0, 0.7})}, {x});
      default:
        return s_.call(interpolate,
                       InterpolateOptions{
                           .scale_factor = {1, 2},
                           .mode = draw_.pick({Interpolation::nearest, Interpolation::bilinear})},
                       {x});
    }
  }

  int view(int x) {
    Dims shape = s_.shape(x);
    const auto dim = static_cast<int>(draw_.between(0, 3));
    const Index size = shape[dim];
    switch (draw_.between(0, 4)) {
      case 0: return s_.slice(x, dim, size - 1, ceil_div(size, 2), -2);
      case 1: return s_.slice(x, dim, size / 3, size - size / 3);
      case 2: return s_.permute(x, draw_.pick<Dims>({{0, 2, 3, 1}, {0, 1, 3, 2}, {0, 3, 1, 2}}));
      case 3: return size == 0 ? x : s_.expand(s_.slice(x, dim, size / 2, 1), shape);
      default:
        return s_.reshape(x, draw_.pick<Dims>({{shape[0], shape[1], 1, shape[2] * shape[3]},
                                               {shape[0], shape[2], shape[1], shape[3]}}));
    }
  }

  int conversion(int x) {
    if (!quantized_) return s_.cast(x, draw_.pick({float32, usual_type_, other_type_}));
    return s_.rounded(s_.cast(x, float32),
                      draw_.pick<Quantization>({{DataType::uint8, 0.0371F, 121},
                                                {DataType::uint8, 0.0371F, 121},
                                                {DataType::int8, 0.0213F, -7},
                                                {DataType::int8, 0.0493F, 0}}));
  }

  /// What an exporter spells out, and the graph should find again.
  int from_parts(int x) {
    const std::vector<double> values = s_.values(x);
    // A fused attention hides a NaN that its parts would not.
    const bool finite =
        std::ranges::all_of(values, [](double each) { return std::isfinite(each); });
    if (finite && draw_.chance(0.4)) return attention_parts(x);
    return draw_.chance(0.5) ? activation_parts(x) : norm_parts(x);
  }

  int activation_parts(int x) {
    if (draw_.chance(0.4)) return s_.call(mul, x, s_.apply(Activation::sigmoid, x));
    // Any factor but the first gives a function that only resembles GELU.
    const int scaled = s_.call(div, x, s_.number(draw_.pick({std::numbers::sqrt2_v<float>, 1.5F})));
    const int gate = s_.call(add, s_.apply(Activation::erf, scaled), s_.number(1));
    return s_.call(mul, s_.call(mul, x, s_.number(0.5)), gate);
  }

  int norm_parts(int x) {
    const ReduceOptions over{.dim = draw_.pick<PerAxis>({-1, -1, 1, {2, 3}}), .keepdim = true};
    if (draw_.chance(0.5)) x = s_.call(sub, x, s_.call(mean, over, {x}));
    const int squares = draw_.chance(0.5) ? s_.call(mul, x, x) : s_.apply({Activation::pow, 2}, x);
    const int variance = s_.call(add, s_.call(mean, over, {squares}), s_.number(0.125));
    return draw_.chance(0.5) ? s_.call(div, x, s_.apply(Activation::sqrt, variance))
                             : s_.call(mul, s_.apply(Activation::rsqrt, variance), x);
  }

  int attention_parts(int x) {
    const DataType type = s_.type(x);
    const Dims shape = s_.shape(x);
    const Index keys = draw_.between(1, 9);
    const bool shares_heads = draw_.chance(0.3);
    const auto keys_or_values = [&] {
      if (!shares_heads) return parameter(type, {shape[0], shape[1], keys, shape[3]}, 0.5);
      const int one = parameter(type, {shape[0], 1, 1, keys, shape[3]}, 0.5);
      return s_.reshape(s_.expand(one, {shape[0], 1, shape[1], keys, shape[3]}),
                        {shape[0], shape[1], keys, shape[3]});
    };
    int scores = s_.call(matmul, MatmulOptions{}, {x, s_.permute(keys_or_values(), {0, 1, 3, 2})});
    if (draw_.chance(0.7)) scores = s_.call(draw_.pick({mul, div}), scores, s_.number(0.75));
    for (Index masks = draw_.pick({0, 1, 1, 2}); masks > 0; --masks) {
      const Array hides = draw_mask(draw_, draw_.broadcastable(s_.shape(scores)));
      const int mask = draw_.chance(0.5) ? s_.input(hides) : s_.constant(hides);
      scores = s_.type(mask) == DataType::boolean
                   ? s_.call(where, MapOptions{}, {mask, scores, s_.number(-INFINITY)})
                   : s_.call(add, scores, mask);
    }
    int shares = s_.call(softmax, SoftmaxOptions{}, {scores});
    if (draw_.chance(0.6))
      shares = s_.call(where, MapOptions{},
                       {s_.call(isnan, MapOptions{}, {shares}), s_.number(0), shares});
    return s_.call(matmul, MatmulOptions{}, {s_.cast(shares, type), keys_or_values()});
  }

  Draw& draw_;
  Script& s_;
  bool quantized_ = draw_.chance(0.3);
  DataType usual_type_ = draw_.float_type(quantized_ ? 0 : 0.3);
  DataType other_type_ = draw_.float_type(0.3);
  std::vector<int> ends_;
};

}  // namespace

std::vector<int> draw_model(Draw& draw, Script& script) { return ModelDraw(draw, script).layers(); }

}  // namespace ranvier::test::fuzz
