#pragma once

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/quantized.h"
#include "support/array.h"

namespace ranvier::test {

/// An operator with its inputs.
struct Case {
  Operator op{};
  Options options{};
  std::vector<Array> inputs{};
  /// The first output's layout and first contents. If left out, the layout is inferred.
  Array output{};

  bool has_weights() const { return op <= Operator::linear || ops::is_quantized_product(op); }
  /// Calls `change(epilogue, activation)` if the options have them.
  void change_steps(const std::function<void(Epilogue&, ActivationFn&)>& change);
  /// A copy of `output`, or if that is left out a new array with the `inferred` description.
  Array fresh_output(const TensorDesc& inferred) const;
  Problem problem(bool constant_weights = false) const;
  TensorDesc inferred_output() const { return infer_outputs(op, options, problem().inputs)[0]; }
  std::vector<ConstView> views() const { return {inputs.begin(), inputs.end()}; }

  /// Runs a plan, packing first if it wants that, into new outputs.
  std::vector<Array> run_all(const Plan& plan, Resources resources = {}) const;
  /// The first of those.
  Array run(const Plan& plan, Resources resources = {}) const {
    return run_all(plan, resources)[0];
  }
  Array run(std::string_view candidate = {}) const { return run(Plan(problem(), candidate)); }
};

/// What `plan` wants packed from these inputs. It may be empty.
Buffer packed_weights(const Plan& plan, List<ConstView> inputs);

/// Runs `given` as a layer on these tensors, and returns the candidate that it chose.
std::string_view run_as_layer(const Case& given, List<ConstView> views, const View& output);

/// Memory that starts as NaNs and ends at a guard page.
Array scratch_memory(std::size_t bytes);

inline Operator conv_of_rank(int rank) {
  return std::array{Operator::conv1d, Operator::conv2d, Operator::conv3d}.at(rank - 1);
}

/// Only products of narrow types need the instruction sets that are not their own `base_of`.
enum class Levels { bases, all };

/// Runs `body` once on each instruction set that the machine has, or just once if only the GPU is
/// being tested.
void for_each_isa(const std::function<void()>& body, Levels levels = Levels::bases);

/// Calls `visit` with the plan of each candidate but the reference. Weights are planned both as
/// raw and as constant.
void for_each_plan(const Case& given, const std::function<void(const Plan&)>& visit);

using ResultCheck = std::function<void(const Array&, std::string_view candidate)>;

/// Passes `check` the result of each candidate but the reference, on each instruction set and on
/// the GPU, whose candidates' names get the prefix "cuda_". With weights, it also runs them as
/// constants and as a layer.
void for_each_result(const Case& given, const ResultCheck& check);

/// Expects every result to be `expected`, in row-major order. NaN equals NaN.
void expect_values(const Case& given, const std::vector<double>& expected, double tolerance = 0);

/// Expects every result of a convolution or product to be within the contract: 1e-5 of each
/// element's sum of absolute products, or for Winograd of the largest in its image and channel.
void expect_accurate(const Case& given);

/// Adds random fused steps, with their operands and an output in a random layout.
void add_random_steps(Random& random, Case& given);

/// The most that rounding a float32 to `type` moves it. Beyond float16's range, that is infinite.
double rounding_error(DataType type, double value);

/// Whether each element is within its bound, or is the same infinity or NaN.
testing::AssertionResult are_close(const std::vector<double>& actual,
                                   const std::vector<double>& expected,
                                   const std::function<double(std::size_t)>& bound);
inline testing::AssertionResult are_equal(const std::vector<double>& actual,
                                          const std::vector<double>& expected) {
  return are_close(actual, expected, [](std::size_t) { return 0; });
}

/// Whether `body` throws an `Error` whose message has all of `words`.
testing::AssertionResult fails_with(const std::function<void()>& body,
                                    std::initializer_list<std::string_view> words);

}  // namespace ranvier::test
