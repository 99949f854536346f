#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ranvier/epilogue.h"
#include "ranvier/names.h"

namespace ranvier {

/// The result is `activation(epilogue(input))`.
struct ElementwiseOptions {
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [epilogue, activation] = self;
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

/// What a division does with its quotient.
enum class RoundingMode : std::uint8_t { none, trunc, floor };

template <>
struct Names<RoundingMode> {
  static constexpr std::string_view values[] = {"none", "trunc", "floor"};
};

/// For the operators that take each output element from their inputs' elements at that index, after
/// broadcasting. Fused steps need a floating-point result.
struct MapOptions {
  double alpha = 1;  ///< add and sub only: scales the second operand.
  RoundingMode rounding_mode = RoundingMode::none;  ///< div only.
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [alpha, rounding_mode, epilogue, activation] = self;
    visit("alpha", alpha);
    visit("rounding_mode", rounding_mode);
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

struct ScaledSumOptions {
  std::vector<double> scales{};  ///< One for each input. All are 1 if left out.
  Epilogue epilogue{};
  ActivationFn activation{};

  static void fields(auto& self, auto&& visit) {
    auto& [scales, epilogue, activation] = self;
    visit("scales", scales);
    visit("epilogue", epilogue);
    visit("activation", activation);
  }
};

}  // namespace ranvier
