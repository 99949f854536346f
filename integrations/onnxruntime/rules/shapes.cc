// Operators that read sizes, make tensors from them, or move elements without looking at them.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rules.h"

namespace ranvier::onnx {
namespace {

Dims to_dims(const Integers& values) { return {values.begin(), values.end()}; }

/// The steps from `first` to before `end`. Their distance may not fit an int64.
Index count_steps(Index first, Index end, Index step) {
  if (step == 0) fail("a step is 0");
  if (step > 0 ? end <= first : end >= first) return 0;
  const __int128_t distance = __int128_t{end} - first - (step > 0 ? 1 : -1);
  return static_cast<Index>(distance / step + 1);
}

Emit shape(Source& source) {
  source.reads_only_the_shape();
  return [start = source.integer("start", 0), end = source.integer("end", max_rank)](Emitter& e) {
    const Dims sizes = e.shape(e.input(0));
    const auto place = [&](Index axis) {
      return sizes.begin() +
             std::clamp<Index>(axis < 0 ? axis + sizes.size() : axis, 0, sizes.size());
    };
    return e.integers({place(start), std::max(place(start), place(end))});
  };
}

Emit size(Source& source) {
  source.reads_only_the_shape();
  return [](Emitter& e) { return e.integer(product(e.shape(e.input(0)))); };
}

Emit constant_of_shape(Source& source) {
  const Literal value = source.attribute<Literal>("value").value_or(Literal{});
  return [=, type = source.output(0).type, sizes = source.numbers(0)](Emitter& e) {
    const Value element = is_floating(type)       ? e.number(value.real)
                          : type == Type::boolean ? e.truth(value.integer != 0)
                                                  : e.integer(value.integer);
    return e.expand(element, to_dims(sizes(e)));
  };
}

template <class T>
Emit range_of(Source& source) {
  return [start = source.numbers<T>(0), limit = source.numbers<T>(1),
          delta = source.numbers<T>(2)](Emitter& e) {
    const T first = start.single(e);
    const T step = delta.single(e);
    if constexpr (std::is_same_v<T, Index>) {
      return e.arange(first, count_steps(first, limit.single(e), step), step);
    } else {
      const double count = std::ceil(double{limit.single(e) - first} / step);
      if (!(std::abs(count) < 0x1p56)) fail("the range has ", count, " elements");
      const Value steps = e.arange(0, static_cast<Index>(std::max(count, 0.0)));
      return e.add(e.mul(steps, e.number(step)), e.number(first));
    }
  };
}

Emit range(Source& source) {
  source.ignore({"stash_type"});  // For 16-bit floats.
  return is_floating(source.input(0).type) ? range_of<float>(source) : range_of<Index>(source);
}

Emit reshape(Source& source) {
  return [allow_zero = source.flag("allowzero"), wanted = source.numbers(1, "shape")](Emitter& e) {
    const Value x = e.input(0);
    Dims sizes = to_dims(wanted(e));
    for (int axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] == 0 && !allow_zero) sizes[axis] = e.size(x, axis);
    }
    // With no elements, -1 stands for what is left of the sizes that are not 0.
    Index* const open = std::ranges::find(sizes, -1);
    if (open != sizes.end() && std::ranges::count(sizes, 0) > 0) {
      const auto without_zeros = [](const Dims& dims) {
        return std::accumulate(dims.begin(), dims.end(), 1.0, [](double total, Index each) {
          return total * static_cast<double>(std::max<Index>(each, 1));
        });
      };
      *open = static_cast<Index>(without_zeros(e.shape(x)) / without_zeros(sizes));
    }
    return e.reshape(x, sizes);
  };
}

Emit flatten(Source& source) {
  return [axis = source.integer("axis", 1)](Emitter& e) {
    const Dims sizes = e.shape(e.input(0));
    const int cut = axis == sizes.size() ? sizes.size() : checked_axis(axis, sizes.size());
    return e.reshape(e.input(0), {product(sizes, 0, cut), product(sizes, cut)});
  };
}

Emit squeeze(Source& source) {
  return [axes = source.numbers(1, "axes")](Emitter& e) {
    const Dims sizes = e.shape(e.input(0));
    const Dims named = checked_axes(axes(e), sizes.size());
    Dims kept;
    for (int axis = 0; axis < sizes.size(); ++axis) {
      const bool dropped = named.empty() ? sizes[axis] == 1 : std::ranges::count(named, axis) > 0;
      if (!dropped) kept.push_back(sizes[axis]);
      if (dropped && sizes[axis] != 1) fail("axis ", axis, " of the shape ", sizes, " is not 1");
    }
    return e.reshape(e.input(0), kept);
  };
}

Emit unsqueeze(Source& source) {
  return [axes = source.numbers(1, "axes")](Emitter& e) {
    const Integers given = axes(e);
    Value x = e.input(0);
    const int rank = e.rank(x) + static_cast<int>(given.size());
    const Dims added = checked_axes(given, rank);
    for (int axis = 0; axis < rank; ++axis) {
      if (std::ranges::count(added, axis) > 0) x = e.unsqueeze(x, axis);
    }
    return x;
  };
}

