#include "backends/acl/translate.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ranvier::backends::acl {
namespace {

struct TypeRow {
  std::string_view name;
  arm::DataType plain;
  arm::DataType one_scale = arm::DataType::UNKNOWN;
  arm::DataType many_scales = arm::DataType::UNKNOWN;
};

constexpr TypeRow type_rows[] = {
    {"float32", arm::DataType::F32},
    {"float16", arm::DataType::F16},
    {"bfloat16", arm::DataType::BFLOAT16},
    {"int64", arm::DataType::S64},
    {"bool", arm::DataType::U8},
    {"int32", arm::DataType::S32},
    {"uint8", arm::DataType::U8, arm::DataType::QASYMM8},
    {"int8", arm::DataType::S8, arm::DataType::QASYMM8_SIGNED, arm::DataType::QSYMM8_PER_CHANNEL},
};

constexpr int acl_max_rank = arm::TensorShape::num_max_dimensions;
constexpr Index acl_max_bytes = std::numeric_limits<std::int32_t>::max();

}  // namespace

arm::DataType data_type(std::string_view type, const Quantization& quantization) {
  const auto* row = std::ranges::find(type_rows, type, &TypeRow::name);
  if (row == std::end(type_rows)) return arm::DataType::UNKNOWN;
  if (quantization.scales.empty()) return row->plain;
  if (quantization.scales.size() == 1) return row->one_scale;
  return quantization.zero_point == 0 ? row->many_scales : arm::DataType::UNKNOWN;
}

std::optional<arm::TensorInfo> tensor_info(const Layout& layout, const Dims& extent, int kept,
                                           const Quantization& quantization) {
  const arm::DataType type = data_type(name(layout.type), quantization);
  if (layout.blocked() || type == arm::DataType::UNKNOWN) return std::nullopt;
  Dims sizes;
  Dims strides;
  Index span = 1;
  for (int dim = extent.size() - 1; dim >= 0; --dim) {
    const Index size = extent[dim];
    const Index stride = size == 1 ? span : layout.strides[dim];
    if (stride < span || (sizes.empty() && stride != 1)) return std::nullopt;
    if (sizes.size() > kept && stride == span) {
      sizes.back() *= size;
    } else if (size > 1 || sizes.size() < kept) {
      sizes.push_back(size);
      strides.push_back(stride);
    }
    span = size * stride;
  }
  const Index element = size_of(layout.type);
  if (sizes.size() > acl_max_rank || span * element > acl_max_bytes) return std::nullopt;

  arm::TensorShape shape(1U);
  arm::Strides byte_strides;
  for (int dim = 0; dim < acl_max_rank; ++dim) {
    if (dim < sizes.size()) shape.set(dim, static_cast<std::size_t>(sizes[dim]));
    byte_strides.set(
        dim, static_cast<std::uint32_t>((dim < sizes.size() ? strides[dim] : span) * element));
  }
  arm::TensorInfo info;
  info.init(shape, 1, type, byte_strides, 0, static_cast<std::size_t>(span * element));
  if (!quantization.scales.empty())
    info.set_quantization_info({quantization.scales, {quantization.zero_point}});
  return info;
}

bool is_dense(const Layout& layout, const Dims& extent) {
  const auto info = tensor_info(layout, extent, 0);
  return info && info->num_dimensions() == 1;
}

AclActivation activation(const ActivationFn& function) {
  using Acl = arm::ActivationFunction;
  constexpr std::string_view inaccurate = "ACL's version of this activation is not accurate enough";
  constexpr std::string_view lacking = "ACL lacks this activation";
  const float alpha = function.alpha;
  const float beta = function.beta;
  if (std::isnan(alpha) || std::isnan(beta)) return {.flaw = lacking};
  switch (function.kind) {
    case Activation::relu: return {Acl::RELU};
    case Activation::abs: return {Acl::ABS};
    case Activation::square: return {Acl::SQUARE};
    case Activation::leaky_relu:
      return {{Acl::LEAKY_RELU, alpha}, alpha == 0 ? "ACL gives NaN for 0 times infinity" : ""};
    case Activation::clip: return {{Acl::LU_BOUNDED_RELU, beta, alpha}};  // The upper bound first.
    case Activation::linear: return {{Acl::LINEAR, alpha, beta}, inaccurate};
    case Activation::tanh: return {{Acl::TANH, 1, 1}, inaccurate};  // a tanh(b x)
    case Activation::sigmoid: return {Acl::LOGISTIC};
    case Activation::elu: return {{Acl::ELU, alpha}, inaccurate};
    case Activation::sqrt: return {Acl::SQRT};
    case Activation::gelu: return {Acl::GELU, inaccurate};
    case Activation::silu: return {{Acl::SWISH, 1}, inaccurate};
    case Activation::hardswish: return {Acl::HARD_SWISH, inaccurate};
    case Activation::softplus:
      if (alpha != 1) return {.flaw = "ACL's softplus has no beta"};
      return {Acl::SOFT_RELU, inaccurate};
    default: return {.flaw = lacking};
  }
}

TensorDesc fixed_format_desc(arm::WeightFormat format, DataType type, const Dims& shape,
                             int filter_dim, int input_dim) {
  Dims order{filter_dim};
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (dim != filter_dim && dim != input_dim) order.push_back(dim);
  }
  order.push_back(input_dim);
  Blocks blocks;
  for (const Block block :
       {Block{filter_dim, arm::interleave_by(format)}, Block{input_dim, arm::block_by(format)}}) {
    if (block.size > 1) blocks.push_back(block);
  }
  return TensorDesc::ordered(type, shape, order, blocks);
}

void set_fixed_format(arm::TensorInfo& info, const TensorDesc& weights, int filter_dim) {
  // ACL sees a matrix with one row for each block of filters.
  arm::Strides strides = info.strides_in_bytes();
  strides.set(1, static_cast<std::uint32_t>(weights.stride(filter_dim) * size_of(weights.type())));
  strides.set(2, static_cast<std::uint32_t>(weights.byte_count()));
  info.init(arm::TensorShape(info.tensor_shape()), 1, info.data_type(), strides, 0,
            static_cast<std::size_t>(weights.byte_count()));
}

}  // namespace ranvier::backends::acl
