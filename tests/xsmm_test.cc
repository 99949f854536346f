// What is particular to the LIBXSMM back end. The other tests check its results, as they do every
// candidate's.

#ifdef RANVIER_WITH_XSMM

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <future>

#include "core/steps.h"
#include "support/check.h"
#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::xsmm_test {
namespace {

Case small_product(DataType type = DataType::float32) {
  Random random(1);
  return {Operator::matmul,
          MatmulOptions{},
          {random.array({type, {3, 9, 14}}), random.array({type, {3, 14, 21}})}};
}

Case convolution() {
  Random random(2);
  return {Operator::conv2d,
          ConvOptions{.padding = 1},
          {random.channels_last({1, 5, 9, 8}), random.array({7, 5, 3, 3})}};
}

std::string refusal_of(const Case& given, std::string_view name) {
  for (const auto& [candidate, refusal] : candidates(given.problem())) {
    if (candidate == name) return refusal;
  }
  return "there is no such candidate";
}

/// Each of the back end's candidates says why it cannot run, and Ranvier's own kernels step in.
void expect_fallback(std::string_view reason) {
  set_backend(Backend::xsmm);
  for (const auto& [given, name] :
       {std::pair(small_product(), "xsmm"), std::pair(small_product(), "xsmm_tiled"),
        std::pair(convolution(), "xsmm_direct")}) {
    EXPECT_TRUE(fails_with([&] { Plan(given.problem(), name); }, {name, reason}));
    EXPECT_FALSE(Plan(given.problem()).candidate().starts_with("xsmm"));
    EXPECT_TRUE(are_close(run_once(given).values(), given.run("reference").values(),
                          [](std::size_t) { return 1e-4; }));
  }
}

/// Runs `body` in a new process, which has not loaded LIBXSMM, and expects it to print nothing.
void in_new_process(const std::function<void()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run_and_exit = [&] {
    body();
    std::_Exit(testing::Test::HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(run_and_exit(), testing::ExitedWithCode(0), "^$");
}

bool is_loaded() {
  std::string maps;
  std::getline(std::ifstream("/proc/self/maps"), maps, '\0');
  return maps.find("libxsmm") != std::string::npos;
}

/// Takes from this process, as a sandbox would, the right to make pages executable.
void forbid_executable_pages() {
  constexpr std::uint32_t protection = offsetof(seccomp_data, args[2]);
  std::array<sock_filter, 6> rules = {{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 3, SYS_mprotect},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, protection},
      {BPF_JMP | BPF_JSET | BPF_K, 0, 1, PROT_EXEC},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
  }};
  const sock_fprog filter{rules.size(), rules.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

class Xsmm : public testing::Test {
  void SetUp() override {
    if (isa() < Isa::avx2) GTEST_SKIP() << "the back end needs AVX2";
  }

  SavedSettings settings_;
};

// Without this, the other tests would pass just as well if every candidate refused.
TEST_F(Xsmm, AcceptsCommonProblems) {
  for_each_isa([] {
    if (isa() == Isa::baseline) {
      expect_fallback("RANVIER_MAX_ISA");
      return;
    }
    EXPECT_EQ(refusal_of(small_product(), "xsmm"), "");
    EXPECT_EQ(refusal_of(small_product(DataType::bfloat16), "xsmm_tiled"), "");
    for (const Case& given : samples()) {
      const bool is_product = given.op == Operator::matmul || given.op == Operator::linear;
      if (!is_product && given.op > Operator::conv3d) continue;
      EXPECT_EQ(refusal_of(given, is_product ? "xsmm_tiled" : "xsmm_direct"),
                Steps(given.options).quantized() ? "it takes no quantized steps" : "")
          << to_string(given.problem());
    }
  });
}

TEST_F(Xsmm, RefusesQuantizedSteps) {
  Case given = small_product();
  given.options = MatmulOptions{.epilogue = {Step::quantize({DataType::uint8, 0.5F})}};
  for (const char* const name : {"xsmm", "xsmm_tiled"})
    EXPECT_EQ(refusal_of(given, name), "it takes no quantized steps");
}

TEST_F(Xsmm, IsChosenOnlyWhenAskedFor) {
  for (const Case& given : {small_product(), convolution()}) {
    set_backend(Backend::automatic);
    EXPECT_FALSE(Plan(given.problem()).candidate().starts_with("xsmm"));
    set_backend(Backend::xsmm);
    EXPECT_TRUE(Plan(given.problem()).candidate().starts_with("xsmm"));
  }
}

TEST_F(Xsmm, TakesEitherOperandTransposed) {
  Random random(3);
  for (const bool a : {false, true}) {
    for (const bool b : {false, true}) {
      const Case given{Operator::matmul,
                       MatmulOptions{.transpose_a = a, .transpose_b = b},
                       {random.array(a ? Dims{19, 7} : Dims{7, 19}),
                        random.array(b ? Dims{35, 19} : Dims{19, 35})}};
      EXPECT_EQ(refusal_of(given, "xsmm"), "");
      expect_accurate(given);
    }
  }
}

TEST_F(Xsmm, CutsTallMatricesIntoBlocksOfRows) {
  Random random(4);
  for (const Index columns : {3, 70}) {
    const Case given{Operator::matmul,
                     MatmulOptions{.activation = Activation::tanh},
                     {random.array({3, 259, 5}), random.array({3, 5, columns})}};
    EXPECT_EQ(refusal_of(given, "xsmm"), "");
    expect_accurate(given);
  }
}

// A run of channels that is longer than a chain, with chains enough to need float64.
TEST_F(Xsmm, DeepConvolutionsDoNotDrift) {
  for (const Index channels : {65, 129, 513}) {
    const Case given{Operator::conv1d,
                     ConvOptions{.padding = 1},
                     {Array({1, channels, 40}, {0.1}), Array({2, channels, 38}, {1})}};
    EXPECT_EQ(refusal_of(given, "xsmm_direct"), "");
    expect_accurate(given);
  }
}

TEST_F(Xsmm, StaysUnloadedUntilUsedAndLeavesSignalHandlersAlone) {
  in_new_process([] {
    const auto handler = +[](int /*signal*/) { std::_Exit(2); };
    for (const int signal : {SIGABRT, SIGSEGV}) std::ignore = std::signal(signal, handler);
    run_once(small_product());
    run_once(convolution());
    EXPECT_FALSE(is_loaded());
    small_product().run("xsmm");
    EXPECT_TRUE(is_loaded());
    for (const int signal : {SIGABRT, SIGSEGV}) EXPECT_EQ(std::signal(signal, SIG_DFL), handler);
  });
}

TEST_F(Xsmm, StandsBackForAGenericTarget) {
  in_new_process([] {
    setenv("LIBXSMM_TARGET", "generic", 1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
    expect_fallback("LIBXSMM_TARGET");
  });
}

TEST_F(Xsmm, StandsBackWhereCodeMayNotBeGenerated) {
  in_new_process([] {
    forbid_executable_pages();
    expect_fallback("executable pages");
  });
}

TEST_F(Xsmm, FreesItsCodeWithThePlan) {
  if (RANVIER_SANITIZED) GTEST_SKIP() << "the sanitizer's allocator keeps freed memory";
  const auto plan_shapes = [](Index first_rows, Index last_rows) {
    for (Index rows = first_rows; rows <= last_rows; ++rows) {
      for (Index columns = 1; columns <= 100; ++columns) {
        const Plan plan(
            {.op = Operator::matmul,
             .options = MatmulOptions{},
             .inputs = {{DataType::float32, {rows, 4}}, {DataType::float32, {4, columns}}}},
            "xsmm");
      }
    }
  };
  plan_shapes(1, 2);
  const auto before = resident_bytes();
  plan_shapes(3, 22);  // At least a page each, which would be 8 MB.
  EXPECT_LT(resident_bytes() - before, 2 << 20);
}

TEST_F(Xsmm, GeneratesOnManyThreadsAndAfterAFork) {
  const Case given = convolution();
  const Array expected = given.run("xsmm_direct");
  const auto plan_and_run = [&] {
    for (int turn = 0; turn < 20; ++turn)
      EXPECT_TRUE(have_same_bits(given.run("xsmm_direct"), expected));
  };
  {
    std::array<std::future<void>, 4> threads;
    for (auto& thread : threads) thread = std::async(std::launch::async, plan_and_run);
  }
  EXPECT_TRUE(passes_in_child(plan_and_run));
}

}  // namespace
}  // namespace ranvier::test::xsmm_test

#endif
