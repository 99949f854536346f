// The operators that rearrange one tensor. Each is a row of `rules`.

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "ops/checks.h"
#include "ops/movement/rearrange_reference.h"
#include "ops/movement/rearrangement.h"
#include "ops/movement/staged.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace {

constexpr std::string_view input_names[] = {"input"};

Axis loop(Index size, Index output_stride, Index input_stride) {
  return {output_stride, {input_stride}, {{size}}};
}

/// The first `count` dimensions, as they are.
Rearrangement keeping(int count, const TensorDesc& input, const TensorDesc& output) {
  Rearrangement result;
  result.axes.reserve(Index{2} * output.rank());
  for (int dim = 0; dim < count; ++dim)
    result.axes.push_back(loop(output.size(dim), output.stride(dim), input.stride(dim)));
  return result;
}

void check_pad_fits(const PadOptions& options, int dim, Index size, Index before, Index after) {
  const auto refuse_pad = [&](std::string_view rule) {
    fail("pad is (", before, ", ", after, ") for dimension ", dim, " of size ", size, ", but ",
         rule);
  };
  const Index most = std::max(before, after);
  if (most > max_size || std::min(before, after) < -max_size) refuse_pad("the limit is 2^56");
  const Index kept = size + std::min<Index>(before, 0) + std::min<Index>(after, 0);
  const bool cuts_first = options.mode == PadMode::constant || options.mode == PadMode::circular;
  if ((cuts_first ? kept : size + before + after) < 0) refuse_pad("cannot cut more than there is");
  if (most <= 0) return;
  if (options.mode == PadMode::reflect && most >= size)
    refuse_pad("a reflection must be shorter than the dimension");
  if (options.mode == PadMode::replicate && size == 0) refuse_pad("there is nothing to replicate");
  if (options.mode == PadMode::circular && most > kept) refuse_pad("may wrap around only once");
}

Dims pad_shape(const Problem& problem, const TensorDesc& input) {
  const auto& options = options_of<PadOptions>(problem);
  const Index count = std::ssize(options.pad);
  if (count % 2 != 0 || count / 2 > input.rank()) {
    fail("pad has ", count, " values, but must have two for each of up to ", input.rank(),
         " dimensions");
  }
  if (!is_known(options.mode))
    fail("mode is ", static_cast<int>(options.mode), ", which is unknown");
  if (options.mode != PadMode::constant && options.value != 0)
    fail("value is ", options.value, ", but the mode ", options.mode, " takes none");
  if (const DataType type = input.type(); !is_floating(type) && type != DataType::boolean) {
    const double count_of_values = std::ldexp(1, 8 * static_cast<int>(size_of(type)));
    const double lowest = type == DataType::uint8 ? 0 : -count_of_values / 2;
    const bool fits = options.value >= lowest && options.value < lowest + count_of_values;
    if (!fits) fail("value is ", options.value, ", which ", type, " cannot hold");
  }
  Dims shape = input.shape();
  for (Index pair = 0; pair < count / 2; ++pair) {
    const auto dim = static_cast<int>(input.rank() - 1 - pair);
    check_pad_fits(options, dim, shape[dim], options.pad[2 * pair], options.pad[2 * pair + 1]);
    shape[dim] += options.pad[2 * pair] + options.pad[2 * pair + 1];
  }
  return shape;
}

std::vector<Span> pad_spans(PadMode mode, Index size, Index before, Index after) {
  // The output's positions, counted from the input's first, are those from `begin` to `end`.
  const Index begin = -before;
  const Index end = size + after;
  const Index below = std::max<Index>(std::min<Index>(end, 0) - begin, 0);
  const Index above = std::max<Index>(end - std::max(begin, size), 0);
  const Span inside{end - begin - below - above, std::max<Index>(begin, 0)};
  switch (mode) {
    case PadMode::constant: break;
    case PadMode::reflect:
      return {{below, before, -1}, inside, {above, 2 * size - 2 - (end - above), -1}};
    case PadMode::replicate: return {{below, 0, 0}, inside, {above, size - 1, 0}};
    case PadMode::circular:
      return {{below, inside.first + inside.count - below}, inside, {above, inside.first}};
  }
  return {{.count = below, .source = 1}, inside, {.count = above, .source = 1}};
}

