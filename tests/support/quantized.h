#pragma once

#include "support/check.h"

namespace ranvier::test {

/// Int8 or uint8.
DataType byte_type(Random& random);

/// Gives a product that has only its input and weights random zero points, and mostly also scales,
/// a bias and steps. Scales are powers of two, so that float32 is exact and ties are common.
void add_random_quantization(Random& random, Case& given);

/// The weights of a `weight_only_linear` as real numbers, in row-major order.
std::vector<double> dequantized_weights(const Case& given);

/// Expects every result to equal the reference's.
void expect_exact(const Case& given);

}  // namespace ranvier::test
