#pragma once

// What a fold keeps and does. Sums are in float64, so they neither drift nor overflow.
//
//   State                      What a thread holds for a line.
//   start(line)                The state of no elements.
//   prepare(values)            Changes loaded values, before they are added.
//   add(state, x, position)    Positions rise.
//   operator()(a, b)           Merges two states, in either order.
//   finish(state, line)        Writes a line's results.

#include <cfloat>

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/fold.h"

namespace ranvier::backends::cuda {

struct FoldBase {
  const FoldArguments& arguments;

  template <int Count>
  RANVIER_DEVICE void prepare(float (& /*values*/)[Count]) const {}

 protected:
  template <int Count, class Function>
  static RANVIER_DEVICE void change(float (&values)[Count], const Function& function) {
    unrolled<Count>([&](int i) { values[i] = function(values[i]); });
  }

  RANVIER_DEVICE bool is(FoldKind kind) const { return arguments.kind == kind; }

  RANVIER_DEVICE void write(Index line, double value) const {
    const Strided& to = arguments.values;
    if (to.data != nullptr)
      store_element(to.data, to.type, to.at.offset(line), static_cast<float>(value));
  }
};

struct SumFold : FoldBase {
  using State = double;

  RANVIER_DEVICE State start(Index /*line*/) const { return 0; }

  template <int Count>
  RANVIER_DEVICE void prepare(float (&values)[Count]) const {
    if (is(FoldKind::norm_1)) change(values, [](float x) { return fabsf(x); });
    if (is(FoldKind::all)) change(values, [](float x) { return x == 0; });
    if (is(FoldKind::any) || is(FoldKind::count_nonzero))
      change(values, [](float x) { return x != 0; });
  }

  RANVIER_DEVICE void add(State& sum, float x, Index /*position*/) const {
    sum = fma(double{x}, is(FoldKind::norm_2) ? double{x} : 1.0, sum);
  }
  RANVIER_DEVICE State operator()(State a, State b) const { return a + b; }

  RANVIER_DEVICE void finish(State sum, Index line) const {
    if (is(FoldKind::mean)) sum /= static_cast<double>(arguments.length);
    if (is(FoldKind::norm_2)) sum = sqrt(sum);
    if (is(FoldKind::all)) sum = sum == 0;
    write(line, sum);
  }
};

struct PowerFold : FoldBase {
  using State = double;

  static __device__ __noinline__ double power(double x, double y) { return pow(x, y); }

  RANVIER_DEVICE State start(Index /*line*/) const { return 0; }
  RANVIER_DEVICE void add(State& sum, float x, Index /*position*/) const {
    sum += power(fabsf(x), arguments.parameter);
  }
  RANVIER_DEVICE State operator()(State a, State b) const { return a + b; }
  RANVIER_DEVICE void finish(State sum, Index line) const {
    write(line, power(sum, 1 / arguments.parameter));
  }
};

struct ProductFold : FoldBase {
  using State = double;

  RANVIER_DEVICE State start(Index /*line*/) const { return 1; }
  RANVIER_DEVICE void add(State& product, float x, Index /*position*/) const { product *= x; }
  RANVIER_DEVICE State operator()(State a, State b) const { return a * b; }
  RANVIER_DEVICE void finish(State product, Index line) const { write(line, product); }
};

/// The first NaN, or else the first of the greatest values. A least one is sought as its negative.
struct ExtremeFold : FoldBase {
  struct State {
    float value;
    Index position;
  };

  /// If nothing beats it, every element is -infinity and the first one wins.
  RANVIER_DEVICE State start(Index /*line*/) const { return {-INFINITY, 0}; }

  template <int Count>
  RANVIER_DEVICE void prepare(float (&values)[Count]) const {
    if (is(FoldKind::least_size) || is(FoldKind::greatest_size))
      change(values, [](float x) { return fabsf(x); });
    if (negates()) change(values, [](float x) { return -x; });
  }