Rearrangement pad(const Problem& problem, const TensorDesc& input, const TensorDesc& output) {
  const auto& options = options_of<PadOptions>(problem);
  Rearrangement result = keeping(input.rank(), input, output);
  for (Index pair = 0; pair < std::ssize(options.pad) / 2; ++pair) {
    const auto dim = static_cast<int>(input.rank() - 1 - pair);
    result.axes[dim].spans =
        pad_spans(options.mode, input.size(dim), options.pad[2 * pair], options.pad[2 * pair + 1]);
  }
  store_element(reinterpret_cast<std::byte*>(&result.constant), input.type(), 0, options.value);
  return result;
}

/// The factor, which errors call `argument`, for an input of at least three dimensions.
Index checked_factor(const Problem& problem, std::string_view argument) {
  const Index factor = options_of<ShuffleOptions>(problem).factor;
  if (factor < 1) fail(argument, " is ", factor, ", but must be at least 1");
  if (problem.inputs[0].rank() < 3) {
    fail("input has the shape ", problem.inputs[0].shape(),
         ", but must have at least 3 dimensions");
  }
  return factor;
}

Dims channel_shuffle_shape(const Problem& problem, const TensorDesc& input) {
  const Index groups = checked_factor(problem, "groups");
  if (input.size(1) % groups != 0)
    fail("groups is ", groups, ", which does not divide the input's ", input.size(1), " channels");
  return input.shape();
}

Rearrangement channel_shuffle(const Problem& problem, const TensorDesc& input,
                              const TensorDesc& output) {
  const Index groups = options_of<ShuffleOptions>(problem).factor;
  const Index members = input.size(1) / groups;
  Rearrangement result = keeping(input.rank(), input, output);
  result.axes[1] = loop(members, groups * output.stride(1), input.stride(1));
  result.axes.push_back(loop(groups, output.stride(1), members * input.stride(1)));
  return result;
}

/// The last three dimensions with `channels`, and with the others times `up` over `down`.
Dims rescaled(Dims shape, Index channels, Index up, Index down) {
  const int rank = shape.size();
  shape[rank - 3] = channels;
  for (const int dim : {rank - 2, rank - 1}) shape[dim] = checked_product(shape[dim], up) / down;
  return shape;
}

Dims pixel_shuffle_shape(const Problem& problem, const TensorDesc& input) {
  const Index factor = checked_factor(problem, "upscale_factor");
  const Index channels = input.size(-3);
  if (channels % factor != 0 || channels / factor % factor != 0) {
    fail("upscale_factor is ", factor, ", whose square does not divide the input's ", channels,
         " channels");
  }
  return rescaled(input.shape(), channels / factor / factor, factor, 1);
}

Dims pixel_unshuffle_shape(const Problem& problem, const TensorDesc& input) {
  const Index factor = checked_factor(problem, "downscale_factor");
  if (input.size(-2) % factor != 0 || input.size(-1) % factor != 0) {
    fail("downscale_factor is ", factor, ", which does not divide the input's height and width, ",
         input.size(-2), " and ", input.size(-1));
  }
  const Index channels = checked_product(checked_product(input.size(-3), factor), factor);
  return rescaled(input.shape(), channels, 1, factor);
}

Rearrangement pixel_shuffle(const Problem& problem, const TensorDesc& deep,
                            const TensorDesc& wide) {
  const Index factor = options_of<ShuffleOptions>(problem).factor;
  Rearrangement result = keeping(deep.rank() - 3, deep, wide);
  result.axes.push_back(loop(wide.size(-3), wide.stride(-3), factor * factor * deep.stride(-3)));
  for (const int dim : {-2, -1}) {
    result.axes.push_back(loop(deep.size(dim), factor * wide.stride(dim), deep.stride(dim)));
    result.axes.push_back(
        loop(factor, wide.stride(dim), (dim == -2 ? factor : 1) * deep.stride(-3)));
  }
  return result;
}

Rearrangement pixel_unshuffle(const Problem& problem, const TensorDesc& wide,
                              const TensorDesc& deep) {
  Rearrangement result = pixel_shuffle(problem, deep, wide);
  for (Axis& axis : result.axes) std::swap(axis.output_stride, axis.strides[0]);
  return result;
}

Dims tile_shape(const Problem& problem, const TensorDesc& input) {
  const Dims& copies = options_of<TileOptions>(problem).dims.values;
  Dims shape = Dims::filled(std::max(input.rank(), copies.size()), 1);
  for (int back = 1; back <= input.rank(); ++back) shape[shape.size() - back] = input.size(-back);
  for (int back = 1; back <= copies.size(); ++back) {
    const Index count = copies[copies.size() - back];
    if (count < 0) fail("dims is ", copies, ", but must not be negative");
    shape[shape.size() - back] = checked_product(shape[shape.size() - back], count);
  }
  return shape;
}