Emit transpose(Source& source) {
  return [given = to_dims(source.integers("perm"))](Emitter& e) {
    Dims reversed = all_axes(e.rank(e.input(0)));
    std::ranges::reverse(reversed);
    return e.permute(e.input(0), given.empty() ? reversed : given);
  };
}

Emit expand(Source& source) {
  return [wanted = source.numbers(1)](Emitter& e) {
    const Dims own = e.shape(e.input(0));
    Integers sizes = wanted(e);
    sizes.insert(sizes.begin(), std::max<Index>(own.size() - std::ssize(sizes), 0), 1);
    for (int back = 1; back <= own.size(); ++back) {
      if (sizes.end()[-back] == 1) sizes.end()[-back] = own.end()[-back];
    }
    return e.expand(e.input(0), to_dims(sizes));
  };
}

Value slice_axis(Emitter& e, Value x, Index axis, Index start, Index end, Index step) {
  const Index count = e.size(x, axis);
  if (count == 0) return x;
  const auto from_front = [&](Index index) { return index < 0 ? index + count : index; };
  // The runtime reads these two as the far end, whichever way the slice goes.
  const bool open = end == INT64_MAX || end == INT32_MAX;
  const Index last = step > 0 ? count : count - 1;
  start = std::clamp<Index>(from_front(start), 0, last);
  end = open && step < 0 ? -1 : std::clamp<Index>(from_front(end), step > 0 ? 0 : -1, last);
  return e.slice(x, axis, start, count_steps(start, end, step), step);
}

Emit slice(Source& source) {
  return [starts = source.numbers(1, "starts"), ends = source.numbers(2, "ends"),
          axes = source.numbers(3, "axes"), steps = source.numbers(4)](Emitter& e) {
    const Integers start = starts(e);
    const Integers end = ends(e);
    const Integers axis = axes(e);
    const Integers step = steps(e);
    const auto fits = [&](const Integers& each) {
      return each.empty() || each.size() == start.size();
    };
    if (end.size() != start.size() || !fits(axis) || !fits(step))
      fail("starts, ends, axes and steps differ in length");
    Value x = e.input(0);
    for (Index i = 0; i < std::ssize(start); ++i)
      x = slice_axis(e, x, axis.empty() ? i : axis[i], start[i], end[i],
                     step.empty() ? 1 : step[i]);
    return x;
  };
}

Emit split(Source& source) {
  const Index parts = source.output_count();
  source.require(source.integer("num_outputs", parts) == parts, "num_outputs is not its outputs");
  return [=, axis = source.integer("axis", 0), given = source.numbers(1, "split")](Emitter& e) {
    const Index total = e.size(e.input(0), axis);
    Integers sizes = given(e);
    if (sizes.empty()) {
      sizes.assign(parts, (total + parts - 1) / parts);
      sizes.back() = total - (parts - 1) * sizes.back();
    }
    std::vector<Value> results;
    Index start = 0;
    for (const Index count : sizes) {
      results.push_back(e.slice(e.input(0), axis, start, count));
      start += count;
    }
    if (start != total || std::ssize(sizes) != parts)
      fail("split has ", sizes.size(), " parts of ", start, " in all, but needs ", parts, " of ",
           total);
    return results;
  };
}

Emit concat(Source& source) {
  return [axis = source.integer("axis", 0)](Emitter& e) {
    // The runtime does not look at the other sizes of an empty input.
    std::vector<Value> parts;
    for (const Value part : e.inputs()) {
      if (product(e.shape(part)) > 0) parts.push_back(part);
    }
    return parts.size() == 1 ? parts[0] : e.cat(parts.empty() ? e.inputs() : parts, axis);
  };
}

Emit tile(Source& source) {
  return [repeats = source.numbers(1)](Emitter& e) {
    const Dims copies = to_dims(repeats(e));
    if (copies.size() != e.rank(e.input(0)))
      fail("repeats is ", copies, ", but the input has the shape ", e.shape(e.input(0)));
    if (copies == Dims::filled(copies.size(), 1)) return e.input(0);
    return e.call(Operator::tile, TileOptions{PerAxis(copies)}, {e.input(0)});
  };
}

/// For a reflection or a wrapping that is longer than the dimension.
Value pad_periodically(Emitter& e, Value x, int axis, Index before, Index after, PadMode mode) {
  const Index count = e.size(x, axis);
  const Value period =
      e.integer(mode == PadMode::circular ? count : std::max<Index>(2 * count - 2, 1));
  Value index = e.map(Operator::remainder, {e.arange(-before, before + count + after), period});
  if (mode == PadMode::reflect) index = e.map(Operator::minimum, {index, e.sub(period, index)});
  return e.call(Operator::index_select, IndexOptions{axis}, {x, index});
}

