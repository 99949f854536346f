#include "dispatch/program.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "core/steps.h"
#include "dispatch/arguments.h"
#include "dispatch/choice.h"
#include "loops/copy.h"
#include "runtime/float_mode.h"
#include "runtime/log.h"
#include "runtime/pool.h"
#include "runtime/scratch.h"

namespace ranvier::dispatch {
namespace {

/// Handing work to a thread and collecting it costs some microseconds; this much work repays it.
constexpr double cycles_per_thread = 25'000;

int useful_threads(double cycles) {
  return static_cast<int>(std::clamp(cycles / cycles_per_thread, 1.0, 4096.0));
}

struct Threads {
  ThreadPool* pool = nullptr;
  int count = 1;

  Threads(int useful, ThreadPool* given) {
    if (useful == 1) return;
    pool = &runtime::choose_pool(given);
    count = std::min(useful, runtime::concurrency(*pool));
  }
};

}  // namespace

Program::Program(Problem problem, std::string_view candidate, const Preferences& preferences)
    : problem_(std::move(problem)), isa_(preferences.isa) {
  // A plan outlives this call, so neither its constants nor its choice may follow the caller's
  // mode.
  const runtime::BorrowedMode standard(FE_DFL_MODE);
  naming(problem_.op, [&] {
    family_ = &family_of(problem_.op);
    complete(problem_, *family_);
    if (has_nothing_to_write(problem_, *family_)) return;
    Choice choice = choose(problem_, candidate, preferences);
    candidate_ = choice.candidate;
    offer_ = std::move(choice.offer);
    needs_ = offer_.computation->needs();
    needs_.worker_bytes = round_up(needs_.worker_bytes, memory_alignment);
    needs_.shared_bytes = round_up(needs_.shared_bytes, memory_alignment);
    needs_.packed_bytes = round_up(needs_.packed_bytes, memory_alignment);
    // A shortcut would skip the zeroing of a block's padding.
    if (problem_.outputs[0].blocked()) needs_.shortcut = nullptr;
    useful_threads_ = useful_threads(needs_.cycles);
  });
}

Index Program::scratch_bytes(int threads) const {
  const int workers =
      threads > 0 ? std::min(threads, useful_threads_) : Threads(useful_threads_, nullptr).count;
  return shared_bytes() + checked_product(workers, needs_.worker_bytes);
}

std::size_t Program::bytes() const {
  const std::size_t descs = problem_.inputs.capacity() + problem_.outputs.capacity();
  return sizeof(Program) + descs * sizeof(TensorDesc) + max_epilogue_steps * sizeof(Step) +
         offer_.object_bytes + static_cast<std::size_t>(needs_.heap_bytes);
}

void Program::pack(const ConstView& weights, std::span<std::byte> packed, ThreadPool* pool) const {
  if (packed_bytes() == 0) return;
  naming(problem_.op, [&] {
    check_input(*family_, ops::weights_input, weights, problem_.inputs[ops::weights_input],
                problem_.device);
    check_memory("packed", packed, packed_bytes());
  });
  const runtime::BorrowedMode standard(FE_DFL_MODE);  // As in planning.
  const Threads threads(useful_threads(static_cast<double>(packed_bytes())), pool);
  offer_.computation->pack(static_cast<const std::byte*>(weights.data), packed.data(),
                           runtime::Team(threads.pool, threads.count, nullptr, 0));
}

void Program::check_resources(const Resources& resources) const {
  if (packed_bytes() > 0) check_memory("packed", resources.packed, packed_bytes());
  if (!resources.scratch.empty()) check_memory("scratch", resources.scratch, scratch_bytes(1));
}

void Program::run_unchecked(const void* const* inputs, void* const* outputs,
                            const Resources& resources) const {
  naming(problem_.op, [&] { check_resources(resources); });
  compute(runtime::Pointers(inputs), runtime::Pointers(outputs), resources);
}

void Program::run(List<ConstView> inputs, List<View> outputs, const Resources& resources) const {
  naming(problem_.op, [&] {
    check_views(problem_, *family_, inputs, outputs);
    check_resources(resources);
  });
  compute_and_log(runtime::Pointers(inputs), runtime::Pointers(outputs), resources);
}

void Program::compute_and_log(runtime::Pointers<const void> inputs, runtime::Pointers<void> outputs,
                              const Resources& resources) const {
  if (verbose() == Verbosity::off) [[likely]] {
    compute(inputs, outputs, resources);
    return;
  }
  if (!problem_.device.is_cpu()) {
    compute(inputs, outputs, resources);
    runtime::log("run ", problem_, " | ", candidate_, " | queued");
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  const int threads = compute(inputs, outputs, resources);
  const std::chrono::duration<float, std::milli> time = std::chrono::steady_clock::now() - start;
  runtime::log("run ", problem_, " | ", candidate_, " on ", isa_, ", ", threads,
               threads == 1 ? " thread | " : " threads | ", time.count(), " ms");
}

int Program::compute(runtime::Pointers<const void> inputs, runtime::Pointers<void> outputs,
                     const Resources& resources) const {
  if (needs_.shortcut != nullptr) {
    const void* const operands[] = {inputs[0], inputs[1]};
    void* const results[] = {outputs[0]};
    needs_.shortcut(computation(), operands, results);
    return 1;
  }
  if (!offer_.computation) return 1;
  if (!problem_.device.is_cpu()) {
    std::byte* const given = resources.scratch.empty() ? nullptr : resources.scratch.data();
    const runtime::Call call{inputs, outputs,         nullptr, {nullptr, 1, nullptr, 0},
                             given,  resources.stream};
    naming(problem_.op, [&] { offer_.computation->run(call); });
    return 1;
  }
  Threads threads(useful_threads_, resources.pool);
  std::byte* scratch = resources.scratch.data();
  std::optional<runtime::ThreadScratch> own_scratch;
  if (resources.scratch.empty()) {
    const Index bytes = scratch_bytes(threads.count);
    if (bytes > 0) scratch = own_scratch.emplace(bytes).data();
  } else if (threads.count > 1 && needs_.worker_bytes > 0) {
    const Index room = (std::ssize(resources.scratch) - shared_bytes()) / needs_.worker_bytes;
    threads.count = static_cast<int>(std::min<Index>(threads.count, room));
  }

  runtime::Call call{inputs,
                     outputs,
                     resources.packed.data(),
                     {threads.pool, threads.count, scratch + shared_bytes(), needs_.worker_bytes},
                     scratch + repacked_bytes()};
  naming(problem_.op, [&] { offer_.computation->check_values(call); });
  if (repacked_bytes() > 0) {
    offer_.computation->pack(call.input(ops::weights_input), scratch, call.team);
    call.packed = scratch;
  }
  offer_.computation->run(call);
  for (Index index = 0; const TensorDesc& output : problem_.outputs) {
    if (output.blocked()) loops::zero_block_padding(isa_, {outputs[index], output});
    ++index;
  }
  return threads.count;
}

std::vector<Tensor> Program::apply(List<ConstView> inputs, const Resources& resources) const {
  Steps(problem_.options).for_each(0, [&](const Step& step, int) {
    if (step.kind == StepKind::accumulate) {
      fail(problem_.op, ": epilogue has an accumulate step, so an output must be given");
    }
  });
  std::vector<Tensor> tensors;
  tensors.reserve(problem_.outputs.size());
  for (const TensorDesc& output : problem_.outputs) tensors.emplace_back(output, problem_.device);
  if (tensors.size() == 1) {
    run(inputs, {tensors[0]}, resources);
  } else {
    run(inputs, std::vector<View>(tensors.begin(), tensors.end()), resources);
  }
  return tensors;
}

}  // namespace ranvier::dispatch