Rearrangement tile(const Problem& /*problem*/, const TensorDesc& input, const TensorDesc& output) {
  Rearrangement result;
  for (int dim = -output.rank(); dim < 0; ++dim) {
    const Index size = -dim <= input.rank() ? input.size(dim) : 1;
    result.axes.push_back(loop(output.size(dim) / size, size * output.stride(dim), 0));
    if (size > 1) result.axes.push_back(loop(size, output.stride(dim), input.stride(dim)));
  }
  return result;
}

bool rolls_flat(const Problem& problem) {
  return problem.op == Operator::roll && options_of<RollOptions>(problem).dims.values.empty();
}

Dims roll_shape(const Problem& problem, const TensorDesc& input) {
  const auto& [shifts, dims] = options_of<RollOptions>(problem);
  if (shifts.values.size() != std::max(dims.values.size(), 1)) {
    fail("shifts is ", shifts.values, ", but must have one value for each of dims, ", dims.values,
         ", or one if there are none");
  }
  for (const Index dim : dims.values) checked_dim("dims", dim, input.rank());
  return input.shape();
}

Rearrangement roll(const Problem& problem, const TensorDesc& input, const TensorDesc& output) {
  const auto& [shifts, dims] = options_of<RollOptions>(problem);
  const bool flat = rolls_flat(problem) || input.rank() == 0;
  Rearrangement result = flat ? Rearrangement{{loop(input.element_count(), 1, 1)}}
                              : keeping(input.rank(), input, output);
  for (int i = 0; i < shifts.values.size(); ++i) {
    std::vector<Span>& spans =
        result.axes[flat ? 0 : checked_dim("dims", dims.values[i], input.rank())].spans;
    // A dimension that is listed again adds to the shift that it has.
    const Index earlier = spans.size() == 2 ? spans[0].count : 0;
    const Index size = earlier + spans.back().count;
    const Index shift = (shifts.values[i] % size + size + earlier) % size;
    spans = {{shift, size - shift}, {size - shift}};
  }
  return result;
}

struct Rule {
  Operator op;
  /// Checks the arguments, and gives the output's shape.
  Dims (*shape)(const Problem& problem, const TensorDesc& input);
  Rearrangement (*describe)(const Problem& problem, const TensorDesc& input,
                            const TensorDesc& output);
};

constexpr Rule rules[] = {{Operator::pad, pad_shape, pad},
                          {Operator::channel_shuffle, channel_shuffle_shape, channel_shuffle},
                          {Operator::pixel_shuffle, pixel_shuffle_shape, pixel_shuffle},
                          {Operator::pixel_unshuffle, pixel_unshuffle_shape, pixel_unshuffle},
                          {Operator::tile, tile_shape, tile},
                          {Operator::roll, roll_shape, roll}};

const Rule& rule_of(const Problem& problem) {
  return *std::ranges::find(rules, problem.op, &Rule::op);
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  const Dims shape = rule_of(problem).shape(problem, input);
  const bool channels_last =
      is_channels_last(input) && shape.size() == input.rank() && !rolls_flat(problem);
  return {channels_last ? TensorDesc::channels_last(input.type(), shape)
                        : TensorDesc(input.type(), shape)};
}

Rearrangement describe(const Problem& problem) {
  return rule_of(problem).describe(problem, problem.inputs[0], problem.outputs[0]);
}

TensorDesc row_major(const TensorDesc& desc) { return {desc.type(), desc.shape()}; }

Offer plan_ready(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_strided(describe(problem), problem, cpu);
}

constexpr Candidate candidates[] = {
    {"strided",
     [](const Problem& problem, const runtime::Cpu& cpu) {
       return plan_staged(rearrange_family, plan_ready, rolls_flat(problem) ? row_major : unblocked,
                          problem, cpu);
     }},
    {"permuted", [](const Problem& problem, const runtime::Cpu& cpu) {
       if (rolls_flat(problem)) return refuse("a flat roll has no rows");
       return plan_permuted(describe(problem), problem, cpu);
     }}};

}  // namespace

constexpr Family rearrange_family{.input_names = input_names,
                                  .takes_8_bits = true,
                                  .infer_outputs = infer_outputs,
                                  .candidates = candidates,
                                  .reference = plan_rearrange_reference};

}  // namespace ranvier::ops