template <class T>
Emit pad_with(Source& source) {
  const auto mode =
      static_cast<PadMode>(source.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  return
      [=, pads = source.numbers(1, "pads"), value = source.numbers<T>(2),
       fallback = static_cast<T>(source.real("value", 0)), axes = source.numbers(3)](Emitter& e) {
        Value x = e.input(0);
        const int rank = e.rank(x);
        const Integers amounts = pads(e);
        const Integers named = axes(e);
        const Dims padded = named.empty() ? all_axes(rank) : checked_axes(named, rank);
        if (std::ssize(amounts) != 2 * Index{padded.size()})
          fail("pads has ", amounts.size(), " values, but needs two for each of ", padded.size(),
               " axes");
        PadOptions options{.mode = mode};
        if (mode == PadMode::constant)
          options.value = static_cast<double>(value.single(e, fallback));
        for (int i = 0; i < padded.size(); ++i) {
          const auto axis = static_cast<int>(padded[i]);
          const auto [before, after] = std::pair(amounts[i], amounts[i + padded.size()]);
          if (std::max(before, after) > INT32_MAX || std::min(before, after) < -INT32_MAX)
            fail("pads has ", before, " and ", after, " for axis ", axis, ", which is too much");
          // A cut may reach into what is added on the other side.
          const Index count = e.size(x, axis);
          const Index first = std::clamp<Index>(-before, 0, count);
          const Index kept = std::clamp(count + after, first, count) - first;
          const Index rest = count + before + after - kept;
          if (rest < 0) fail("pads cuts ", -before, " and ", -after, " from a size of ", count);
          x = e.slice(x, axis, first, kept);
          const Index in_front = std::clamp<Index>(before, 0, rest);
          const Index added[] = {in_front, rest - in_front};
          const Index most = std::ranges::max(added);
          if (most == 0) continue;
          if ((mode == PadMode::reflect || mode == PadMode::circular) && most >= e.size(x, axis)) {
            x = pad_periodically(e, x, axis, added[0], added[1], mode);
          } else {
            const std::size_t place = 2 * static_cast<std::size_t>(rank - 1 - axis);
            options.pad.resize(std::max(options.pad.size(), place + 2));
            std::ranges::copy(added, &options.pad[place]);
          }
        }
        return options.pad.empty() ? x : e.call(Operator::pad, options, {x});
      };
}

Emit pad(Source& source) {
  return is_floating(source.input(0).type) ? pad_with<float>(source) : pad_with<Index>(source);
}

Emit triangle(Source& source) {
  return [upper = source.flag("upper", true)](Emitter& e) {
    const Value x = e.input(0);
    Value rows = e.unsqueeze(e.arange(0, e.size(x, -2)), 1);
    if (is_given(e.input(1))) rows = e.add(rows, e.reshape(e.input(1), {}));
    const Value kept =
        e.map(upper ? Operator::le : Operator::ge, {rows, e.arange(0, e.size(x, -1))});
    return e.where(kept, x, e.scalar(e.type(x), 0));
  };
}

/// Swaps the two factors of the channels, of which the first is `outer`.
Value shuffle_channels(Emitter& e, Value x, Index outer) {
  if (outer == 0) return x;
  return e.call(Operator::channel_shuffle, ShuffleOptions{outer}, {x});
}

template <Operator Op>
Emit shuffle_pixels(Source& source) {
  const Index factor = source.integer("blocksize", 0);
  source.require(factor > 0 && factor <= INT32_MAX, "its blocksize is ", factor);
  // Ranvier has the channel outermost, which ONNX calls CRD.
  return [=, block_first = source.choice("mode", {"DCR", "CRD"}) == 0](Emitter& e) {
    Value x = e.input(0);
    if (block_first && Op == Operator::pixel_shuffle) x = shuffle_channels(e, x, factor * factor);
    x = e.call(Op, ShuffleOptions{factor}, {x});
    return block_first && Op == Operator::pixel_unshuffle
               ? shuffle_channels(e, x, e.size(e.input(0), 1))
               : x;
  };
}

using enum Work;
using enum Bytes;

constexpr Rule rules[] = {
    {"Concat", any_type, concat, as_floats},
    {"ConstantOfShape", any_type, constant_of_shape},
    {"DepthToSpace", any_type, shuffle_pixels<Operator::pixel_shuffle>, as_floats},
    {"Expand", any_type, expand, as_floats},
    {"Flatten", any_type, flatten, as_floats},
    {"Pad", any_type, pad, as_floats},
    {"Range", any_type, range},
    {"Reshape", any_type, reshape, as_floats},
    {"Shape", any_type, shape, as_floats},
    {"Size", any_type, size, as_floats},
    {"Slice", any_type, slice, as_floats},
    {"SpaceToDepth", any_type, shuffle_pixels<Operator::pixel_unshuffle>, as_floats},
    {"Split", any_type, split, as_floats},
    {"Squeeze", any_type, squeeze, as_floats},
    {"Tile", any_type, tile, as_floats},
    {"Transpose", any_type, transpose, as_floats},
    {"Trilu", any_type, triangle},
    {"Unsqueeze", any_type, unsqueeze, as_floats},
};

}  // namespace

Rules shape_rules() { return rules; }

}  // namespace ranvier::onnx
