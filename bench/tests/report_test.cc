#include "report/report.h"

#include <gtest/gtest.h>

#include <cmath>

#include "cases.h"

namespace ranvier::bench {
namespace {

Result timed(const std::string& line, double ours, double peer) {
  return {.subject = read_case(line),
          .candidates = {{"Ranvier", "a", ours}},
          .peers = {{"Slow", "b", 1000}, {"Fast", "c", peer}}};
}

TEST(Summary, WeighsTotalsButNotMeans) {
  std::vector<Result> results = {timed("ic4oc4ih8kh3n\"dense*3\"", 1, 4),
                                 timed("ic4oc4ih8kh3sh2n\"strided\"", 2, 1),
                                 timed("g2ic4oc4ih8kh3", 1, 4),
                                 {.subject = read_case("2x2:2x2n\"refused\"")}};
  results[1].candidates.push_back({"Ranvier", "better", 1.8});
  results[2].candidates.push_back({"Ranvier", "close", 0.95, {.fault = "wrong"}});

  const Summary summary = summarize(results);
  EXPECT_EQ(summary.timed, 3);
  EXPECT_EQ(summary.wrong, 1);
  EXPECT_EQ(summary.well_chosen, 2);
  const Comparison comparison = summary.comparison.value_or(Comparison{});
  EXPECT_EQ(comparison.our_seconds, 6);
  EXPECT_EQ(comparison.peer_seconds, 17);
  EXPECT_NEAR(comparison.geometric_mean, 2, 1e-12);
  EXPECT_NEAR(comparison.dense_3x3_mean.value_or(0), 4, 1e-12);
  EXPECT_EQ(comparison.lowest, &results[1].subject);
}

TEST(Summary, ComparesWithEachPeerOnWhatThatPeerRan) {
  std::vector<Result> results = {timed("2x2:2x2", 1, 4), timed("3x3:3x3", 10, 1)};
  results[1].peers.pop_back();

  const std::vector<Comparison> by_peer = summarize(results).by_peer;
  ASSERT_EQ(by_peer.size(), 2U);
  EXPECT_EQ(by_peer[0].peer, "Slow");
  EXPECT_NEAR(by_peer[0].geometric_mean, std::sqrt(1000 * 100), 1e-9);
  EXPECT_EQ(by_peer[0].lowest_speedup, 100);
  EXPECT_EQ(by_peer[1].problems, 1);
  EXPECT_EQ(by_peer[1].lowest_speedup, 4);
}

TEST(Summary, SetsApartWhereAPeerIsSlowerThanACopy) {
  std::vector<Result> results = {timed("--softmax 2x2", 1, 1.25), timed("--softmax 2x3", 1, 2),
                                 timed("--softmax 2x4", 1, 8), timed("2x2:2x2", 1, 100)};
  for (Result& result : results) {
    result.flops = flops(result.subject);
    result.limit_seconds = 1;
  }
  const Comparison comparison = summarize(results).comparison.value_or(Comparison{});
  EXPECT_EQ(comparison.with_room, 2);
  EXPECT_NEAR(comparison.with_room_mean.value_or(0), 4, 1e-12);
  EXPECT_EQ(comparison.lowest_speedup, 1.25);
}

TEST(Timer, AlternatesForTheLeastNumberOfRounds) {
  std::string turns;
  const auto job = [&](char letter) {
    return repeated([&turns, letter] {
      if (!turns.ends_with(letter)) turns += letter;
    });
  };
  median_seconds({job('a'), job('b')}, {.rounds = 7, .seconds = 0});
  EXPECT_EQ(turns,
            "ab"
            "ababababababab");  // The first pair finds how many calls fill a turn.
  EXPECT_EQ(median({9, 1, 2}), 2);
  EXPECT_EQ(median({9, 1, 2, 4}), 3);
}

TEST(Rotation, ColdWeightsComeBackOnlyAfterManyMegabytes) {
  const std::vector<std::byte> weights(100'000, std::byte{7});
  Rotation warm(weights, Cache::warm);
  EXPECT_EQ(warm.next().data(), warm.next().data());

  Rotation cold(weights, Cache::cold);
  const std::byte* const first = cold.next().data();
  std::size_t bytes = 0;
  for (auto copy = cold.next(); copy.data() != first; copy = cold.next()) {
    ASSERT_EQ(copy.back(), weights.back());
    bytes += copy.size();
  }
  EXPECT_GT(bytes, 64'000'000U);
}

}  // namespace
}  // namespace ranvier::bench
