#pragma once

// What the plain float64 references share. They use none of the loops and kernels that they check.

#include "core/layout.h"
#include "ops/operator.h"

namespace ranvier::ops {

double load_element(const std::byte* data, DataType type, Index offset);
void store_element(std::byte* data, DataType type, Index offset, double value);

/// The value of an 8-bit `type` for a number that has been divided by its scale.
double quantized(double quotient, double zero_point, DataType type);

/// A reference that gives each element of its first output by itself.
class ElementReference : public Computation {
 public:
  /// `terms` is the work for one element.
  ElementReference(const Problem& problem, double terms);

  /// Applies the problem's epilogue to each `element`, and rounds once.
  void run(const Call& call) const final;

 protected:
  /// The element of an input, broadcast to the rank of `index`.
  double broadcast_input(const Call& call, int input, const Dims& index) const;

  const Problem& problem_;

 private:
  virtual double element(const Call& call, const Dims& index) const = 0;
};

}  // namespace ranvier::ops
