// Small products: a kernel made for their shape and strides, and one call for each matrix.

#include <optional>

#include "backends/xsmm/code.h"
#include "backends/xsmm/xsmm.h"
#include "core/steps.h"
#include "loops/product.h"
#include "ops/matmul/geometry.h"
#include "runtime/scratch.h"

namespace ranvier::backends::xsmm {
namespace {

using ops::matmul::Geometry;

/// A kernel does no cache blocking, so B must be small. A taller A is cut into blocks of rows.
constexpr Index max_side = 128;
/// It transposes B on the stack, which may be a small one of the host's.
constexpr Index max_transposed_elements = 8192;
/// A task's outputs are still in L1 for the fused steps.
constexpr Index task_outputs = 4096;

struct Storage {
  Index stride;
  bool transposed;
};

/// How the last two dimensions of `layout` are stored, if either is dense.
std::optional<Storage> storage_of(const Layout& layout, Index rows, Index columns) {
  if (layout.blocked()) return {};
  const Index row_stride = layout.strides[layout.strides.size() - 2];
  const Index column_stride = layout.strides.back();
  if (columns == 1 || column_stride == 1) return Storage{rows == 1 ? columns : row_stride, false};
  if (rows == 1 || row_stride == 1) return Storage{column_stride, true};
  return {};
}

/// The kernels return with the upper halves of the registers in use, which slows SSE code after
/// them.
[[gnu::target("avx")]] void leave_avx() { __builtin_ia32_vzeroupper(); }

class Small final : public ops::Computation {
 public:
  Small(const Problem& problem, Isa isa, const Geometry& geometry, Storage a, Storage b)
      : g_(geometry), finisher_(problem, isa, frame_of(geometry)), code_(isa) {
    const Index rows = ceil_div(g_.rows(), ceil_div(g_.rows(), max_side));
    Dims block = loops::trailing_block(g_.shape, std::max(task_outputs, rows * g_.columns()));
    block[g_.row_dim()] = rows;
    block = loops::Grid(g_.shape, block).largest();
    grid_ = loops::Grid(g_.shape, block, block);
    values_ = finisher_.values_layout(block);
    whole_ = {.rows = block[g_.row_dim()],
              .columns = g_.columns(),
              .depth = g_.depth,
              .a_stride = a.stride,
              .b_stride = b.stride,
              .c_stride = g_.rows() == 1 ? g_.columns() : values_.strides[g_.row_dim()],
              .a_transposed = a.transposed,
              .b_transposed = b.transposed};
    code_.add(whole_);
    code_.add(product_for(grid_.box(grid_.count() - 1)));
    code_.seal();
    if (!refusal().empty()) return;
    kernel_ = code_.kernel(whole_);

    const Index matrices = product(matrices_of(block));
    if (grid_.count() == 1 && matrices == 1 && !finisher_.buffered() && finisher_.passes() == 0)
      needs_.shortcut = run_one_matrix;
    runtime::ScratchLayout scratch;
    offsets_ = scratch.reserve<Index>(3 * matrices);
    if (finisher_.buffered()) buffer_ = scratch.reserve<float>(product(block));
    needs_.worker_bytes = scratch.bytes();
    needs_.heap_bytes = finisher_.heap_bytes() + code_.bytes();
    const auto outputs = static_cast<double>(product(g_.shape));
    const auto lanes = static_cast<Index>(kernels::copy_lanes(isa));
    const auto vectors = outputs / static_cast<double>(g_.columns()) *
                         static_cast<double>(ceil_div(g_.columns(), lanes));
    needs_.cycles = vectors * static_cast<double>(g_.depth + 2) / 2 + finisher_.cycles(outputs);
  }

  std::string_view refusal() const { return code_.refusal(); }

  void run(const ops::Call& call) const override {
    call.team.for_each(grid_.count(), [&](Index task, runtime::Worker& worker) {
      run_box(call, grid_.box(task), worker.scratch);
    });
  }

 private:
  static loops::Finisher::Frame frame_of(const Geometry& geometry) {
    loops::Finisher::Frame frame = geometry.frame();
    frame.kernel_finishes = false;
    return frame;
  }

  static void run_one_matrix(const void* state, const void* const* inputs, void* const* outputs) {
    Operands operands;  // NOLINT(*-member-init)
    operands.set(inputs[0], inputs[1], static_cast<float*>(outputs[0]));
    operands.pass_to(static_cast<const Small*>(static_cast<const Computation*>(state))->kernel_);
    leave_avx();
  }

  Product product_for(const loops::Box& box) const {
    Product part = whole_;
    part.rows = box.extent[g_.row_dim()];
    return part;
  }

  Dims matrices_of(Dims extent) const {
    extent[g_.row_dim()] = extent[g_.column_dim()] = 1;
    return extent;
  }

  void run_box(const ops::Call& call, const loops::Box& box, std::byte* scratch) const {
    const Dims matrices = matrices_of(box.extent);
    const Index count = product(matrices);
    Index* const a = offsets_.in(scratch);
    Index* const b = a + count;
    Index* const c = b + count;
    loops::list_offsets(matrices, g_.a.strides, 1, g_.a.offset(box.origin), a);
    Dims b_origin = box.origin;
    b_origin[g_.row_dim()] = 0;
    loops::list_offsets(matrices, g_.b.strides, 1, g_.b.offset(b_origin), b);
    loops::list_offsets(matrices, values_.strides, 1, 0, c);
    float* const values = finisher_.target(call, box.origin, buffer_.in(scratch)).values;
    const libxsmm_gemmfunction kernel = code_.kernel(product_for(box));
    Operands operands;  // NOLINT(*-member-init)
    for (Index i = 0; i < count; ++i) {
      operands.set(call.input<float>(g_.a_input) + a[i], call.input<float>(g_.b_input) + b[i],
                   values + c[i]);
      operands.pass_to(kernel);
    }
    leave_avx();
    finisher_.finish(call, box, values, values_);
  }

  Geometry g_;
  loops::Finisher finisher_;
  Code code_;
  Product whole_;  // Of every box but the last ones, which may have fewer rows.
  libxsmm_gemmfunction kernel_ = nullptr;
  loops::Grid grid_;
  Layout values_;
  runtime::Slot<Index> offsets_;
  runtime::Slot<float> buffer_;
};

}  // namespace

ops::Offer plan_small(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry g(problem);
  if (g.a.type != DataType::float32 || g.b.type != DataType::float32)
    return ops::refuse("it takes float32 only");
  if (Steps(problem.options).quantized()) return ops::refuse("it takes no quantized steps");
  // One kernel sums the whole depth, so that is no more than one chain.
  if (g.depth == 0 || g.depth > loops::max_chain_steps || g.columns() > max_side)
    return ops::refuse("the second operand must have 1 to 128 rows and columns");
  const auto a = storage_of(g.a, g.rows(), g.depth);
  const auto b = storage_of(g.b, g.depth, g.columns());
  if (!a || !b) return ops::refuse("an operand has neither dense rows nor dense columns");
  if (b->transposed && g.depth * g.columns() > max_transposed_elements)
    return ops::refuse("the second operand is too large to transpose on the stack");
  auto small = std::make_unique<Small>(problem, cpu.isa, g, *a, *b);
  if (!small->refusal().empty()) return ops::refuse(small->refusal());
  return {std::move(small), sizeof(Small)};
}

}  // namespace ranvier::backends::xsmm
