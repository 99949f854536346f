#include "measure/checker.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "cases.h"
#include "measure/ranvier_contender.h"
#include "measure/reference_checker.h"

namespace ranvier::bench {
namespace {

/// Whether the checker objects once `spoil` has changed one element of a right result.
bool catches(const std::string& line, std::size_t offset, const auto& spoil, bool with_peer) {
  const Case c = read_case(line);
  const Data data(c);
  const auto reference = ranvier_contender(c, data, Cache::warm, "reference");
  const Tensor& right = reference->result();
  Tensor spoiled(c.output());
  std::ranges::copy(right.values(), spoiled.values().begin());
  spoiled.values()[offset] = spoil(spoiled.values()[offset]);
  const Tensor& second_opinion = with_peer ? right : spoiled;
  return !Checker(c, data).judge(spoiled, second_opinion, Standard::contracts).fault.empty();
}

auto shifted(float amount) {
  return [amount](float value) { return value + amount; };
}

auto ulps(int count) {
  return [count](float value) {
    return std::bit_cast<float>(std::bit_cast<std::int32_t>(value) + count);
  };
}

// Far more outputs than the sample holds. The largest is about 4.
constexpr const char* conv = "mb1ic2ih100oc8kh3ph1";

TEST(Checker, HoldsSumsToTheContract) {
  EXPECT_FALSE(catches(conv, 40'403, shifted(1e-5F), true));
  for (const std::size_t offset : {1'001U, 40'403U, 77'777U}) {
    EXPECT_TRUE(catches(conv, offset, shifted(1e-4F), true));
  }
}

TEST(Checker, FindsCornersAndUnwrittenElementsWithNoPeer) {
  EXPECT_TRUE(catches(conv, 99 * 8 + 7, shifted(1e-4F), false));
  EXPECT_TRUE(catches(conv, 40'403, shifted(std::numeric_limits<float>::quiet_NaN()), false));
}

TEST(Checker, CarriesTheBoundThroughAnEpilogue) {
  const std::string fused =
      std::string("--attr-post-ops=sum+add:f32:per_oc+tanh+linear:100 ") + conv;
  EXPECT_FALSE(catches(fused, 5, shifted(0), true));
  EXPECT_TRUE(catches(fused, 5, shifted(1e-2F), true));
}

TEST(Checker, HoldsActivationsToFourUlp) {
  EXPECT_FALSE(catches("--eltwise --alg=exp 100", 3, ulps(3), false));
  EXPECT_TRUE(catches("--eltwise --alg=exp 100", 3, ulps(10), false));
}

TEST(Checker, WantsCopiesAndMaximaExact) {
  EXPECT_TRUE(catches("--pool ic3ih8kh2", 9, ulps(1), false));
  EXPECT_FALSE(catches("--reorder --dtag=aBx8b 1x3x2", 1, ulps(0), false));
  EXPECT_TRUE(catches("--reorder --dtag=aBx8b 1x3x2", 1, ulps(1), false));
  EXPECT_TRUE(catches("--reorder --dtag=aBx8b 1x3x2", 5, ulps(1), false));  // Block padding.
}

/// The same for a kind that is checked against the reference.
bool reference_catches(const std::string& line, std::size_t offset, const auto& spoil) {
  const Case c = read_case(line);
  const Data data(c);
  const auto contender = ranvier_contender(c, data, Cache::warm);
  const Tensor& right = contender->result();
  Tensor spoiled(c.output());
  std::ranges::copy(right.values(), spoiled.values().begin());
  spoiled.values()[offset] = spoil(spoiled.values()[offset]);
  return !ReferenceChecker(c, data).judge(spoiled, right, Standard::contracts).fault.empty();
}

TEST(ReferenceChecker, SeesEveryElement) {
  EXPECT_FALSE(reference_catches("--lnorm 100x99", 5'432, ulps(1)));
  EXPECT_TRUE(reference_catches("--lnorm 100x99", 5'432, shifted(1e-4F)));
  EXPECT_TRUE(
      reference_catches("--softmax 9x9", 7, shifted(std::numeric_limits<float>::quiet_NaN())));
  EXPECT_TRUE(reference_catches("--concat 2x3:2x4", 7, ulps(1)));
}

TEST(ReferenceChecker, ComparesWithAPeerOutsideItsPart) {
  const std::string line = "--rnn t40mb2sic4";
  EXPECT_FALSE(reference_catches(line, 319, shifted(0)));
  EXPECT_TRUE(reference_catches(line, 9, shifted(1e-4F)));
  EXPECT_TRUE(reference_catches(line, 319, shifted(1e-2F)));
}

TEST(Data, IndexAtInvertsOffset) {
  for (const char* tag : {"abcd", "acdb", "aBcd8b", "OIhw4i8o2i"}) {
    const auto desc = TensorDesc::from_tag(DataType::float32, {9, 11, 1, 3}, tag);
    std::int64_t found = 0;
    for (std::int64_t offset = 0; offset < stored_count(desc); ++offset) {
      const auto index = index_at(desc, offset);
      if (index && desc.offset(*index) == offset) ++found;
    }
    EXPECT_EQ(found, desc.element_count()) << tag;
  }
}

}  // namespace
}  // namespace ranvier::bench
