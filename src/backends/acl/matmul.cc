#include <arm_compute/runtime/experimental/operators/CpuGemm.h>

#include <algorithm>

#include "backends/acl/method.h"
#include "backends/acl/planners.h"
#include "ops/matmul/geometry.h"

namespace ranvier::backends::acl {
namespace {

using arm::experimental::op::CpuGemm;
using ops::matmul::Geometry;

/// A box has one matrix of B, and a slice is a range of the depth.
class Matmul final : public Method {
 public:
  Matmul(const Geometry& geometry, bool constant) : depth_(geometry.depth) {
    const Index slice = std::min(depth_, max_chain);
    const Index columns = std::min(geometry.columns(), box_floats / max_chain);
    Dims block = loops::trailing_block(geometry.row_extent(geometry.shape),
                                       box_floats / std::max(columns, slice));
    const Index rows = product(block);
    block.back() = columns;
    const Index slices = ceil_div(depth_, max_chain);
    const Index parts =
        product(geometry.matrix_extent(geometry.shape)) * ceil_div(geometry.columns(), columns);
    outline_ = {.frame = geometry.frame(),
                .boxes = {geometry.shape, block},
                .slices = slices,
                .input = geometry.a,
                .input_floats = rows * slice,
                .second = geometry.b,
                .second_floats = slice * columns,
                // Otherwise one operator serves every part, and packs it on each run.
                .keeps_second = constant && parts <= max_weight_parts / slices,
                .filter_dim = geometry.column_dim(),
                .depth_dim = geometry.row_dim(),
                .workspace_floats = 2 * box_floats,
                .cycles = static_cast<double>(product(geometry.shape)) *
                          static_cast<double>(depth_) / products_per_cycle};
  }

  Piece piece(const loops::Box& box, Index slice) const override {
    const loops::Range steps = loops::even_part(depth_, outline_.slices, slice);
    Piece piece{box, box, box.extent};
    piece.input.origin.back() = piece.second.origin[outline_.depth_dim] = steps.first;
    piece.input.extent.back() = piece.second.extent[outline_.depth_dim] = steps.count;
    for (int dim = 0; dim < outline_.depth_dim; ++dim) {
      piece.second.extent[dim] = 1;
      if (!outline_.second.varies(dim)) piece.second.origin[dim] = 0;
    }
    return piece;
  }

  arm::Status validate(const Piece& /*piece*/, Ports& ports) const override {
    return CpuGemm::validate(ports.input.info(), ports.second.info(), nullptr, ports.output.info(),
                             1, 0, gemm_info(arm::WeightFormat::UNSPECIFIED));
  }

  arm::WeightFormat weight_format(const Piece& /*piece*/, Ports& ports) const override {
    arm::WeightFormat format = arm::WeightFormat::UNSPECIFIED;
    const bool found =
        outline_.keeps_second &&
        CpuGemm::has_opt_impl(format, ports.input.info(), ports.second.info(), nullptr,
                              ports.output.info(), gemm_info(arm::WeightFormat::ANY));
    return found && arm::is_fixed_format(format) ? format : arm::WeightFormat::UNSPECIFIED;
  }

  std::unique_ptr<AclOperator> configure(const Piece& /*piece*/, Ports& ports,
                                         arm::WeightFormat format) const override {
    auto gemm = std::make_unique<CpuGemm>();
    gemm->configure(ports.input.info(), ports.second.info(), nullptr, ports.output.info(), 1, 0,
                    gemm_info(format));
    return gemm;
  }

 private:
  arm::GEMMInfo gemm_info(arm::WeightFormat format) const {
    arm::GEMMInfo info(false, false, /*reshape_b_only_on_first_run=*/outline_.keeps_second);
    info.set_fixed_format(format != arm::WeightFormat::UNSPECIFIED);
    info.set_weight_format(format);
    return info;
  }

  Index depth_;
};

}  // namespace

ops::Offer plan_matmul(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry geometry(problem);
  if (geometry.depth == 0) return ops::refuse("ACL has no empty tensors");
  return offer_method(problem, cpu, std::make_unique<Matmul>(geometry, problem.constant_weights));
}

}  // namespace ranvier::backends::acl
