// LIBXSMM's batch-reduce kernel as a tile. A call's segments are the kernel's list of products, and
// its rows are cut into evenly spaced runs, which are matrices to the kernel.

#include <array>
#include <memory>

#include "backends/xsmm/code.h"
#include "backends/xsmm/xsmm.h"
#include "core/function_ref.h"
#include "core/steps.h"
#include "loops/product.h"
#include "ops/conv/conv.h"
#include "ops/matmul/matmul.h"

namespace ranvier::backends::xsmm {
namespace {

using kernels::Tile;
using kernels::TileArguments;

/// Whole register tiles for the vector kernels (6 rows) and for AMX (16), whose sums stay in L1.
constexpr Index max_run_rows = 48;
constexpr Index max_columns = 64;

class BatchReduce final : public kernels::GeneratedTile {
 public:
  BatchReduce(Isa isa, DataType type)
      : code_(isa),
        // Panels are as for Ranvier's own tile, so a layer's weights serve both.
        own_(kernels::broadcast_tile(base_of(isa),
                                     code_.has_native_bfloat16() ? type : DataType::float32)),
        finish_rows_(kernels::finish_rows_kernel(isa)) {}

  Code& code() { return code_; }
  Tile tile() {
    Tile tile = own_;
    tile.generated = this;
    return tile;
  }

  void prepare(const TileArguments& arguments) override {
    if (arguments.segment_count == 0) return;
    for_each_run(arguments, [&](Index /*row*/, const Product& product) { code_.add(product); });
  }

  // The sums start from zero in a buffer: added onto C, small terms would be lost.
  void run(const TileArguments& arguments) const override {
    if (arguments.segment_count == 0) {
      own_.run(arguments);
      return;
    }
    // NOLINTBEGIN(*-member-init): all are written before they are read.
    alignas(64) std::array<float, max_run_rows * max_columns> sums;
    std::array<Index, loops::max_chain_steps> a_offsets;
    std::array<Index, loops::max_chain_steps> b_offsets;
    Operands operands;
    // NOLINTEND(*-member-init)
    Index count = arguments.segment_count;
    for (Index i = 0; i < count; ++i) {
      a_offsets[i] = arguments.segments[i].a_offset;
      b_offsets[i] = arguments.segments[i].b_offset;
    }
    operands.set_batch(&count, a_offsets.data(), b_offsets.data());
    for_each_run(arguments, [&](Index row, const Product& product) {
      operands.set(arguments.a + arguments.a_rows[row], arguments.b, sums.data());
      operands.pass_to(code_.kernel(product));
      finish_rows_(sums.data(), product.c_stride, arguments, row, product.rows);
    });
  }

 private:
  /// Calls `visit(first_row, product)` for each run of rows that one kernel can take.
  template <class Visit>
  void for_each_run(const TileArguments& arguments, const Visit& visit) const {
    const Index steps = arguments.segments[0].steps;
    const Index element_bytes = size_of(own_.type);
    Product product{
        .columns = arguments.columns,
        .depth = steps * own_.step_elements(),
        .b_stride = steps == 1 ? arguments.columns : arguments.b_stride / kernels::step_bytes,
        .c_stride = round_up(arguments.columns, own_.lanes),
        .type = own_.type,
        .batch_reduce = true};
    for (Index row = 0; row < arguments.rows; row += product.rows) {
      const Index* const rows = arguments.a_rows + row;
      const Index limit = std::min(arguments.rows - row, max_run_rows);
      const Index spacing = limit > 1 ? rows[1] - rows[0] : 0;
      Index count = 1;
      if (is_usable_stride(spacing / element_bytes, limit, product.depth)) {
        while (count < limit && rows[count] - rows[count - 1] == spacing) ++count;
      }
      product.rows = count;
      product.a_stride = count > 1 ? spacing / element_bytes : product.depth;
      visit(row, product);
    }
  }

  Code code_;
  Tile own_;
  kernels::FinishRows finish_rows_;
};

/// One of Ranvier's loop nests, together with the tile that it runs on.
class OnBatchReduce final : public ops::Computation {
 public:
  OnBatchReduce(std::unique_ptr<BatchReduce> tile, ops::Offer nest)
      : tile_(std::move(tile)), nest_(std::move(nest.computation)) {
    needs_ = nest_->needs();
    needs_.heap_bytes +=
        static_cast<Index>(nest.object_bytes + sizeof(BatchReduce)) + tile_->code().bytes();
  }

  void run(const ops::Call& call) const override { nest_->run(call); }
  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    nest_->pack(weights, packed, team);
  }

 private:
  std::unique_ptr<BatchReduce> tile_;
  std::unique_ptr<ops::Computation> nest_;
};

ops::Offer offer_nest(const Problem& problem, Isa isa,
                      FunctionRef<ops::Offer(const Tile&)> plan_nest) {
  if (Steps(problem.options).quantized()) return ops::refuse("it takes no quantized steps");
  auto tile = std::make_unique<BatchReduce>(isa, problem.inputs[0].type());
  Code& code = tile->code();
  if (!code.refusal().empty()) return ops::refuse(code.refusal());
  ops::Offer nest = plan_nest(tile->tile());
  code.seal();
  if (!code.refusal().empty()) return ops::refuse(code.refusal());
  return ops::offer<OnBatchReduce>(std::move(tile), std::move(nest));
}

}  // namespace

ops::Offer plan_tiled(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_nest(problem, cpu.isa, [&](const Tile& tile) {
    return ops::matmul::offer_tiled_on(tile, problem, cpu);
  });
}

ops::Offer plan_direct(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_nest(problem, cpu.isa, [&](const Tile& tile) {
    return ops::conv::offer_direct_on(tile, problem, cpu);
  });
}

}  // namespace ranvier::backends::xsmm
