#pragma once

// Ranvier's types, tensors and activations in the terms of Arm Compute Library (ACL).

#include <arm_compute/core/TensorInfo.h>
#include <arm_compute/core/Types.h>
#include <arm_compute/function_info/ActivationLayerInfo.h>

#include <optional>
#include <string_view>
#include <vector>

#include "core/layout.h"
#include "ranvier/epilogue.h"

namespace ranvier::backends::acl {

namespace arm = arm_compute;

/// What integers stand for: `scale * (value - zero_point)`. Plain numbers have no scales, and
/// weights may have one for each filter.
struct Quantization {
  std::vector<float> scales{};
  std::int32_t zero_point = 0;
};

/// ACL's type for the one with this name, or `UNKNOWN`. It goes by name so that it also covers
/// float16 and the small integers.
arm::DataType data_type(std::string_view type, const Quantization& quantization = {});

/// A box of a tensor, with its dimensions reversed and its strides in bytes. All but the last
/// `kept` dimensions are first merged where their strides allow. There is none if the layout is
/// blocked, broadcast or reversed, if its last stride is not 1, if more than ACL's 6 dimensions
/// remain, or if it spans more than ACL's 32-bit offsets.
std::optional<arm::TensorInfo> tensor_info(const Layout& layout, const Dims& extent, int kept,
                                           const Quantization& quantization = {});

/// Whether the box has no gaps, and is in row-major order.
bool is_dense(const Layout& layout, const Dims& extent);

struct AclActivation {
  arm::ActivationLayerInfo info{};  ///< Not enabled if ACL lacks the function.
  std::string_view flaw{};          ///< Why it cannot stand for ours. Empty if it can.
};
AclActivation activation(const ActivationFn& function);

/// Weights in one of ACL's fixed formats, as a layout that our reorder can write.
TensorDesc fixed_format_desc(arm::WeightFormat format, DataType type, const Dims& shape,
                             int filter_dim, int input_dim);
/// Gives `info` the strides by which ACL steps through such weights.
void set_fixed_format(arm::TensorInfo& info, const TensorDesc& weights, int filter_dim);

}  // namespace ranvier::backends::acl