  RANVIER_DEVICE void add(State& best, float x, Index position) const {
    if (beats(x, best.value)) best = {x, position};
  }
  RANVIER_DEVICE State operator()(State a, State b) const {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position) ? a : b;
  }

  RANVIER_DEVICE void finish(State best, Index line) const {
    write(line, negates() ? -best.value : best.value);
    const Strided& to = arguments.indices;
    if (to.data != nullptr) static_cast<Index*>(to.data)[to.at.offset(line)] = best.position;
  }

 private:
  static RANVIER_DEVICE bool beats(float a, float b) { return !(a <= b) && !isnan(b); }
  RANVIER_DEVICE bool negates() const { return is(FoldKind::minimum) || is(FoldKind::least_size); }
};

/// Sums about the first element of the group, which every thread reads. However far that is from
/// the mean, the variance loses no more than a factor of the count, of float64's precision.
struct MomentsFold : FoldBase {
  struct State {
    double pivot;
    double sum;
    double squares;
  };

  RANVIER_DEVICE State start(Index line) const {
    if (is(FoldKind::mean_square)) return {};
    const Addressing& lines = arguments.launch.across ? arguments.input.at : arguments.other;
    const Index first = arguments.group == 1 ? line : line - line % arguments.group;
    return {load_element(arguments.input.data, arguments.input.type, lines.offset(first)), 0, 0};
  }

  RANVIER_DEVICE void add(State& state, float x, Index /*position*/) const {
    const double distance = x - state.pivot;
    state.sum += distance;
    state.squares = fma(distance, distance, state.squares);
  }
  RANVIER_DEVICE State operator()(State a, State b) const {
    return {a.pivot, a.sum + b.sum, a.squares + b.squares};
  }

  RANVIER_DEVICE void finish(State state, Index line) const {
    const auto count = static_cast<double>(arguments.length * arguments.group);
    const double offset = is(FoldKind::mean_square) ? 0 : state.sum / count;
    const double variance = state.squares / count - offset * offset;
    const double scale = parameter(arguments.weight, line, 1) *
                         rsqrt((variance < 0 ? 0 : variance) + arguments.parameter);
    const auto centre = static_cast<float>(state.pivot + offset);
    const double rest = state.pivot - centre + offset;
    arguments.planes.centre[line] = centre;
    arguments.planes.scale[line] = static_cast<float>(2 * scale);
    arguments.planes.shift[line] =
        static_cast<float>(parameter(arguments.bias, line, 0) - (rest == 0 ? 0 : rest * scale));
  }

 private:
  static RANVIER_DEVICE double parameter(const Strided& from, Index line, double otherwise) {
    return from.data == nullptr ? otherwise
                                : load_element(from.data, from.type, from.at.offset(line));
  }
};

/// The sum of exp(x - peak), where the peak is an element near the greatest so far.
struct SoftmaxFold : FoldBase {
  struct State {
    float peak;
    double sum;
  };

  /// A finite start keeps -infinity from meeting itself.
  RANVIER_DEVICE State start(Index /*line*/) const { return {-FLT_MAX, 0}; }

  RANVIER_DEVICE void add(State& state, float x, Index /*position*/) const {
    // Moving the peak for every new record would pile up roundings along a rising line.
    if (x > state.peak + 1) state = {x, state.sum * __expf(state.peak - x)};
    state.sum += __expf(x - state.peak);
  }
  RANVIER_DEVICE State operator()(State a, State b) const {
    const float peak = fmaxf(a.peak, b.peak);
    return {peak, __dadd_rn(a.sum * expf(a.peak - peak), b.sum * expf(b.peak - peak))};
  }

  RANVIER_DEVICE void finish(State state, Index line) const {
    arguments.planes.centre[line] = state.peak;
    if (is(FoldKind::softmax)) {
      arguments.planes.scale[line] = static_cast<float>(1 / state.sum);
    } else {
      arguments.planes.shift[line] = -logf(static_cast<float>(state.sum));
    }
  }
};

}  // namespace ranvier::backends::cuda
