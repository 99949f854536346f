// The gradient of local response norm.

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/steps.h"
#include "kernels/copy.h"
#include "loops/copy.h"
#include "ops/floats.h"
#include "ops/norm/windows.h"
#include "runtime/scratch.h"

namespace ranvier::ops {
namespace norm {
namespace {

constexpr std::string_view response_inputs[] = {"grad_output", "input"};
constexpr std::string_view response_outputs[] = {"grad_input"};

Problem response_forward(const Problem& problem) {
  return {Operator::local_response_norm, problem.options, {problem.inputs[1], {}}};
}

std::vector<TensorDesc> infer_response_gradient(const Problem& problem) {
  if (Steps(problem.options).size() > 0)
    fail("epilogue or activation is given, but neither can be");
  if (options_of<LocalResponseNormOptions>(problem).return_sum)
    fail("return_sum is true, but must be false");
  std::vector<TensorDesc> outputs =
      local_response_norm_family.infer_outputs(response_forward(problem));
  check_floats("grad_output", problem.inputs[0], outputs[0].shape());
  return outputs;
}

void respond_in_float64(const Floats& tensors, const loops::Box& box) {
  const auto& options = options_of<LocalResponseNormOptions>(tensors.problem);
  const Dims& shape = tensors.problem.outputs[0].shape();
  const double factor = options.alpha / static_cast<double>(options.size);
  const auto sum = [&](Index first, Index last, FunctionRef<double(Index)> term) {
    double total = 0;
    for (Index c = std::max<Index>(first, 0); c <= std::min(last, shape[1] - 1); ++c)
      total += term(c);
    return total;
  };
  const Index before = options.size / 2;
  const Index after = (options.size - 1) / 2;
  for_each_within(box.origin, box.extent, [&](const Dims& index) {
    const auto at = [&](int input, Index channel) {
      Dims other = index;
      other[1] = channel;
      return tensors.load(input, other);
    };
    const auto scaled_gradient = [&](Index c, double power) {
      const double squares =
          sum(c - before, c + after, [&](Index other) { return std::pow(at(1, other), 2); });
      return at(0, c) * std::pow(options.k + factor * squares, power);
    };
    const Index own = index[1];
    const double through_windows = sum(own - after, own + before, [&](Index c) {
      return at(1, c) * scaled_gradient(c, -options.beta - 1);
    });
    tensors.store(0, index,
                  scaled_gradient(own, -options.beta) -
                      2 * factor * options.beta * at(1, own) * through_windows);
  });
}

void response_reference(const Floats& tensors) {
  const Dims& shape = tensors.problem.outputs[0].shape();
  respond_in_float64(tensors, {Dims::filled(shape.size(), 0), shape});
}

class TiledResponse final : public Computation {
 public:
  TiledResponse(const Problem& problem, const runtime::Cpu& cpu)
      : problem_(problem),
        matrices_(Frame(problem.inputs[1], Norm(response_forward(problem))),
                  problem.inputs[1].rank(), cpu.isa),
        // Twice as many tensors as the forward pass has share the cache.
        windows_(problem, matrices_.frame(), {cpu.isa, cpu.l1_bytes / 2, cpu.l2_bytes / 2}),
        kernel_(kernels::normalize_kernels(cpu.isa).response_gradient),
        gradient_(matrices_.tensor(problem.inputs[0])),
        values_(matrices_.tensor(problem.inputs[1])),
        result_(matrices_.tensor(problem.outputs[0])) {
    runtime::ScratchLayout scratch;
    padded_ = scratch.reserve<float>(2 * windows_.padded_size);
    room_ = scratch.reserve<float>(windows_.channels * windows_.tile_positions);
    const auto count = static_cast<double>(problem.outputs[0].element_count());
    needs_ = {.cycles = loops::traffic_cycles(12 * count) +
                        count * static_cast<double>(16 + 2 * windows_.response.size) /
                            kernels::copy_lanes(cpu.isa),
              .worker_bytes = scratch.bytes()};
  }

  /// A tile may be done again in float64, so the tiles must not follow the number of threads.
  void run(const Call& call) const override {
    call.team.for_each(windows_.grid.count(), [&](Index task, runtime::Worker& worker) {
      if (std::exchange(worker.scratch_holds, 0) != 0)
        std::fill_n(padded_.in(worker.scratch), 2 * windows_.padded_size, 0);
      const Tile tile = windows_.tile_of(windows_.grid.box(task));
      if (run_tile(call, tile, worker.scratch)) return;
      matrices_.for_each_box(tile, 0, DataType::float32,
                             [&](const loops::Box& box, Index, const Layout&) {
                               respond_in_float64({problem_, call}, box);
                             });
    });
  }

 private:
  bool run_tile(const Call& call, const Tile& tile, std::byte* scratch) const {
    float* const padded = padded_.in(scratch) + windows_.margin;
    float* const room = room_.in(scratch);
    const Index rows = tile.rows.count;
    const Index columns = tile.columns.count;
    matrices_.gather(call.input(1), values_, tile, padded, windows_.stride);
    const kernels::NormTarget target =
        result_.in_matrices
            ? kernels::NormTarget{call.output<float>() + result_.offset(tile), result_.row_stride}
            : kernels::NormTarget{room, columns};
    const bool held = kernel_({padded, rows, columns, windows_.stride},
                              matrices_.read(call.input(0), gradient_, tile, {room, columns}),
                              windows_.response, padded + windows_.padded_size, target);
    if (!result_.in_matrices) matrices_.scatter(call.output(), result_, tile, room, columns);
    return held;
  }

  const Problem& problem_;
  Matrices matrices_;
  Windows windows_;
  decltype(kernels::NormalizeKernels::response_gradient) kernel_;
  Matrices::Tensor gradient_;
  Matrices::Tensor values_;
  Matrices::Tensor result_;
  runtime::Slot<float> padded_;  // The values, then the kernel's shares.
  runtime::Slot<float> room_;
};

Offer plan_tiled_response(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<TiledResponse>(problem, cpu);
}

constexpr Candidate response_candidates[] = {{"tiled", plan_tiled_response}};

}  // namespace
}  // namespace norm

constexpr Family response_backward_family{.input_names = norm::response_inputs,
                                          .output_names = norm::response_outputs,
                                          .required_inputs = 2,
                                          .infer_outputs = norm::infer_response_gradient,
                                          .candidates = norm::response_candidates,
                                          .reference = plan_plain_loops<norm::response_reference>};

}  // namespace ranvier::ops
