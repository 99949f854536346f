// Layer norm and RMS norm of contiguous rows, in one sweep over memory.

#include "kernels/norm_rows.h"
#include "ops/norm/parameters.h"
#include "ops/norm/tiles.h"

namespace ranvier::ops::norm {
namespace {

class Streamed final : public Computation {
 public:
  Streamed(const Problem& problem, const Norm& norm, Tiles tiles, Isa isa)
      : isa_(isa),
        norm_(norm),
        tiles_(std::move(tiles)),
        length_(tiles_.frame().columns.size()),
        kernel_(kernels::row_norm_kernel(isa, norm.centered, norm.skip != Norm::none)),
        measure_(kernels::moments_kernels(isa).of_rows),
        weight_(problem, norm, norm.weight, tiles_.frame().columns, shared_),
        bias_(problem, norm, norm.bias, tiles_.frame().columns, shared_) {
    runtime::ScratchLayout scratch;
    if (norm.skip != Norm::none && norm.sum == Norm::none)
      sums_ = scratch.reserve<float>(kernels::RowNorm::kept_rows * odd_lines(length_));
    needs_ = {.cycles = 0.9 * tiles_.cycles(static_cast<double>(problem.inputs[0].element_count())),
              .worker_bytes = scratch.bytes(),
              .shared_bytes = shared_.bytes()};
  }

  void run(const Call& call) const override {
    const kernels::Affine affine{weight_.stage(call, isa_), bias_.stage(call, isa_)};
    const kernels::MomentsRule rule(norm_.centered, norm_.eps);
    const auto careful = [&](const float* row, kernels::Coefficients coefficients) {
      double mean = 0;
      double squares = 0;
      measure_({row, 1, length_, length_}, rule, 0, {&mean, &squares});
      tiles_.kernels().from_computed(
          1, {&mean, &squares, 1 / static_cast<double>(length_), norm_.eps}, {}, coefficients);
    };
    const Index rows = tiles_.frame().rows.size();
    const Index tasks = std::min(rows, call.team.wanted_tasks());
    call.team.for_each(tasks, [&](Index task, runtime::Worker& worker) {
      kernels::RowNorm job =
          tiles_.in_place(call, {0, loops::even_part(rows, tasks, task), {0, length_}},
                          {sums_.in(worker.scratch), odd_lines(length_)});
      job.affine = affine;
      job.rule = rule;
      job.eps = norm_.eps;
      kernel_(job, careful);
    });
  }

 private:
  Isa isa_;
  Norm norm_;
  Tiles tiles_;
  Index length_;
  kernels::RowNormKernel kernel_;
  kernels::MomentsKernels::Extend measure_;
  runtime::ScratchLayout shared_;
  Parameter weight_;
  Parameter bias_;
  runtime::Slot<float> sums_;
};

}  // namespace

Offer plan_streamed(const Problem& problem, const runtime::Cpu& cpu) {
  const Norm norm(problem);
  Tiles tiles(problem, norm, cpu.isa);
  if (!tiles.frame().lines_are_rows || tiles.reorders())
    return refuse("the tensors are not float32 with contiguous, evenly spaced rows");
  if (tiles.has_steps()) return refuse("there are fused steps");
  const Index length = tiles.frame().columns.size();
  if (length < 128 || length > 8192) return refuse("a row does not have 128 to 8192 elements");
  return offer<Streamed>(problem, norm, std::move(tiles), cpu.isa);
}

}  // namespace ranvier::ops::norm
