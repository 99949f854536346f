#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <vector>

#include "ranvier/export.h"
#include "ranvier/list.h"
#include "ranvier/problem.h"
#include "ranvier/tensor.h"
#include "ranvier/thread_pool.h"
#include "ranvier/view.h"

namespace ranvier {

namespace dispatch {
class Program;
}  // namespace dispatch

namespace detail {
using BareRun = void(const void* state, const void* const* inputs, void* const* outputs);
}  // namespace detail

/// What an engine may supply to a run. Memory is aligned to `memory_alignment`.
struct Resources {
  /// Memory for this run alone. Less than `scratch_bytes()` runs on as many threads as it has room
  /// for. If there is none, the calling thread keeps a buffer of its own; on a GPU, where it is
  /// that GPU's memory, the run takes what it needs with `cudaMallocAsync`.
  std::span<std::byte> scratch{};
  /// What `Plan::pack` wrote. Needed if `packed_bytes()` is not zero.
  std::span<const std::byte> packed{};
  /// The default is the pool of `set_thread_pool`, or else Ranvier's own.
  ThreadPool* pool = nullptr;
  /// Where a GPU's work is queued. The call returns without waiting for it.
  Stream stream = nullptr;
};

/// One way to compute a problem.
struct Candidate {
  std::string_view name;
  std::string refusal;  ///< Why it cannot compute this problem. Empty if it can.
};

/// Every candidate for the problem's operator. On the CPU the last is "reference": plain float64
/// loops.
RANVIER_API std::vector<Candidate> candidates(const Problem& problem);

/// How one problem is computed. It is immutable, holds no tensor data, is cheap to copy and can
/// run on many threads at once.
class RANVIER_API Plan {
 public:
  /// Plans with the candidate that is expected to be fastest, or with the one named.
  explicit Plan(Problem problem, std::string_view candidate = {});

  /// The plan that `ranvier::run` would use for these tensors. `outputs` may be left empty.
  static Plan cached(Operator op, const Options& options, List<ConstView> inputs,
                     List<View> outputs = {});

  /// The problem, with its outputs filled in.
  const Problem& problem() const;
  std::string_view candidate() const;

  /// The scratch memory to run on `threads` threads. Zero means the default pool's size.
  std::size_t scratch_bytes(int threads = 0) const;

  /// The size of the form that this plan derives from constant weights. Zero if it needs none.
  std::size_t packed_bytes() const;
  /// Writes that form. Runs take it in `Resources::packed`, beside the weights themselves.
  void pack(const ConstView& weights, std::span<std::byte> packed,
            ThreadPool* pool = nullptr) const;

  /// The views must match the problem's descriptions. Given scratch memory, it allocates nothing.
  void run(List<ConstView> inputs, List<View> outputs, const Resources& resources = {}) const;
  /// The same, into new tensors.
  std::vector<Tensor> apply(List<ConstView> inputs, const Resources& resources = {}) const;

  /// `run` for work so short that its checks would outlast it. It takes one pointer for each tensor
  /// of `problem()`, and checks and logs nothing: the caller answers for all that `run` refuses.
  void run_unchecked(List<const void*> inputs, List<void*> outputs,
                     const Resources& resources) const;
  /// The same, for a plan whose `packed_bytes()` is zero.
  void run_unchecked(List<const void*> inputs, List<void*> outputs) const {
    bare_run_(bare_state_, inputs.data(), outputs.data());
  }

 private:
  friend class Layer;
  explicit Plan(std::shared_ptr<const dispatch::Program> program);

  std::shared_ptr<const dispatch::Program> program_;
  detail::BareRun* bare_run_;
  const void* bare_state_;
};

/// Runs any operator in one call, with a plan from the cache.
RANVIER_API void run(Operator op, const Options& options, List<ConstView> inputs,
                     List<View> outputs, const Resources& resources = {});

/// The same, into new tensors on the inputs' device. A GPU works on its default stream.
RANVIER_API std::vector<Tensor> run(Operator op, const Options& options, List<ConstView> inputs);

}  // namespace ranvier
