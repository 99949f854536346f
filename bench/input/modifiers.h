#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ranvier/list.h"
#include "ranvier/tensor_desc.h"

namespace ranvier::bench {

struct Kind;

/// The options that shape a problem, as they were written. An empty one was not given.
struct Modifiers {
  const Kind* kind = nullptr;
  std::string dir, alg, alpha, beta, mb;
  std::string dt, sdt, ddt, bia_dt;
  std::string stag, wtag, dtag;
  std::string post_ops, attr_scales, zero_points, fpmath, weights;
  std::string axis, flags, skip, scales, group, p, mask, direction, set;
};

struct Modifier {
  std::string_view name;
  std::string Modifiers::* value;
  std::string_view help;
};

/// The one list that the command line, the files and the help text share.
std::span<const Modifier> modifier_list();

/// Applies one `--name=value`, or a kind's flag.
void apply_option(std::string_view token, Modifiers& modifiers);

/// Every combination of the values that are lists, such as `--stag=abx,axb`.
std::vector<Modifiers> combinations(const Modifiers& modifiers);

/// The pieces of "abx:axb". A single one stands for all `count`.
std::vector<std::string> one_for_each(std::string_view text, std::size_t count,
                                      std::string_view option);

/// The position of `text` among `names`, in either case. Empty text gives the first.
std::size_t parse_choice(std::string_view text, List<std::string_view> names,
                         std::string_view option);

template <class Value>
struct Choice {
  std::string_view name;
  Value value;
};

template <class Value, std::size_t Count>
const Choice<Value>& parse_choice(std::string_view text, const Choice<Value> (&choices)[Count],
                                  std::string_view option) {
  std::vector<std::string_view> names;
  for (const auto& choice : choices) names.push_back(choice.name);
  return choices[parse_choice(text, names, option)];
}

/// "f32", "bf16", "u8" and so on. Empty text gives `fallback`.
DataType parse_type(std::string_view text, DataType fallback = DataType::float32);

struct ProductTypes {
  DataType source;
  DataType weights;
  DataType destination;
};

/// "u8:s8:f32", or one type for all three.
ProductTypes parse_product_types(std::string_view text);

/// Whether `tag` asks for a layout. Neither an empty one nor "any" does.
bool names_layout(std::string_view tag);

/// A tensor in the layout that `tag` names, or else in `fallback`'s. An "x" in a tag stands for
/// the dimensions that it leaves out.
TensorDesc tagged(DataType type, const Dims& shape, std::string_view tag,
                  std::string_view fallback = "abx");

}  // namespace ranvier::bench
