#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "input/modifiers.h"
#include "text.h"

namespace ranvier::bench {

/// The numbers of a descriptor such as "mb1ic64ih56", by their keys.
class Entries {
 public:
  /// `known` lists the keys, separated by spaces.
  Entries(std::string_view text, std::string_view known);

  std::optional<std::int64_t> find(const std::string& key, std::int64_t least = 1) const;
  std::int64_t required(const std::string& key) const;
  double real(const std::string& key, double fallback) const;

  /// `--mb`, or else "mb", or else 2.
  std::int64_t batch(const Modifiers& modifiers) const;
  /// The batch, "ic", and the spatial sizes whose keys start with `side`: 'i' or 'o'.
  Dims image_shape(const Modifiers& modifiers, char side = 'i') const;

 private:
  std::map<std::string, std::string> values_;
};

/// The axes for which `axis('d')`, `axis('h')` and `axis('w')` give a value. The first that is
/// given stands for those after it.
template <class Value>
std::vector<Value> spatial_axes(const auto& axis) {
  const std::optional<Value> d = axis('d');
  const std::optional<Value> h = axis('h');
  const std::optional<Value> w = axis('w');
  if (d && h.has_value() != w.has_value()) fail("with id, give both ih and iw or neither");
  if (d) return {*d, h.value_or(*d), w.value_or(*d)};
  if (h) return {*h, w.value_or(*h)};
  if (w) return {*w};
  return {};
}

/// "mb1ic64ih56" for a batch of square images.
std::string image_entries(const Dims& shape);

}  // namespace ranvier::bench
