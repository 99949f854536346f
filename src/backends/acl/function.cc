#include "backends/acl/function.h"

#include <algorithm>
#include <utility>

namespace ranvier::backends::acl {
namespace {

using arm::experimental::MemoryLifetime;

/// A guess at what an operator holds beside its workspace.
constexpr std::size_t operator_bytes = 16 << 10;

}  // namespace

void Function::adopt(std::unique_ptr<AclOperator> configured, Index scratch_bytes) {
  operator_ = std::move(configured);
  pack_.add_const_tensor(arm::ACL_SRC_0, &ports.input);
  pack_.add_const_tensor(arm::ACL_SRC_1, &ports.second);
  pack_.add_tensor(arm::ACL_DST, &ports.output);
  Index used = 0;
  for (const arm::experimental::MemoryInfo& needs : operator_->workspace()) {
    if (needs.size == 0) continue;
    Workspace& workspace = workspaces_.emplace_back(Workspace{needs});
    workspace.port.description.init(arm::TensorShape(needs.size), 1, arm::DataType::U8);
    const Index room = round_up(static_cast<Index>(needs.size + needs.alignment), memory_alignment);
    if (needs.lifetime == MemoryLifetime::Temporary && used + room <= scratch_bytes) {
      workspace.scratch_offset = std::exchange(used, used + room);
    } else {
      workspace.own = Buffer(static_cast<std::size_t>(room));
    }
    pack_.add_tensor(needs.slot, &workspace.port);
  }
}

void Function::place(std::byte* scratch) {
  for (Workspace& workspace : workspaces_) {
    const auto& [needs, port, own, offset] = workspace;
    // NOLINTNEXTLINE(misc-const-correctness): std::align takes it by reference.
    void* start = offset >= 0 ? scratch + offset : own.data();
    std::size_t room = needs.size + needs.alignment;
    workspace.port.point_at(
        std::align(std::max<std::size_t>(needs.alignment, 1), needs.size, start, room));
  }
}

void Function::prepare(Tensor weights, std::byte* scratch) {
  weights_ = std::move(weights);
  ports.second.point_at(weights_.data());
  place(scratch);
  operator_->prepare(pack_);
  if (!ports.second.is_used()) weights_ = {};
  for (Workspace& workspace : workspaces_) {
    if (workspace.needs.lifetime == MemoryLifetime::Prepare) workspace.own = {};
  }
}

void Function::run(std::byte* scratch) {
  place(scratch);
  operator_->run(pack_);
}

std::size_t Function::bytes() const {
  // A layer hides its workspace, which is about the size of its weights.
  std::size_t total =
      operator_bytes + (workspaces_.empty()
                            ? ports.second.description.total_size()
                            : static_cast<std::size_t>(weights_.desc().byte_count()));
  for (const Workspace& workspace : workspaces_) total += workspace.own.size();
  return total;
}

}  // namespace ranvier::backends::acl
