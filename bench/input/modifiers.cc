#include "input/modifiers.h"

#include <cctype>
#include <utility>

#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

constexpr Modifier all_modifiers[] = {
    {"dir", &Modifiers::dir, "The pass: FWD_I, or the gradients BWD_D, BWD_W, BWD_WB and BWD_DW"},
    {"alg", &Modifiers::alg, "The algorithm, activation or operator, by kind"},
    {"alpha", &Modifiers::alpha, "The activation's first parameter"},
    {"beta", &Modifiers::beta, "The activation's second parameter"},
    {"mb", &Modifiers::mb, "Replaces the batch size"},
    {"dt", &Modifiers::dt,
     "The data type: f32, bf16 or f16; or a product's three, such as u8:s8:u8"},
    {"sdt", &Modifiers::sdt, "The inputs' types: f32, bf16, f16, u8, s8, s64 or bool"},
    {"ddt", &Modifiers::ddt, "A reorder's destination type"},
    {"bia-dt", &Modifiers::bia_dt, "The bias's type, or undef for no bias"},
    {"stag", &Modifiers::stag, "The input's layout: abx, axb, nchw, nhwc, nChw16c, ..."},
    {"wtag", &Modifiers::wtag, "The layout that the weights arrive in"},
    {"dtag", &Modifiers::dtag, "The output's layout"},
    {"attr-post-ops", &Modifiers::post_ops, "Fused steps, such as add:f32:per_tensor+relu"},
    {"attr-scales", &Modifiers::attr_scales,
     "The scales of 8-bit tensors, such as src:common:0.5+wei:per_oc+dst:common:2"},
    {"attr-zero-points", &Modifiers::zero_points,
     "Their zero points, such as src:common:128+dst:common:3"},
    {"attr-fpmath", &Modifiers::fpmath,
     "What f32 operands may be rounded to: strict, tf32 or bf16"},
    {"weights", &Modifiers::weights,
     "packed (ahead of time), raw (nothing is kept), planned or unchecked (raw, with a plan)"},
    {"axis", &Modifiers::axis, "The dimension of a softmax or a concat"},
    {"flags", &Modifiers::flags,
     "A norm's letters: C scale, H shift, G given statistics, M root mean square; "
     "Z for zero points of integer weights; or none"},
    {"skip", &Modifiers::skip,
     "A residual that a norm adds first: none, add, or keep (the sum too)"},
    {"scales", &Modifiers::scales, "The factors of a sum, such as 1:0.5"},
    {"group", &Modifiers::group,
     "The channels in each group of a shuffle, or the weights that share a scale"},
    {"p", &Modifiers::p, "The power of a reduction's norm"},
    {"mask", &Modifiers::mask, "Attention's mask: none, causal, padding, bias or bool"},
    {"direction", &Modifiers::direction, "A recurrent layer's: left2right or concat (both ways)"},
    {"set", &Modifiers::set, "The options of an --op, such as pad:1:1+mode:reflect"},
};

}  // namespace

std::span<const Modifier> modifier_list() { return all_modifiers; }

void apply_option(std::string_view token, Modifiers& modifiers) {
  const auto equals = token.find('=');
  std::string_view key = token.substr(0, equals).substr(2);
  if (key == "tag") key = "stag";

  std::string known = "--reset";
  for (const Kind* kind : kind_list()) {
    if (token.substr(2) == kind->name) {
      modifiers.kind = kind;
      return;
    }
    known += concat(" --", kind->name);
  }
  for (const Modifier& modifier : all_modifiers) {
    if (key == modifier.name && equals != std::string_view::npos) {
      modifiers.*modifier.value = token.substr(equals + 1);
      return;
    }
    known += concat(" --", modifier.name, "=");
  }
  fail("unknown option; a file may hold ", known);
}

std::vector<Modifiers> combinations(const Modifiers& modifiers) {
  std::vector<Modifiers> result{modifiers};
  for (const Modifier& modifier : all_modifiers) {
    std::vector<Modifiers> longer;
    for (const Modifiers& partial : result) {
      for (const auto& value : split(modifiers.*modifier.value, ',')) {
        longer.emplace_back(partial).*modifier.value = value;
      }
    }
    result = std::move(longer);
  }
  return result;
}

std::vector<std::string> one_for_each(std::string_view text, std::size_t count,
                                      std::string_view option) {
  std::vector<std::string> pieces = split(text, ':');
  if (pieces.size() == 1) pieces.resize(count, std::string(text));
  if (pieces.size() != count)
    fail(option, " has ", pieces.size(), " values for ", count, " tensors");
  return pieces;
}

std::size_t parse_choice(std::string_view text, List<std::string_view> names,
                         std::string_view option) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::string known;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (text.empty() || std::ranges::equal(text, names[i], {}, lower, lower)) return i;
    known += concat(i == 0 ? "" : i + 1 < names.size() ? ", " : " or ", names[i]);
  }
  fail(option, " must be ", known, ", not '", text, "'");
}

DataType parse_type(std::string_view text, DataType fallback) {
  constexpr Choice<DataType> types[] = {{"f32", DataType::float32}, {"bf16", DataType::bfloat16},
                                        {"f16", DataType::float16}, {"u8", DataType::uint8},
                                        {"s8", DataType::int8},     {"s32", DataType::int32},
                                        {"s64", DataType::int64},   {"bool", DataType::boolean}};
  return text.empty() ? fallback : parse_choice(text, types, "a data type").value;
}

ProductTypes parse_product_types(std::string_view text) {
  const auto types = one_for_each(text, 3, "--dt");
  return {parse_type(types[0]), parse_type(types[1]), parse_type(types[2])};
}

bool names_layout(std::string_view tag) { return !tag.empty() && tag != "any"; }

TensorDesc tagged(DataType type, const Dims& shape, std::string_view tag,
                  std::string_view fallback) {
  std::string letters(names_layout(tag) ? tag : fallback);
  if (letters == "abx") return {type, shape};
  if (const auto x = letters.find('x'); x != std::string::npos) {
    std::string left_out;
    for (int dim = 0; dim < shape.size(); ++dim) {
      const std::string spellings{static_cast<char>('a' + dim), static_cast<char>('A' + dim)};
      if (letters.find_first_of(spellings) == std::string::npos) left_out += spellings.front();
    }
    letters.replace(x, 1, left_out);
  }
  return TensorDesc::from_tag(type, shape, letters);
}

}  // namespace ranvier::bench
