#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "dispatch/catalog.h"
#include "ranvier/plan.h"
#include "ranvier/settings.h"

namespace ranvier::dispatch {

/// The settings that a plan depends on, read once so that a plan and its cache key agree.
struct Preferences {
  Isa isa = ranvier::isa();
  Backend backend = ranvier::backend();
  Algorithm algorithm = ranvier::algorithm();
  Tuning tuning = ranvier::tuning();

  bool operator==(const Preferences&) const = default;
};

/// A checked problem with its chosen computation: what a `Plan` points to.
class Program {
 public:
  Program(Problem problem, std::string_view candidate, const Preferences& preferences);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() = default;

  const Problem& problem() const { return problem_; }
  std::string_view candidate() const { return candidate_; }
  const ops::Computation* computation() const { return offer_.computation.get(); }
  detail::BareRun* shortcut() const { return needs_.shortcut; }
  std::uint64_t packed_form() const { return needs_.packed_form; }
  Index packed_bytes() const { return problem_.constant_weights ? needs_.packed_bytes : 0; }
  Index scratch_bytes(int threads) const;
  /// The memory that it holds.
  std::size_t bytes() const;

  void pack(const ConstView& weights, std::span<std::byte> packed, ThreadPool* pool) const;
  void run(List<ConstView> inputs, List<View> outputs, const Resources& resources) const;
  /// Checks only the resources.
  void run_unchecked(const void* const* inputs, void* const* outputs,
                     const Resources& resources) const;
  std::vector<Tensor> apply(List<ConstView> inputs, const Resources& resources) const;
  /// `run` without its checks.
  void compute_and_log(runtime::Pointers<const void> inputs, runtime::Pointers<void> outputs,
                       const Resources& resources) const;
  /// The same without the log. Returns the number of threads that it used.
  int compute(runtime::Pointers<const void> inputs, runtime::Pointers<void> outputs,
              const Resources& resources) const;

 private:
  void check_resources(const Resources& resources) const;
  /// The packed form of weights that may change. It starts the scratch memory.
  Index repacked_bytes() const { return needs_.packed_bytes - packed_bytes(); }
  Index shared_bytes() const { return repacked_bytes() + needs_.shared_bytes; }

  Problem problem_;
  const ops::Family* family_ = nullptr;
  std::string_view candidate_ = "empty";
  ops::Offer offer_;  // Has no computation if the output is empty.
  ops::Needs needs_;
  Isa isa_;
  int useful_threads_ = 1;
};

}  // namespace ranvier::dispatch
