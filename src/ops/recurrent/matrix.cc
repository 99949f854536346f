#include "ops/recurrent/matrix.h"

#include <algorithm>

#include "loops/copy.h"
#include "loops/product.h"

namespace ranvier::ops::recurrent {

using loops::Panels;

Index block_width(Isa isa, Index units) {
  return loops::panel_width(kernels::broadcast_tile(isa, DataType::float32), units);
}

TensorDesc preferred_matrix(Isa isa, const Dims& shape) {
  const Block panel{1, static_cast<int>(block_width(isa, shape[1]))};
  return TensorDesc::ordered(DataType::float32, shape, {1, 0, 2}, {panel});
}

bool Matrix::suits_dots(const TensorDesc& desc) {
  return desc.type() == DataType::float32 && !desc.blocked() &&
         (desc.size(-1) <= 1 || desc.stride(-1) == 1);
}

Matrix::Matrix(const TensorDesc& desc, const Dims& shape, const Use& use, const runtime::Cpu& cpu)
    : gates_(shape[0]),
      units_(shape[1]),
      depth_(shape[2]),
      width_(block_width(cpu.isa, units_)),
      blocks_(ceil_div(units_, width_)),
      arrays_(desc.rank() == 3 ? gates_ : 1),
      layout_(Layout(desc).select(desc.rank() == 3 ? Dims{0, 1, 2} : Dims{-1, 0, 1})),
      resident_(use.resident),
      dots_(use.dots),
      tile_(kernels::broadcast_tile(cpu.isa, DataType::float32)),
      dot_(kernels::dot_kernel(cpu.isa, DataType::float32)),
      panels_(
          tile_, cpu.isa,
          {layout_.select({1, 2}), {gates_ / arrays_ * units_, depth_}, 0, 1, gates_ / arrays_}),
      a_rows_(use.rows),
      c_rows_(use.rows) {
  loops::list_offsets({use.rows}, {use.a_stride}, use.dots ? 1 : kernels::step_bytes, 0,
                      a_rows_.data());
  loops::list_offsets({use.rows}, {use.c_stride}, 1, 0, c_rows_.data());
  if (!dots_) {
    panels_.choose_use(use.rows * use.products, use.products, true);
    const bool float_sums = depth_ <= loops::max_chain_steps * loops::max_float_chains;
    if (use.rows == 1 && float_sums && panels_.use() != Panels::Use::packed_by_task &&
        !layout_.blocked(0))
      gate_row_ = kernels::gate_row_kernel(cpu.isa, gates_);
  }
  estimate_cycles(use);
}

void Matrix::estimate_cycles(const Use& use) {
  const auto rows = static_cast<double>(use.rows);
  const auto depth = static_cast<double>(depth_);
  const double traffic = resident_ ? 0 : loops::traffic_cycles(static_cast<double>(bytes()));
  if (dots_) {
    // A vector takes 1.5 cycles to come from L2, and each sum ends by adding up its lanes.
    const double sums = static_cast<double>(gates_ * units_) * rows;
    const double per_sum = std::max(1.5 / rows, 0.7) * depth / dot_.lanes;
    product_cycles_ = std::max(sums * per_sum, traffic) + 4 * sums;
    return;
  }
  const double per_panel = loops::multiply_cycles(tile_, rows, width_, depth);
  product_cycles_ = std::max(static_cast<double>(gates_ * blocks_) * per_panel, traffic);
  const double packing = static_cast<double>(arrays_) * panels_.pack_cycles();
  if (panels_.use() == Panels::Use::packed_by_task) product_cycles_ += packing;
  if (panels_.use() == Panels::Use::packed_ahead) pack_cycles_ = packing + 2 * traffic;
}

void Matrix::pack(const std::byte* source, std::byte* packed, const runtime::Team& team) const {
  if (packed_bytes() == 0) return;
  for (Index array = 0; array < arrays_; ++array) {
    panels_.pack_ahead(source + layout_.offset(0, array) * size_of(layout_.type),
                       packed + array * panels_.packed_bytes(), team);
  }
}

Matrix::Panel Matrix::find(const Panels::Memory& memory, Index gate, Index block) const {
  if (arrays_ == 1) return {gate * blocks_ + block, memory};
  return {block,
          {memory.source + layout_.offset(0, gate) * size_of(layout_.type),
           memory.packed + gate * panels_.packed_bytes(), memory.buffer}};
}

void Matrix::multiply(const Operands& operands, Index block, int order) const {
  if (gate_row_ != nullptr && multiply_as_row(operands, block)) return;
  const Index first_gate = order > 0 ? 0 : gates_ - 1;
  kernels::TileArguments arguments{.a = reinterpret_cast<const std::byte*>(operands.a),
                                   .a_rows = a_rows_.data(),
                                   .c_rows = c_rows_.data(),
                                   .rows = operands.rows};
  for (Index gate = first_gate, left = gates_; left > 0; gate += order, --left) {
    if (dots_) {
      multiply_by_dots(operands, gate, block);
      continue;
    }
    const Panel panel = find(operands.weights, gate, block);
    panels_.select(panel.index, panel.memory, arguments);
    arguments.c = operands.c + gate * width_;
    arguments.next_b = 0;
    arguments.lookahead = nullptr;
    kernels::Lookahead lookahead;
    const Index next_block = left > 1 ? block : block + order;
    if (!resident_ && next_block >= 0 && next_block < blocks_) {
      fetch_during(find(operands.weights, left > 1 ? gate + order : first_gate, next_block),
                   arguments, lookahead);
    }
    loops::multiply(tile_, {.run_steps = depth_}, arguments);
  }
}

void Matrix::multiply_by_dots(const Operands& operands, Index gate, Index block) const {
  const loops::Range range = units(block);
  const Index gate_stride = arrays_ == 1 ? units_ * layout_.strides[1] : layout_.strides[0];
  const Index offset = gate * gate_stride + range.first * layout_.strides[1];
  dot_.run({operands.a, a_rows_.data(), operands.rows,
            operands.weights.source + offset * kernels::step_bytes, layout_.strides[1], range.count,
            depth_, operands.c + gate * width_, c_rows_.data()});
}

/// False if the panels cannot be read by whole vectors.
bool Matrix::multiply_as_row(const Operands& operands, Index block) const {
  const auto select = [&](Index gate, kernels::TileArguments& arguments) {
    const Panel panel = find(operands.weights, gate, block);
    panels_.select(panel.index, panel.memory, arguments);
    return reinterpret_cast<const float*>(arguments.b);
  };
  kernels::TileArguments panel;
  const float* const first = select(0, panel);
  if (!panel.b_padded) return false;
  gate_row_({operands.a, depth_, loops::max_chain_steps, first,
             panel.b_stride / kernels::step_bytes, select(1, panel) - first, panel.columns,
             operands.c, width_});
  return true;
}

void Matrix::fetch_during(const Panel& next, kernels::TileArguments& arguments,
                          kernels::Lookahead& lookahead) const {
  if (panels_.use() == Panels::Use::packed_by_task) {
    panels_.foresee_after(next.index - 1, lookahead, next.memory.source);
    arguments.lookahead = loops::paced(lookahead, tile_, arguments.rows, depth_);
    return;
  }
  // A few rows use B as fast as it comes, and asking for it early only slows them.
  if (arguments.rows <= 8) return;
  kernels::TileArguments later;
  panels_.select(next.index, next.memory, later);
  arguments.next_b = reinterpret_cast<std::uintptr_t>(later.b);
}

}  // namespace ranvier::ops::recurrent
