#include "kinds/window.h"

#include <algorithm>
#include <map>
#include <optional>

#include "text.h"

namespace ranvier::bench {
namespace {

/// The numbers of a descriptor, by their keys.
class Entries {
 public:
  Entries(std::string_view text, bool is_convolution) {
    const std::string known = concat(is_convolution ? "g mb ic oc" : "mb ic",
                                     " id ih iw od oh ow kd kh kw sd sh sw pd ph pw dd dh dw");
    const auto keys = split(known, ' ');
    while (!text.empty()) {
      constexpr std::string_view digits = "-0123456789";
      const std::string key(text.substr(0, text.find_first_of(digits)));
      if (std::ranges::count(keys, key) == 0) fail("unknown key '", key, "'; the keys are ", known);
      text.remove_prefix(key.size());
      const auto number = text.substr(0, text.find_first_not_of(digits));
      text.remove_prefix(number.size());
      const bool may_be_zero = key.front() == 'p' || key.front() == 'd';
      if (!values_.emplace(key, parse_size(number, key, may_be_zero ? 0 : 1)).second) {
        fail(key, " is given twice");
      }
    }
  }

  std::optional<std::int64_t> find(const std::string& key) const {
    const auto entry = values_.find(key);
    return entry == values_.end() ? std::nullopt : std::optional(entry->second);
  }
  std::int64_t required(const std::string& key) const {
    if (const auto value = find(key)) return *value;
    fail(key, " is missing");
  }

 private:
  std::map<std::string, std::int64_t> values_;
};

/// The axis called `letter`, if the descriptor says anything about it.
std::optional<Axis> parse_axis(const Entries& entries, char letter) {
  const auto key = [letter](char field) { return std::string{field, letter}; };
  const auto output = entries.find(key('o'));
  const auto padding = entries.find(key('p'));
  Axis axis{.stride = entries.find(key('s')).value_or(1),
            .dilation = entries.find(key('d')).value_or(0) + 1,
            .before = padding.value_or(0)};
  if (axis == Axis{} && !output && !entries.find(key('i')) && !entries.find(key('k'))) return {};
  axis.input = entries.required(key('i'));
  axis.kernel = entries.required(key('k'));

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

Window parse_axes(const Entries& entries) {
  const auto d = parse_axis(entries, 'd');
  const auto h = parse_axis(entries, 'h');
  const auto w = parse_axis(entries, 'w');
  if (d && h.has_value() != w.has_value()) fail("with id, give both ih and iw or neither");
  if (d) return {*d, h.value_or(*d), w.value_or(*d)};
  if (h) return {*h, w.value_or(*h)};
  if (w) return {*w};
  fail("there is no spatial size: give iw, ih or id");
}

}  // namespace

WindowDescriptor parse_window(std::string_view descriptor, const Modifiers& modifiers,
                              bool is_convolution) {
  const Entries entries(descriptor, is_convolution);
  WindowDescriptor result;
  result.groups = entries.find("g").value_or(result.groups);
  const auto batch = modifiers.mb.empty() ? 0 : parse_size(modifiers.mb, "--mb", 0);
  result.batch = batch != 0 ? batch : entries.find("mb").value_or(result.batch);
  result.input_channels = entries.required("ic");
  result.output_channels = entries.required(is_convolution ? "oc" : "ic");
  result.window = parse_axes(entries);
  return result;
}

Case window_case(const WindowDescriptor& descriptor, const Modifiers& modifiers,
                 Operator one_axis) {
  const auto& [groups, batch, input_channels, output_channels, window] = descriptor;
  const DataType type = parse_type(modifiers.dt);
  const std::string layout = names_layout(modifiers.stag) ? modifiers.stag : "axb";

  Case c;
  c.window = window;
  c.free_layout = !names_layout(modifiers.stag) && !names_layout(modifiers.dtag);
  c.problem.op = static_cast<Operator>(static_cast<std::size_t>(one_axis) + window.size() - 1);
  c.problem.inputs = {
      tagged(type, per_axis(window, &Axis::input, {batch, input_channels}), layout)};
  c.problem.outputs = {tagged(type, per_axis(window, &Axis::output, {batch, output_channels}),
                              modifiers.dtag, layout)};
  return c;
}

Dims per_axis(const Window& window, std::int64_t Axis::* field, Dims leading) {
  for (const Axis& axis : window) leading.push_back(axis.*field);
  return leading;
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
