#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <string_view>

#include "case.h"
#include "input/modifiers.h"
#include "measure/data.h"
#include "random.h"

namespace ranvier::bench {

/// One output in float64, before the epilogue.
struct Expected {
  double value = 0;
  /// What the rounding error of a sum is measured against. Zero for an exact result.
  double scale = 0;
};

class Sum {
 public:
  void add(double term) {
    total_ += term;
    squares_ += term * term;
  }
  /// A total that happens to cancel is measured against the size that such totals usually have.
  Expected expected(double divisor = 1) const {
    return {total_ / divisor, std::max(std::abs(total_), std::sqrt(squares_)) / divisor};
  }

 private:
  double total_ = 0;
  double squares_ = 0;
};

/// One kind of problem: benchdnn calls it a driver.
struct Kind {
  std::string_view name;
  std::string_view help;
  std::string_view modifiers;  ///< The names of those that apply, separated by spaces.

  Case (*parse)(std::string_view descriptor, const Modifiers& modifiers);
  Expected (*expect)(const Case& c, const Data& data, const Dims& index);
  /// A realistic descriptor, and the modifiers that it needs.
  std::string (*draw)(Random& random, Modifiers& modifiers);
  /// The operations of the plain algorithm. Null for a kind that is bound by memory.
  double (*flops)(const Case& c) = nullptr;
};

extern const Kind conv_kind;
extern const Kind matmul_kind;
extern const Kind pool_kind;
extern const Kind eltwise_kind;
extern const Kind reorder_kind;

std::span<const Kind* const> kind_list();

double flops(const Case& c);
/// The size of all inputs and the output.
double bytes_moved(const Case& c);

/// What convolutions and products share: adds the bias and the post-ops to a case that has its two
/// operands and its output, and settles how it is called.
void finish_weighted_case(const Modifiers& modifiers, int channel_dim, bool is_layer, Case& c);

/// The layouts and types that were asked for, each after a space, to end a short description.
std::string describe_formats(const Modifiers& modifiers);

/// The `expect` of the kinds that take each element as it is.
Expected same_element(const Case& c, const Data& data, const Dims& index);
/// The dimensions of a batch of feature maps.
std::string draw_feature_maps(Random& random);

}  // namespace ranvier::bench
