#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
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

/// One output of a convolution or a matrix product, with its zero points, scales and bias.
class ProductSum {
 public:
  /// `index` is the output's, and `channel` one of its coordinates.
  ProductSum(const Case& c, const Data& data, const Dims& index, std::int64_t channel);

  void add(double input, double weight) {
    sum_.add((input - input_zero_) * (weight - weight_zero_));
  }
  Expected expected() const;

 private:
  Sum sum_;
  double input_zero_ = 0;
  double weight_zero_ = 0;
  std::optional<double> scale_;  ///< Of a sum of integers.
  double bias_;
};

/// One kind of problem: benchdnn calls it a driver.
struct Kind {
  std::string_view name;
  std::string_view help;
  std::string_view modifiers;  ///< The names of those that apply, separated by spaces.

  Case (*parse)(std::string_view descriptor, const Modifiers& modifiers);
  /// Null for a kind that is checked against Ranvier's reference candidate.
  Expected (*expect)(const Case& c, const Data& data, const Dims& index) = nullptr;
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
extern const Kind deconv_kind;
extern const Kind lnorm_kind;
extern const Kind gnorm_kind;
extern const Kind bnorm_kind;
extern const Kind lrn_kind;
extern const Kind softmax_kind;
extern const Kind attention_kind;
extern const Kind binary_kind;
extern const Kind prelu_kind;
extern const Kind sum_kind;
extern const Kind concat_kind;
extern const Kind shuffle_kind;
extern const Kind reduction_kind;
extern const Kind resampling_kind;
extern const Kind rnn_kind;
extern const Kind weight_only_kind;
extern const Kind op_kind;

std::span<const Kind* const> kind_list();

double flops(const Case& c);
/// The size of all that a run reads and writes.
double bytes_moved(const Case& c);

/// `--dir`. A gradient takes neither post-ops nor integers.
Pass parse_pass(const Modifiers& modifiers);

/// What convolutions and products share: adds the bias and the post-ops to a case that has its two
/// operands and its output, and settles how it is called.
void finish_weighted_case(const Modifiers& modifiers, int channel_dim, bool is_layer, Case& c);

/// Completes a case that has its operator, options and inputs: infers its outputs, adds the
/// post-ops, and describes it as `summary` and its formats.
void finish_case(const Modifiers& modifiers, std::string_view summary, Case& c);

/// The tensors of "2x3:1x3". `--stag` and `--sdt` give one value for all of them, or one for each.
std::vector<TensorDesc> parse_tensors(std::string_view descriptor, const Modifiers& modifiers);
/// The same, for a kind that takes exactly `count`.
std::vector<TensorDesc> parse_tensors(std::string_view descriptor, const Modifiers& modifiers,
                                      std::size_t count);

/// The layouts and types that were asked for, each after a space, to end a short description.
std::string describe_formats(const Modifiers& modifiers);

/// The `expect` of the kinds that take each element as it is.
Expected same_element(const Case& c, const Data& data, const Dims& index);
/// The dimensions of a batch of feature maps.
std::string draw_feature_maps(Random& random);
/// The same, in NCHW or channels-last.
Dims draw_images(Random& random, Modifiers& modifiers);
/// The rows of a transformer's activations.
Dims draw_tokens(Random& random);

}  // namespace ranvier::bench
