#include "kinds/window.h"

#include <algorithm>
#include <optional>

#include "kinds/entries.h"
#include "text.h"

namespace ranvier::bench {
namespace {

/// Sets the output size and the padding of a transposed convolution's axis. Its padding is cut from
/// the full result, and is negative after where the output goes past that.
void fit_transposed(Axis& axis, std::optional<std::int64_t> output, bool has_padding, char letter) {
  const std::int64_t full = (axis.input - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  axis.output = output.value_or(full - 2 * axis.before);
  if (axis.output < 1) fail("p", letter, axis.before, " leaves no output");
  if (!has_padding) axis.before = std::max<std::int64_t>((full - axis.output + 1) / 2, 0);
  axis.after = full - axis.output - axis.before;
}

/// The axis called `letter`, if the descriptor says anything about it.
std::optional<Axis> parse_axis(const Entries& entries, char letter, WindowKind kind) {
  const auto key = [letter](char field) { return std::string{field, letter}; };
  const auto output = entries.find(key('o'));
  const auto padding = entries.find(key('p'), 0);
  Axis axis{.stride = entries.find(key('s')).value_or(1),
            .dilation = entries.find(key('d'), 0).value_or(0) + 1,
            .before = padding.value_or(0)};
  if (axis == Axis{} && !output && !entries.find(key('i')) && !entries.find(key('k'))) return {};
  axis.input = entries.required(key('i'));
  axis.kernel = entries.required(key('k'));
  if (kind == WindowKind::transposed) {
    fit_transposed(axis, output, padding.has_value(), letter);
    return axis;
  }

  const std::int64_t extent = (axis.kernel - 1) * axis.dilation + 1;
  if (output) {
    axis.output = *output;
  } else if (const auto padded = axis.input + 2 * axis.before; padded >= extent) {
    axis.output = (padded - extent) / axis.stride + 1;
  } else {
    fail(key('k'), " spans ", extent, ", but ", key('i'), " with its padding is only ", padded);
  }

  const std::int64_t overhang = (axis.output - 1) * axis.stride + extent - axis.input;
  if (!padding && output) axis.before = std::max<std::int64_t>(overhang / 2, 0);
  // Less than a stride of input may be left over. More would need negative padding.
  if (overhang - axis.before <= -axis.stride || (!padding && output && overhang / 2 < 0)) {
    fail(key('o'), axis.output, " leaves out part of ", key('i'), axis.input,
         ", which needs negative padding; give a larger ", key('o'), ", or ", key('p'), " without ",
         key('o'));
  }
  axis.after = std::max<std::int64_t>(overhang - axis.before, 0);
  return axis;
}

}  // namespace

WindowDescriptor parse_window(std::string_view descriptor, const Modifiers& modifiers,
                              WindowKind kind) {
  const bool is_convolution = kind != WindowKind::pooling;
  const Entries entries(descriptor,
                        concat(is_convolution ? "g mb ic oc" : "mb ic",
                               " id ih iw od oh ow kd kh kw sd sh sw pd ph pw dd dh dw"));
  WindowDescriptor result;
  result.groups = entries.find("g").value_or(result.groups);
  result.batch = entries.batch(modifiers);
  result.input_channels = entries.required("ic");
  result.output_channels = entries.required(is_convolution ? "oc" : "ic");
  if (result.input_channels % result.groups != 0 || result.output_channels % result.groups != 0) {
    fail("g", result.groups, " must divide both ic", result.input_channels, " and oc",
         result.output_channels);
  }
  result.window =
      spatial_axes<Axis>([&](char letter) { return parse_axis(entries, letter, kind); });
  if (result.window.empty()) fail("there is no spatial size: give iw, ih or id");
  return result;
}

Case window_case(const WindowDescriptor& descriptor, const Modifiers& modifiers,
                 Operator one_axis) {
  const auto& [groups, batch, input_channels, output_channels, window] = descriptor;
  const ProductTypes types = parse_product_types(modifiers.dt);
  const std::string layout = names_layout(modifiers.stag) ? modifiers.stag : "axb";

  Case c;
  c.window = window;
  c.free_layout = !names_layout(modifiers.stag) && !names_layout(modifiers.dtag);
  c.problem.op = static_cast<Operator>(static_cast<std::size_t>(one_axis) + window.size() - 1);
  c.problem.inputs = {
      tagged(types.source, per_axis(window, &Axis::input, {batch, input_channels}), layout)};
  c.problem.outputs = {tagged(types.destination,
                              per_axis(window, &Axis::output, {batch, output_channels}),
                              modifiers.dtag, layout)};
  return c;
}

Dims per_axis(const Window& window, std::int64_t Axis::* field, Dims leading) {
  for (const Axis& axis : window) leading.push_back(axis.*field);
  return leading;
}

Algorithm parse_conv_algorithm(std::string_view text) {
  if (text.empty()) return Algorithm::automatic;
  return text == "wino" ? Algorithm::winograd : parse<Algorithm>(text, "--alg");
}

std::string describe(const WindowDescriptor& descriptor) {
  std::string text = dims_text(per_axis(descriptor.window, &Axis::input));
  const auto append = [&](char letter, std::int64_t Axis::* field) {
    Dims values = per_axis(descriptor.window, field);
    if (values == Dims::filled(values.size(), values[0])) values = {values[0]};
    if (letter == 'k' || values != Dims{1}) text += concat(" ", letter, dims_text(values));
  };
  append('k', &Axis::kernel);
  append('s', &Axis::stride);
  append('d', &Axis::dilation);
  if (descriptor.groups != 1) text += concat(" g", descriptor.groups);
  if (descriptor.batch != 1) text += concat(" b", descriptor.batch);
  return text;
}

void for_each_tap(const Window& window, const Dims& index,
                  const std::function<void(const Dims&, const Dims&)>& visit) {
  Dims position = Dims::filled(index.size(), 0);
  Dims tap = position;
  const auto walk = [&](const auto& self, int dim) -> void {
    if (dim == index.size()) {
      visit(position, tap);
      return;
    }
    const Axis& axis = window[static_cast<std::size_t>(dim - 2)];
    for (tap[dim] = 0; tap[dim] < axis.kernel; ++tap[dim]) {
      position[dim] = index[dim] * axis.stride - axis.before + tap[dim] * axis.dilation;
      if (position[dim] >= 0 && position[dim] < axis.input) self(self, dim + 1);
    }
  };
  walk(walk, 2);
}

}  // namespace ranvier::bench
