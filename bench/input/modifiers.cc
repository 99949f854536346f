#include "input/modifiers.h"

#include <utility>

#include "kinds/kind.h"
#include "text.h"

namespace ranvier::bench {
namespace {

constexpr Modifier all_modifiers[] = {
    {"alg", &Modifiers::alg,
     "conv: auto, direct or wino; pool: max, avg_np or avg_p; eltwise: an activation"},
    {"alpha", &Modifiers::alpha, "The activation's first parameter"},
    {"beta", &Modifiers::beta, "The activation's second parameter"},
    {"mb", &Modifiers::mb, "Replaces the batch size"},
    {"dt", &Modifiers::dt, "The data type: f32 or bf16"},
    {"sdt", &Modifiers::sdt, "A reorder's source type"},
    {"ddt", &Modifiers::ddt, "A reorder's destination type"},
    {"bia-dt", &Modifiers::bia_dt, "The bias's type, or undef for no bias"},
    {"stag", &Modifiers::stag, "The input's layout: abx, axb, nchw, nhwc, nChw16c, ..."},
    {"wtag", &Modifiers::wtag, "The layout that the weights arrive in"},
    {"dtag", &Modifiers::dtag, "The output's layout"},
    {"attr-post-ops", &Modifiers::post_ops, "Fused steps, such as add:f32:per_tensor+relu"},
    {"weights", &Modifiers::weights,
     "packed (ahead of time), raw (nothing is kept), planned or unchecked (raw, with a plan)"},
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

DataType parse_type(std::string_view text, DataType fallback) {
  if (text.empty()) return fallback;
  if (text == "f32") return DataType::float32;
  if (text == "bf16") return DataType::bfloat16;
  fail("a data type must be f32 or bf16, not '", text, "'");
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
