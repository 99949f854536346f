#include "ops/reference.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/checks.h"
#include "ops/map/map.h"

namespace ranvier::ops::map {
namespace {

/// A problem's inputs, as the type that it computes in.
class Inputs {
 public:
  explicit Inputs(const Problem& problem)
      : meaning_(meaning_of(problem)), descs_(aligned_inputs(problem)) {}

  const Meaning& meaning() const { return meaning_; }

  Index integer(const Call& call, int input, const Dims& index) const {
    const Index at = offset(input, index);
    if (descs_[input].type() == DataType::int64) return call.input<Index>(input)[at];
    return load_element(call.input(input), descs_[input].type(), at) != 0 ? 1 : 0;
  }

  double real(const Call& call, int input, const Dims& index) const {
    const DataType type = descs_[input].type();
    const auto value =
        type == DataType::int64
            ? static_cast<float>(integer(call, input, index))
            : static_cast<float>(load_element(call.input(input), type, offset(input, index)));
    if (input != meaning_.narrowed) return value;
    return meaning_.narrowed_to == DataType::float16 ? Float16::from_float(value).to_float()
                                                     : BFloat16::from_float(value).to_float();
  }

 private:
  Index offset(int input, const Dims& index) const {
    return Layout::broadcast(descs_[input], index.size()).offset(index);
  }

  Meaning meaning_;
  std::vector<TensorDesc> descs_;
};

/// The remainder with the divisor's sign, from the one with the dividend's.
template <class T>
T floored(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

double divide(double a, double b, RoundingMode mode) {
  if (mode == RoundingMode::none || b == 0) return a / b;
  // The result jumps where the quotient is whole, so the side is chosen as float32 chooses it.
  if (mode == RoundingMode::trunc) return std::trunc(static_cast<float>(a / b));
  const double rest = std::fmod(a, b);
  return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

double of_reals(Operator op, const MapOptions& options, double a, double b) {
  const double alpha = static_cast<float>(options.alpha);
  const double nan = std::numeric_limits<double>::quiet_NaN();
  switch (op) {
    case Operator::add: return a + alpha * b;
    case Operator::sub: return a - alpha * b;
    case Operator::mul: return a * b;
    case Operator::div: return divide(a, b, options.rounding_mode);
    case Operator::remainder: return floored(std::fmod(a, b), b);
    case Operator::fmod: return std::fmod(a, b);
    case Operator::pow: return std::pow(a, b);
    case Operator::minimum: return std::isunordered(a, b) ? nan : std::min(a, b);
    case Operator::maximum: return std::isunordered(a, b) ? nan : std::max(a, b);
    default: return a > 0 ? a : a * b;  // PReLU.
  }
}

/// Unsigned arithmetic wraps.
std::uint64_t bits(Index value) { return static_cast<std::uint64_t>(value); }

std::uint64_t power(Index base, Index exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? power(base, exponent & 1) : 0;
  if (exponent == 0) return 1;
  const std::uint64_t root = power(base, exponent / 2);
  return root * root * (exponent % 2 == 1 ? bits(base) : 1);
}

std::uint64_t of_integers(Operator op, const MapOptions& options, Index a, Index b) {
  const std::uint64_t alpha = bits(static_cast<Index>(options.alpha));
  const bool could_trap = b == 0 || b == -1;
  const Index rest = could_trap ? 0 : a % b;
  const bool steps_down = options.rounding_mode == RoundingMode::floor && floored(rest, b) != rest;
  switch (op) {
    case Operator::add: return bits(a) + alpha * bits(b);
    case Operator::sub: return bits(a) - alpha * bits(b);
    case Operator::mul: return bits(a) * bits(b);
    case Operator::div: return could_trap ? bits(a) * bits(b) : bits(a / b) - (steps_down ? 1 : 0);
    case Operator::remainder: return bits(floored(rest, b));
    case Operator::fmod: return bits(rest);
    case Operator::pow: return power(a, b);
    case Operator::minimum: return bits(std::min(a, b));
    default: return bits(std::max(a, b));
  }
}

template <class T>
bool holds(Operator op, T a, T b) {
  switch (op) {
    case Operator::eq: return a == b;
    case Operator::ne: return a != b;
    case Operator::lt: return a < b;
    case Operator::le: return a <= b;
    case Operator::gt: return a > b;
    case Operator::ge: return a >= b;
    case Operator::logical_and: return a != 0 && b != 0;
    case Operator::logical_or: return a != 0 || b != 0;
    case Operator::logical_xor: return (a != 0) != (b != 0);
    case Operator::logical_not: return a == 0;
    case Operator::isnan: return std::isnan(a);
    case Operator::isinf: return std::isinf(a);
    default: return of_integers(op, {}, a != 0, b != 0) != 0;  // Arithmetic on bools.
  }
}

class RealReference final : public ElementReference {
 public:
  explicit RealReference(const Problem& problem)
      : ElementReference(problem, 20.0 * own_inputs(problem)), inputs_(problem) {}

 private:
  double element(const Call& call, const Dims& index) const override {
    const auto input = [&](int i) { return inputs_.real(call, i, index); };
    if (problem_.op == Operator::where) return input(input(0) != 0 ? 1 : 2);
    if (problem_.op != Operator::scaled_sum)
      return of_reals(problem_.op, options_of<MapOptions>(problem_), input(0), input(1));
    const std::vector<double>& scales = options_of<ScaledSumOptions>(problem_).scales;
    double sum = 0;
    for (int i = 0, count = own_inputs(problem_); i < count; ++i)
      sum += (scales.empty() ? 1 : static_cast<float>(scales[i])) * input(i);
    return sum;
  }

  Inputs inputs_;
};

/// For results of int64 and bool, which no double comes between.
class ExactReference final : public Computation {
 public:
  explicit ExactReference(const Problem& problem) : problem_(problem), inputs_(problem) {}

  void check_values(const Call& call) const override {
    if (divides_integers(inputs_.meaning())) check_divisor(problem_, call);
  }

  void run(const Call& call) const override {
    const TensorDesc& output = problem_.outputs[0];
    for_each_index(output.shape(), [&](const Dims& index) {
      if (output.type() == DataType::int64) {
        call.output<Index>()[output.offset(index)] = element(call, index);
      } else {
        call.output<bool>()[output.offset(index)] = element(call, index) != 0;
      }
    });
  }

 private:
  Index element(const Call& call, const Dims& index) const {
    const auto integer = [&](int i) { return inputs_.integer(call, i, index); };
    const Operator op = problem_.op;
    if (op == Operator::where) return integer(integer(0) != 0 ? 1 : 2);
    const int second = own_inputs(problem_) - 1;
    if (inputs_.meaning().operands == DataType::float32)
      return holds(op, inputs_.real(call, 0, index), inputs_.real(call, second, index)) ? 1 : 0;
    if (inputs_.meaning().result == DataType::boolean)
      return holds(op, integer(0), integer(second)) ? 1 : 0;
    return static_cast<Index>(
        of_integers(op, options_of<MapOptions>(problem_), integer(0), integer(1)));
  }

  const Problem& problem_;
  Inputs inputs_;
};

}  // namespace

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return is_floating(problem.outputs[0].type()) ? offer<RealReference>(problem)
                                                : offer<ExactReference>(problem);
}

}  // namespace ranvier::ops::map
