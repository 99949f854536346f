#include "graph/executable.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "dispatch/arguments.h"
#include "runtime/pool.h"
#include "runtime/scratch.h"

namespace ranvier::graph {
namespace {

/// Scratch memory holds the arena, then the pointers of one stage, then that stage's own scratch.
struct Parts {
  Index pointer_bytes = 0;
  Index stage_bytes = memory_alignment;  // Never empty, which would mean that there is none.

  Parts(const Executable& executable, ThreadPool* pool) {
    const int threads = runtime::concurrency(runtime::choose_pool(pool));
    for (const Stage& stage : executable.stages) {
      const auto pointers =
          static_cast<Index>((stage.inputs.size() + stage.outputs.size()) * sizeof(void*));
      pointer_bytes = std::max(pointer_bytes, round_up(pointers, memory_alignment));
      stage_bytes = std::max(stage_bytes, stage.program->scratch_bytes(threads));
    }
  }
};

}  // namespace

Index Executable::scratch_bytes(ThreadPool* pool) const {
  const Parts parts(*this, pool);
  return arena_bytes + parts.pointer_bytes + parts.stage_bytes;
}

void Executable::run(List<ConstView> inputs, List<View> results, const Graph::Extras& extras,
                     std::vector<NodeProfile>* profile) const {
  const Parts parts(*this, extras.pool);
  const Index bytes = arena_bytes + parts.pointer_bytes + parts.stage_bytes;
  std::optional<runtime::ThreadScratch> own;
  if (!extras.scratch.empty()) dispatch::check_memory("graph: scratch", extras.scratch, bytes);
  std::byte* const arena =
      extras.scratch.empty() ? own.emplace(bytes).data() : extras.scratch.data();
  const std::span scratch(arena + arena_bytes + parts.pointer_bytes,
                          static_cast<std::size_t>(parts.stage_bytes));

  const auto resolve = [&](const Address& address) -> void* {
    const auto index = static_cast<std::size_t>(address.index);
    const void* const start = address.base == Address::Base::arena    ? arena
                              : address.base == Address::Base::input  ? inputs[index].data
                              : address.base == Address::Base::output ? results[index].data
                                                                      : address.memory;
    // An empty tensor may have no memory.
    return start == nullptr
               ? nullptr
               : const_cast<std::byte*>(static_cast<const std::byte*>(start)) + address.offset;
  };
  using Clock = std::chrono::steady_clock;
  const auto began = profile == nullptr ? Clock::time_point() : Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - began).count(); };
  for (const Stage& stage : stages) {
    auto** const reads = reinterpret_cast<void**>(arena + arena_bytes);
    void** const writes = std::ranges::transform(stage.inputs, reads, resolve).out;
    std::ranges::transform(stage.outputs, writes, resolve);
    const double start = profile == nullptr ? 0 : elapsed();
    stage.program->compute_and_log(runtime::Pointers<const void>(reads), runtime::Pointers(writes),
                                   {scratch, stage.packed, extras.pool});
    if (profile == nullptr) continue;
    const double seconds = elapsed() - start;
    profile->push_back(
        {stage.label, stage.program->problem(), stage.program->candidate(), start, seconds});
  }
}

}  // namespace ranvier::graph
