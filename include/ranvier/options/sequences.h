#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ranvier/names.h"

namespace ranvier {

/// A boolean mask is true where a query may see a key; any other is added to the scores.
struct AttentionOptions {
  bool is_causal = false;         ///< Query i sees the keys up to i + causal_offset.
  std::optional<double> scale{};  ///< If left out, 1 / sqrt(head size).
  bool enable_gqa = false;  ///< Neighbouring heads of the query share a head of the key and value.
  std::int64_t causal_offset = 0;  ///< The keys that came before the first query, in a cache.

  static void fields(auto& self, auto&& visit) {
    auto& [is_causal, scale, enable_gqa, causal_offset] = self;
    visit("is_causal", is_causal);
    visit("scale", scale);
    visit("enable_gqa", enable_gqa);
    visit("causal_offset", causal_offset);
  }
};

enum class Nonlinearity : std::uint8_t { tanh, relu };

template <>
struct Names<Nonlinearity> {
  static constexpr std::string_view values[] = {"tanh", "relu"};
};

/// The weights are listed as PyTorch does: for each layer and direction, the input's weights and
/// the hidden state's, their two biases if `has_biases`, and an LSTM's projection if it has one.
struct RecurrentOptions {
  bool has_biases = true;
  std::int64_t num_layers = 1;
  bool bidirectional = false;
  bool batch_first = false;
  Nonlinearity nonlinearity = Nonlinearity::tanh;  ///< rnn only.

  static void fields(auto& self, auto&& visit) {
    auto& [has_biases, num_layers, bidirectional, batch_first, nonlinearity] = self;
    visit("has_biases", has_biases);
    visit("num_layers", num_layers);
    visit("bidirectional", bidirectional);
    visit("batch_first", batch_first);
    visit("nonlinearity", nonlinearity);
  }
};

}  // namespace ranvier
