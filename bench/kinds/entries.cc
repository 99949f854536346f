#include "kinds/entries.h"

#include <algorithm>

namespace ranvier::bench {
namespace {

constexpr std::string_view digits = "-.0123456789";

std::size_t number_length(std::string_view text) {
  const std::size_t end = std::min(text.find_first_not_of(digits), text.size());
  if (!text.substr(end).starts_with("e-")) return end;
  return std::min(text.find_first_not_of(digits, end + 1), text.size());
}

}  // namespace

Entries::Entries(std::string_view text, std::string_view known) {
  const auto keys = split(known, ' ');
  while (!text.empty()) {
    const std::string key(text.substr(0, text.find_first_of(digits)));
    if (std::ranges::count(keys, key) == 0) fail("unknown key '", key, "'; the keys are ", known);
    text.remove_prefix(key.size());
    const auto number = text.substr(0, number_length(text));
    text.remove_prefix(number.size());
    if (!values_.emplace(key, number).second) fail(key, " is given twice");
  }
}

std::optional<std::int64_t> Entries::find(const std::string& key, std::int64_t least) const {
  if (!values_.contains(key)) return {};
  return parse_size(values_.at(key), key, least);
}

std::int64_t Entries::required(const std::string& key) const {
  if (const auto value = find(key)) return *value;
  fail(key, " is missing");
}

double Entries::real(const std::string& key, double fallback) const {
  return values_.contains(key) ? parse_real(values_.at(key), key) : fallback;
}

std::int64_t Entries::batch(const Modifiers& modifiers) const {
  const auto own = find("mb").value_or(2);
  const auto forced = modifiers.mb.empty() ? 0 : parse_size(modifiers.mb, "--mb", 0);
  return forced != 0 ? forced : own;
}

Dims Entries::image_shape(const Modifiers& modifiers, char side) const {
  Dims shape{batch(modifiers), required("ic")};
  const auto size_of_axis = [&](char letter) { return find({side, letter}); };
  for (const auto size : spatial_axes<std::int64_t>(size_of_axis)) shape.push_back(size);
  return shape;
}

std::string image_entries(const Dims& shape) {
  return concat("mb", shape[0], "ic", shape[1], "ih", shape[2]);
}

}  // namespace ranvier::bench
