#include "fuzz/seeds.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <tuple>

#include "core/message.h"
#include "support/gpu.h"
#include "support/process.h"

namespace ranvier::test::fuzz {
namespace {

constexpr Index seeds_per_graph = 16;
constexpr int most_failures = 20;

std::string& notes() {
  static std::string text;
  return text;
}

Index setting(const char* variable, Index otherwise) {
  const char* const text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text == nullptr ? otherwise : std::stoll(text);
}

/// Prints the notes when a guard page is touched or a check aborts, and then lets the signal go on.
class CrashNotes {
 public:
  CrashNotes() {
    struct sigaction action{};
    action.sa_handler = report;
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &action, &before[i]);
  }
  CrashNotes(const CrashNotes&) = delete;
  CrashNotes& operator=(const CrashNotes&) = delete;
  ~CrashNotes() { restore(); }

 private:
  static void restore() {
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &before[i], nullptr);
  }
  static void report(int /*signal*/) {
    std::ignore = write(STDERR_FILENO, notes().data(), notes().size());
    restore();
  }

  static constexpr std::array signals{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  static inline std::array<struct sigaction, signals.size()> before{};
};

int failures_so_far() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
}

}  // namespace

void note(const std::string& line) { notes() += line + '\n'; }

void for_each_seed(Fuzzer fuzzer, const std::function<bool(Draw& draw)>& check) {
  if (!tests_cpu()) GTEST_SKIP() << "the fuzzers run on the CPU";
  const Index first = setting("RANVIER_FUZZ_FIRST", 0);
  const Index end =
      first + setting("RANVIER_FUZZ_COUNT", case_count(RANVIER_EMULATED ? 1000 : 4000));
  const std::vector<Isa> isas = supported_isas();
  const CrashNotes on_crash;
  Index checked = 0;
  Index refused = 0;
  for (Index seed = first, failed = 0; seed < end && failed < most_failures; ++seed) {
    if ((seed % seeds_per_graph == 0) != (fuzzer == Fuzzer::graphs)) continue;
    const SavedSettings saved;
    set_num_threads(1);
    const int earlier = failures_so_far();
    Draw draw(seed, Draw::Reach::full);
    set_max_isa(isas[draw.between(0, std::ssize(isas) - 1)]);
    notes() = concatenate("Replay with: make fuzz FIRST=", seed, " COUNT=1\nOn ", isa(), "\n");
    try {
      ++(check(draw) ? checked : refused);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    if (failures_so_far() == earlier) continue;
    ADD_FAILURE() << notes();
    ++failed;
  }
  std::cout << checked << " cases ran, and " << refused << " empty ones were refused\n";
}

}  // namespace ranvier::test::fuzz
