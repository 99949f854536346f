#include "measure/checker.h"

#include <iomanip>
#include <limits>
#include <vector>

#include "text.h"

namespace ranvier::bench {
namespace {

double rounded(double value, DataType type) {
  if (type == DataType::int32) return value;
  if (has_8_bits(type)) return std::nearbyint(value);
  const auto single = static_cast<float>(value);
  if (type == DataType::float16) return Float16::from_float(single).to_float();
  return type == DataType::bfloat16 ? BFloat16::from_float(single).to_float() : single;
}

/// A share of the largest output.
double tolerance_of(const Case& c) {
  if (c.output().type() == DataType::int32) return 0;
  // Integers sum exactly, and only scaling them rounds.
  if (c.multiplies_integers()) return 4.0 * std::numeric_limits<float>::epsilon();
  // Rounding moves each of a product's two factors by up to 2^-8 of itself, in either direction.
  return sum_tolerance + (c.product_type() == c.input(0).type() ? 0 : 0x1p-6);
}

}  // namespace

double slack_for(Standard standard, DataType type) {
  if (standard == Standard::contracts) return 0;
  if (type == DataType::float16) return 4e-3;
  return type == DataType::bfloat16 ? 2e-2 : 1e-3;
}

bool holds(double actual, const Bounded& expected, DataType type) {
  if (actual == expected.value || std::isinf(expected.radius)) return true;
  if (std::isnan(expected.value)) return std::isnan(actual);
  return actual >= rounded(expected.value - expected.radius, type) &&
         actual <= rounded(expected.value + expected.radius, type);
}

std::string describe_fault(const std::optional<Dims>& index, double actual,
                           const Bounded& expected) {
  return concat(index ? "element " + to_string(*index) : "block padding", " is ",
                std::setprecision(9), actual, ", not ", expected.value, " +- ",
                std::setprecision(2), expected.radius);
}

Checker::Checker(const Case& c, const Data& data) : case_(c), data_(data) {
  const TensorDesc& desc = c.output();
  const std::int64_t count = std::clamp<std::int64_t>(2'000'000 / c.depth, 64, 4096);
  if (stored_count(desc) <= count) {
    for (std::int64_t offset = 0; offset < stored_count(desc); ++offset) sample(offset);
    return;
  }

  Dims index = desc.shape();
  for (int corner = 0; corner < 1 << desc.rank(); ++corner) {
    for (int dim = 0; dim < desc.rank(); ++dim) {
      index[dim] = (corner >> dim) % 2 * (desc.size(dim) - 1);
    }
    sample(desc.offset(index));
  }
  // Faults gather at borders, so a third of the coordinates are on one.
  Random random(1);
  for (std::int64_t drawn = 0; drawn < count; ++drawn) {
    for (int dim = 0; dim < desc.rank(); ++dim) {
      const std::int64_t last = desc.size(dim) - 1;
      index[dim] = random.one_in(3) ? last * random.between(0, 1) : random.between(0, last);
    }
    sample(desc.offset(index));
  }
}

void Checker::sample(std::int64_t offset) {
  const auto [entry, is_new] = samples_.try_emplace(offset);
  const auto index = index_at(case_.output(), offset);
  if (is_new && index) entry->second = case_.kind->expect(case_, data_, *index);
  scale_ = std::max(scale_, entry->second.scale);
}

void Checker::sample_suspects(const Tensor& output, const Tensor& second_opinion) {
  struct Highest {
    double score = -1;
    std::int64_t offset = 0;

    void offer(double candidate, std::int64_t at) {
      if (candidate <= score) return;
      *this = {std::isnan(candidate) ? std::numeric_limits<double>::infinity() : candidate, at};
    }
  };

  constexpr std::int64_t stretches = 64;
  const std::int64_t count = stored_count(output.desc());
  Highest magnitude;  // The contract is relative to the largest output, so that one is sampled.
  for (std::int64_t stretch = 0; stretch < stretches; ++stretch) {
    Highest difference;
    const std::int64_t end = count * (stretch + 1) / stretches;
    for (std::int64_t offset = count * stretch / stretches; offset < end; ++offset) {
      const double value = load(output, offset);
      difference.offer(std::abs(value - load(second_opinion, offset)), offset);
      magnitude.offer(std::abs(value), offset);
    }
    sample(difference.offset);
  }
  sample(magnitude.offset);
}

Verdict Checker::judge(const Tensor& output, const Tensor& second_opinion, Standard standard) {
  sample_suspects(output, second_opinion);
  const TensorDesc& desc = case_.output();
  const double slack = slack_for(standard, desc.type());
  Verdict verdict;
  double largest = std::numeric_limits<double>::min();
  for (const auto& [offset, sum] : samples_) {
    const auto index = index_at(desc, offset);
    Bounded expected;  // Block padding is zero.
    if (index) {
      expected =
          apply_epilogue(case_, data_, *index, {sum.value, (tolerance_of(case_) + slack) * scale_});
      expected.radius += slack * (1 + std::abs(expected.value));
    }
    const double actual = load(output, offset);
    if (std::isfinite(expected.value) && std::isfinite(expected.radius)) {
      largest = std::max(largest, std::abs(expected.value));
      verdict.error = std::fmax(verdict.error, std::abs(actual - expected.value));
    }
    if (verdict.fault.empty() && !holds(actual, expected, desc.type())) {
      verdict.fault = describe_fault(index, actual, expected);
    }
  }
  verdict.error /= largest;
  return verdict;
}

}  // namespace ranvier::bench
