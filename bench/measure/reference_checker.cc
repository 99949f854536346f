#include "measure/reference_checker.h"

#include <limits>
#include <vector>

#include "ranvier/plan.h"

namespace ranvier::bench {
namespace {

Tensor run_reference(const Case& c, const Data& data) {
  Problem problem = c.problem;
  const bool is_whole = c.checked_inputs.empty();
  if (!is_whole) {
    problem.inputs = c.checked_inputs;
    problem.outputs.clear();
  }
  const Plan plan(problem, "reference");
  std::vector<ConstView> inputs;
  inputs.reserve(problem.inputs.size());
  for (const TensorDesc& desc : problem.inputs) {
    inputs.push_back(desc.present() ? ConstView(data.inputs[inputs.size()].data(), desc)
                                    : ConstView());
  }
  std::vector<Tensor> outputs(plan.problem().outputs.begin(), plan.problem().outputs.end());
  if (is_whole) data.reset(outputs.front());
  plan.run(inputs, std::vector<View>(outputs.begin(), outputs.end()));
  return std::move(outputs.front());
}

double largest_finite(const Tensor& tensor) {
  double largest = std::numeric_limits<double>::min();
  const std::int64_t count = stored_count(tensor.desc());
  for (std::int64_t offset = 0; offset < count; ++offset) {
    const double size = std::abs(load(tensor, offset));
    if (std::isfinite(size) && size > largest) largest = size;
  }
  return largest;
}

/// The widest gap between neighbouring values of a 16-bit type, relative to them.
double relative_spacing(DataType type) {
  if (type == DataType::float16) return 0x1p-10;
  return type == DataType::bfloat16 ? 0x1p-7 : 0;
}

/// `expected` has the layout of `output`, or is a leading part of it. The error is absolute.
Verdict compare(const Tensor& output, const Tensor& expected, double radius) {
  const TensorDesc& desc = expected.desc();
  const bool is_whole = desc == output.desc();
  // The reference was rounded too, and may have landed on the other side of a tie.
  const double rounding = radius > 0 ? relative_spacing(desc.type()) : 0;
  Verdict verdict;
  const std::int64_t count = stored_count(desc);
  for (std::int64_t offset = 0; offset < count; ++offset) {
    const double right = load(expected, offset);
    const double actual = load(
        output, is_whole ? offset : output.desc().offset(index_at(desc, offset).value_or(Dims{})));
    const double difference = std::abs(actual - right);
    verdict.error = std::max(verdict.error, difference);
    if (difference <= radius || !verdict.fault.empty()) continue;
    const Bounded bounded{right, radius + rounding * std::abs(right)};
    if (!holds(actual, bounded, desc.type()) || std::isnan(actual)) {
      verdict.fault = describe_fault(index_at(desc, offset), actual, bounded);
    }
  }
  return verdict;
}

}  // namespace

ReferenceChecker::ReferenceChecker(const Case& c, const Data& data)
    : case_(c), expected_(run_reference(c, data)), largest_(largest_finite(expected_)) {}

Verdict ReferenceChecker::judge(const Tensor& output, const Tensor& second_opinion,
                                Standard standard) const {
  const DataType type = output.desc().type();
  const bool exact = case_.exact || type == DataType::int64 || type == DataType::boolean;
  const double share = exact ? 0 : sum_tolerance + slack_for(standard, type);
  Verdict verdict = compare(output, expected_, share * largest_);
  verdict.error /= largest_;
  if (verdict.fault.empty() && expected_.shape() != output.shape()) {
    verdict.fault =
        compare(output, second_opinion, slack_for(Standard::loose, type) * largest_).fault;
  }
  return verdict;
}

}  // namespace ranvier::bench
