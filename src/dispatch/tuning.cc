#include "dispatch/tuning.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <vector>

#include "loops/copy.h"
#include "runtime/cache.h"
#include "runtime/log.h"

namespace ranvier::dispatch {
namespace {

using Seconds = std::chrono::duration<double>;

/// The candidates take turns, and each keeps its best turn: noise only ever adds time.
constexpr int turns = 5;
/// A turn repeats a short run until the clock's own cost no longer counts.
constexpr Seconds shortest_turn = std::chrono::microseconds(20);

/// Zeros, which are valid for every operator, as indices too. A view may span far more memory than
/// it holds, so only its own elements are touched.
Tensor zeros(const TensorDesc& desc) {
  if (!desc.present()) return {};
  Tensor tensor(desc);
  static constexpr Index zero = 0;
  loops::copy(isa(), desc.padded_shape(),
              {&zero, Layout(desc.type(), Dims::filled(desc.rank(), 0))},
              {tensor.data(), Layout(desc)});
  return tensor;
}

class Trial {
 public:
  Trial(const Problem& problem, std::string_view candidate, const Preferences& preferences,
        List<ConstView> inputs)
      : program_(problem, candidate, preferences),
        packed_(static_cast<std::size_t>(program_.packed_bytes())) {
    if (packed_.size() > 0) program_.pack(inputs[ops::weights_input], packed_, nullptr);
  }

  std::string_view candidate() const { return program_.candidate(); }
  Seconds best() const { return best_; }

  void take_turn(List<ConstView> inputs, List<View> outputs) {
    const auto start = std::chrono::steady_clock::now();
    Seconds elapsed{};
    int runs = 0;
    for (int batch = 1; elapsed < shortest_turn; runs += batch, batch *= 2) {
      for (int i = 0; i < batch; ++i) {
        program_.compute(runtime::Pointers(inputs), runtime::Pointers(outputs),
                         {.packed = packed_});
      }
      elapsed = std::chrono::steady_clock::now() - start;
    }
    best_ = std::min(best_, elapsed / runs);
  }

 private:
  Program program_;
  Buffer packed_;
  Seconds best_ = Seconds::max();
};

std::string_view race(const Problem& problem, std::span<const std::string_view> candidates,
                      const Preferences& preferences) {
  std::deque<Tensor> tensors;
  std::vector<ConstView> inputs;
  std::vector<View> outputs;
  inputs.reserve(problem.inputs.size());
  outputs.reserve(problem.outputs.size());
  for (const TensorDesc& desc : problem.inputs)
    inputs.emplace_back(tensors.emplace_back(zeros(desc)));
  for (const TensorDesc& desc : problem.outputs)
    outputs.push_back(tensors.emplace_back(zeros(desc)));

  std::deque<Trial> trials;
  for (const std::string_view each : candidates)
    trials.emplace_back(problem, each, preferences, inputs);
  for (int turn = 0; turn < turns; ++turn) {
    for (Trial& trial : trials) trial.take_turn(inputs, outputs);
  }
  if (verbose() == Verbosity::plans) {
    for (const Trial& trial : trials) {
      runtime::log("tune ", problem.op, ": ", trial.candidate(), " takes ",
                   static_cast<float>(1e3 * trial.best().count()), " ms");
    }
  }
  return std::ranges::min_element(trials, {}, &Trial::best)->candidate();
}

}  // namespace

std::string_view fastest(const Problem& problem, std::span<const std::string_view> candidates,
                         const Preferences& preferences) {
  if (candidates.size() == 1) return candidates[0];
  // No program's key starts with a letter.
  std::string key = concatenate("tuned ", preferences.isa, " ", problem);
  for (const std::string_view each : candidates) key += concatenate(" ", each);
  if (const auto found = runtime::plan_cache().find(key)) {
    return *std::static_pointer_cast<const std::string_view>(found);
  }
  const auto winner =
      std::make_shared<const std::string_view>(race(problem, candidates, preferences));
  runtime::plan_cache().insert(key, winner, sizeof(std::string_view), cache_bytes());
  return *winner;
}

}  // namespace ranvier::dispatch
