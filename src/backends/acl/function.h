#pragma once

#include <arm_compute/core/ITensor.h>
#include <arm_compute/core/ITensorPack.h>
#include <arm_compute/runtime/IOperator.h>

#include <deque>
#include <memory>
#include <span>

#include "backends/acl/translate.h"
#include "ranvier/tensor.h"

namespace ranvier::backends::acl {

using AclOperator = arm::experimental::IOperator;

/// Our memory as one of ACL's tensors. It can move between runs.
class Port final : public arm::ITensor {
 public:
  arm::ITensorInfo* info() const override { return &description; }
  arm::ITensorInfo* info() override { return &description; }
  std::uint8_t* buffer() const override { return data_; }

  void point_at(const void* data) { data_ = static_cast<std::uint8_t*>(const_cast<void*>(data)); }

  mutable arm::TensorInfo description;

 private:
  std::uint8_t* data_ = nullptr;
};

struct Ports {
  Port input;
  Port second;  ///< The weights, or the other operand.
  Port output;
};

/// One of ACL's layers, which own their workspace, as one of its operators, which are given it.
template <class AclLayer>
struct LayerOperator final : AclOperator {
  void run(arm::ITensorPack& /*tensors*/) override { layer.run(); }
  void prepare(arm::ITensorPack& /*tensors*/) override { layer.prepare(); }
  arm::experimental::MemoryRequirements workspace() const override { return {}; }

  AclLayer layer{nullptr};
};

/// A configured operator with its tensors. It serves one run at a time.
class Function {
 public:
  Function() = default;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  ~Function() = default;

  Ports ports;

  /// Takes the operator that was configured for `ports`. Workspace that lasts for one run will be
  /// in scratch memory, as far as `scratch_bytes` go.
  void adopt(std::unique_ptr<AclOperator> configured, Index scratch_bytes);
  /// Has ACL derive its own form of these weights, which it uses from then on.
  void prepare(Tensor weights, std::byte* scratch);
  void run(std::byte* scratch);

  /// About how much memory it holds.
  std::size_t bytes() const;

 private:
  struct Workspace {
    arm::experimental::MemoryInfo needs;
    Port port{};
    Buffer own{};
    Index scratch_offset = -1;
  };

  void place(std::byte* scratch);

  std::deque<Workspace> workspaces_;
  Tensor weights_;
  arm::ITensorPack pack_;
  std::unique_ptr<AclOperator> operator_;
};

}  // namespace ranvier::backends::acl
