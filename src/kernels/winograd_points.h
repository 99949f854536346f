#pragma once

// The constants of Winograd's transforms, derived at compile time from their points: 0, infinity,
// and pairs ±p. A pair shares the even and the odd half of each polynomial, which halves the work.

#include <array>

namespace ranvier::kernels {

template <int Points>
struct WinogradPoints {
  static constexpr int pairs = (Points - 2) / 2;
  using Polynomial = std::array<double, pairs + 1>;  // In x squared, lowest power first.

  /// p squared. Reciprocal pairs balance the transforms: for six points, ±1/√2 and ±√2 give a
  /// quarter of the error of the textbook's ±1 and ±2.
  static constexpr double square(int pair) {
    constexpr double squares[3][3] = {{1}, {0.5, 2}, {1, 0.25, 4}};
    return squares[pairs - 1][pair];
  }

  static constexpr double power(int pair, int exponent) {
    double root = 1;
    for (int i = 0; i < 10; ++i) root = (root + square(pair) / root) / 2;
    double result = exponent % 2 == 1 ? root : 1;
    for (int i = 0; i < exponent / 2; ++i) result *= square(pair);
    return result;
  }

  /// The product of (x² - p²) over the pairs but `skipped`.
  static constexpr Polynomial vanishing(int skipped = -1) {
    Polynomial result{1};
    for (int pair = 0; pair < pairs; ++pair) {
      if (pair == skipped) continue;
      for (int k = pairs; k >= 0; --k)
        result[k] = (k > 0 ? result[k - 1] : 0) - square(pair) * result[k];
    }
    return result;
  }

  /// Lagrange's weight of the point 0, and of either point of a pair. The output transform takes
  /// them, where they cost nothing.
  static constexpr double weight_at_zero() { return 1 / vanishing()[0]; }
  static constexpr double weight(int pair) {
    double distance = 2 * square(pair);
    for (int other = 0; other < pairs; ++other)
      distance *= other == pair ? 1 : square(pair) - square(other);
    return 1 / distance;
  }
};

}  // namespace ranvier::kernels
