#pragma once

#include <functional>
#include <vector>

#include "support/check.h"

namespace ranvier::test {

/// Problems that between them reach every candidate of every operator, in NCHW and channels-last.
/// Their sizes leave partial vectors and tiles, and each is worth several threads.
std::vector<Case> samples();

/// A constant of this type, in an operator's own test file, adds that operator's samples.
struct MoreSamples {
  using Add = void (*)(Random& random, std::vector<Case>& cases);
  explicit MoreSamples(Add add) noexcept;
};

/// Calls `visit` with each plan of each sample.
void for_each_sample(const std::function<void(const Case&, const Plan&)>& visit);

/// Runs `given` in one call, through the cache.
Array run_once(const Case& given);

/// Whether two arrays with the same description hold the same bytes.
testing::AssertionResult have_same_bits(const Array& actual, const Array& expected);

}  // namespace ranvier::test
