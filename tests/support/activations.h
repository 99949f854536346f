#pragma once

#include <gtest/gtest.h>

#include <span>
#include <string>
#include <vector>

#include "ranvier/epilogue.h"

namespace ranvier::test {

/// Each activation with its defaults, and with the parameters that take other paths.
std::vector<ActivationFn> every_activation();

std::string describe(const ActivationFn& function);

/// Special values, every binade, the range where the functions bend, and the neighbours of 1.
std::vector<float> activation_arguments();

/// The error that the contract allows at `x`.
double activation_tolerance(Activation kind, float x, double expected);

/// Whether each `y` is `function` of its `x`, within the contract.
testing::AssertionResult meet_their_bounds(const ActivationFn& function, std::span<const float> x,
                                           std::span<const float> y);

}  // namespace ranvier::test
