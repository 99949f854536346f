// Which candidate runs, under each setting.

#include <algorithm>
#include <map>
#include <sstream>

#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::choice_test {
namespace {

struct Choosing : testing::Test {
  /// Plans with the log on.
  std::string log_of_planning(std::string_view& chosen) const {
    set_verbose(Verbosity::plans);
    testing::internal::CaptureStderr();
    chosen = Plan(given.problem()).candidate();
    set_verbose(Verbosity::off);
    return testing::internal::GetCapturedStderr();
  }

  SavedSettings saved;
  Random random{1};
  Case given{Operator::conv2d,
             ConvOptions{.padding = 1},
             {random.channels_last({1, 16, 12, 12}), random.array({16, 16, 3, 3})}};
};

TEST_F(Choosing, ByDefaultNothingIsTimedAndNoOtherLibraryIsAsked) {
  std::string_view chosen;
  const std::string log = log_of_planning(chosen);
  for (const char* word : {"tune ", "acl", "xsmm"}) EXPECT_EQ(log.find(word), log.npos) << log;
}

TEST_F(Choosing, TuningTimesOnceAndKeepsTheFastest) {
  set_cache_bytes(0);
  set_cache_bytes(1 << 20);
  set_tuning(Tuning::on);
  std::string_view chosen;
  std::istringstream log(log_of_planning(chosen));
  std::map<double, std::string> by_time;
  for (std::string line; std::getline(log, line);) {
    std::istringstream words(line);
    std::string prefix, action, op, candidate, verb;  // NOLINT(readability-isolate-declaration)
    double time = 0;
    if (words >> prefix >> action >> op >> candidate >> verb >> time && action == "tune")
      by_time.emplace(time, candidate);
  }
  ASSERT_GT(by_time.size(), 1U) << log.str();
  EXPECT_EQ(chosen, by_time.begin()->second);

  std::string_view again;
  EXPECT_EQ(log_of_planning(again).find("tune "), std::string::npos);
  EXPECT_EQ(again, chosen);
  EXPECT_TRUE(have_same_bits(run_once(given), given.run(chosen)));
}

TEST_F(Choosing, TuningKeepsToTheAlgorithmThatWasAskedFor) {
  set_tuning(Tuning::on);
  set_algorithm(Algorithm::direct);
  std::string_view chosen;
  const std::string log = log_of_planning(chosen);
  EXPECT_NE(log.find("tune conv2d: direct"), log.npos) << log;
  EXPECT_EQ(log.find("tune conv2d: winograd"), log.npos) << log;
}

TEST_F(Choosing, TuningRunsEveryOperator) {
  set_tuning(Tuning::on);
  for (const Case& sample : some_of(samples())) {
    const Plan plan(sample.problem());
    EXPECT_NE(plan.candidate(), "reference") << to_string(sample.problem());
  }
}

TEST_F(Choosing, ABackEndThatTheBuildLacksIsRefused) {
  const std::vector<Backend> available = available_backends();
  for (const Backend each : {Backend::acl, Backend::xsmm}) {
    if (std::ranges::count(available, each) > 0) {
      set_backend(each);
      EXPECT_EQ(backend(), each);
    } else {
      EXPECT_TRUE(fails_with([&] { set_backend(each); }, {"set_backend", name(each), "native"}));
      EXPECT_NE(backend(), each);
    }
  }
}

}  // namespace
}  // namespace ranvier::test::choice_test
