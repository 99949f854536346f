#include "input/quantization.h"

#include <cmath>
#include <optional>

#include "text.h"

namespace ranvier::bench {
namespace {

/// One part of "src:common:0.5+wei:per_oc".
struct Attribute {
  bool varies = false;
  std::optional<float> value{};
};

/// `varying` is the policy besides "common" that this argument takes, if any.
std::optional<Attribute> find_attribute(const std::string& text, std::string_view option,
                                        std::string_view argument, std::string_view varying = {}) {
  if (text.empty()) return {};
  for (const auto& part : split(text, '+')) {
    const auto fields = split(part, ':');
    if (fields.size() < 2 || fields.size() > 3)
      fail(option, " must have the form ARGUMENT:POLICY[:VALUE], not '", part, "'");
    parse_choice(fields[0], {"src", "wei", "dst"}, concat("an argument of ", option));
    if (fields[0] != argument) continue;
    std::vector<std::string_view> policies{"common"};
    if (!varying.empty()) policies.push_back(varying);
    Attribute attribute{parse_choice(fields[1], policies, concat(option, " for ", argument)) == 1};
    if (fields.size() == 3) attribute.value = parse_real(fields[2], concat("a value of ", option));
    return attribute;
  }
  return {};
}

/// A zero point with no value lies a little off the middle of its type.
float zero_point_of(const Attribute& attribute, DataType type) {
  const float lowest = type == DataType::int8 ? -128 : 0;
  const float value = attribute.value.value_or(lowest + 120);
  if (value != std::floor(value) || value < lowest || value > lowest + 255)
    fail("--attr-zero-points has ", value, ", which is no ", name(type));
  return value;
}

struct Operand {
  std::string_view name;
  DataType type;
  std::string_view varying_policy;
  Dims varying_shape;
  Attribute usual_scale;
};

void append_parameters(const Modifiers& modifiers, const Operand& operand, Case& c) {
  const auto append = [&](const Attribute& attribute, DataType type, Range range) {
    c.ranges[c.problem.inputs.size()] = {range.centre, attribute.varies ? range.spread : 0};
    c.problem.inputs.emplace_back(type, attribute.varies ? operand.varying_shape : Dims{1});
  };
  const auto scale =
      find_attribute(modifiers.attr_scales, "--attr-scales", operand.name, operand.varying_policy);
  if (c.output().type() != DataType::int32) {
    const Attribute chosen = scale.value_or(operand.usual_scale);
    const float value = chosen.value.value_or(operand.usual_scale.value.value_or(1));
    append(chosen, DataType::float32, {value, value / 2});
  } else if (scale) {
    fail("--attr-scales does not apply to s32 results");
  } else {
    c.problem.inputs.emplace_back();
  }

  if (const auto zero_point = find_attribute(modifiers.zero_points, "--attr-zero-points",
                                             operand.name, operand.varying_policy)) {
    append(*zero_point, operand.type, {zero_point_of(*zero_point, operand.type), 8});
  } else {
    c.problem.inputs.emplace_back();
  }
}

}  // namespace

Quantization parse_quantization(const Modifiers& modifiers, std::string_view argument,
                                DataType type) {
  const auto scale = find_attribute(modifiers.attr_scales, "--attr-scales", argument);
  const auto zero_point = find_attribute(modifiers.zero_points, "--attr-zero-points", argument);
  if (!has_8_bits(type)) {
    if (scale || zero_point) fail(argument, " has a scale or a zero point, but is not u8 or s8");
    return {};
  }
  return {type, scale.value_or(Attribute{}).value.value_or(0.03F),
          zero_point ? std::lround(zero_point_of(*zero_point, type)) : 0};
}

void append_quantization(const Modifiers& modifiers, int channel_dim, Case& c) {
  const bool has_rows = c.window.empty();
  Dims rows = c.input(0).shape();
  rows.back() = 1;
  append_parameters(modifiers,
                    {.name = "src",
                     .type = c.input(0).type(),
                     .varying_policy = has_rows ? "per_row" : "",
                     .varying_shape = rows,
                     .usual_scale = {.value = 0.01F}},
                    c);
  append_parameters(
      modifiers,
      {.name = "wei",
       .type = c.input(weights_input).type(),
       .varying_policy = "per_oc",
       .varying_shape = {c.output().size(channel_dim)},
       .usual_scale = {.varies = true, .value = 0.012F / std::sqrt(static_cast<float>(c.depth))}},
      c);
}

}  // namespace ranvier::bench
