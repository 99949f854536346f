#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "kinds/kind.h"
#include "measure/bounds.h"

namespace ranvier::bench {

struct Verdict {
  /// The largest difference from float64, over the largest output.
  double error = 0;
  /// The first element that is wrong. Empty if none is.
  std::string fault;
};

/// What a result is held to.
enum class Standard : std::uint8_t {
  contracts,  ///< Ranvier's accuracy contracts.
  loose,      ///< Enough to show that a peer computes the same thing.
};

/// On zero-mean data, the error of a sum is at most this share of the largest output.
inline constexpr double sum_tolerance = 1e-5;

/// What a standard adds to that share.
double slack_for(Standard standard, DataType type);
/// Whether an element of this type is within its bound.
bool holds(double actual, const Bounded& expected, DataType type);
/// With no index, the element is block padding.
std::string describe_fault(const std::optional<Dims>& index, double actual,
                           const Bounded& expected);

/// Compares outputs with float64 on a sample of their elements, since all would take too long.
class Checker {
 public:
  Checker(const Case& c, const Data& data);

  /// `second_opinion` is another contender's output, or else `output` again. The two are compared
  /// in full, and where they differ most, float64 decides.
  Verdict judge(const Tensor& output, const Tensor& second_opinion, Standard standard);

 private:
  void sample(std::int64_t offset);
  void sample_suspects(const Tensor& output, const Tensor& second_opinion);

  const Case& case_;
  const Data& data_;
  std::map<std::int64_t, Expected> samples_;  ///< By offset.
  double scale_ = 0;
};

}  // namespace ranvier::bench
