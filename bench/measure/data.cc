#include "measure/data.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "ranvier/plan.h"

namespace ranvier::bench {
namespace {

/// Values wrap around, so this is the whole of int8 and of uint8.
constexpr Range every_byte{0, 128};

/// With zeros in the block padding.
Tensor random_tensor(const TensorDesc& desc, Range range, std::uint64_t& state) {
  if (!desc.present()) return {};
  Tensor tensor(desc);
  const bool padded = desc.padded_shape() != desc.shape();
  auto next = [&, offset = std::int64_t{0}]() mutable {
    if (padded && !index_at(desc, offset++)) return 0.0F;
    // Knuth's linear congruential generator: a tensor may have a hundred million elements.
    state = state * 6364136223846793005U + 1442695040888963407U;
    const auto bits = static_cast<std::int32_t>(state >> 32);
    return range.centre + range.spread * 0x1p-31F * static_cast<float>(bits);
  };
  switch (desc.type()) {
    case DataType::bfloat16:
      for (auto& value : tensor.values<BFloat16>()) value = BFloat16::from_float(next());
      break;
    case DataType::float16:
      for (auto& value : tensor.values<Float16>()) value = Float16::from_float(next());
      break;
    case DataType::int64:
      for (auto& value : tensor.values<std::int64_t>()) value = std::lround(std::floor(next()));
      break;
    case DataType::int32:
      for (auto& value : tensor.values<std::int32_t>()) value = static_cast<std::int32_t>(next());
      break;
    case DataType::boolean:
      for (auto& value : tensor.values<bool>()) value = next() > 0;
      break;
    case DataType::int8:
    case DataType::uint8:
      for (auto& value : std::span(static_cast<std::uint8_t*>(tensor.data()), desc.byte_count()))
        value = static_cast<std::uint8_t>(std::lround(std::floor(next())));
      break;
    default: std::ranges::generate(tensor.values(), next);
  }
  return tensor;
}

Range range_of(const Case& c, std::size_t input) {
  if (c.ranges.contains(input)) return c.ranges.at(input);
  const DataType type = c.input(input).type();
  if (type == DataType::int64 || type == DataType::int32) return {0, 1000};
  if (has_8_bits(type)) return every_byte;
  // This gives the sums a variance of 1, which is where fused activations bend.
  if (c.has_weights && input == weights_input)
    return {0, 3 / std::sqrt(static_cast<float>(c.depth))};
  return {0, input == 0 ? 1 : 0.5F};
}

/// Values that are rarely or never a result.
Range unwritten_range(DataType type) {
  if (type == DataType::int64 || type == DataType::int32) return {-1e9F, 1e6F};
  if (has_8_bits(type)) return every_byte;
  return {type == DataType::boolean ? 0 : std::numeric_limits<float>::quiet_NaN(), 1};
}

void copy_bytes(const Tensor& from, Tensor& to) {
  std::memcpy(to.data(), from.data(), static_cast<std::size_t>(to.desc().byte_count()));
}

/// Runs the forward pass of a gradient, and fills the inputs that come from it.
void fill_saved(const Case& c, const Data& forward, std::vector<Tensor>& inputs) {
  const Problem& problem = c.forward->problem;
  std::vector<ConstView> views;
  views.reserve(forward.inputs.size());
  for (const Tensor& input : forward.inputs)
    views.push_back(input.desc().present() ? ConstView(input) : ConstView());
  std::vector<Tensor> outputs(problem.outputs.begin(), problem.outputs.end());
  Plan(problem).run(views, std::vector<View>(outputs.begin(), outputs.end()));
  for (std::size_t input = 1; const auto [is_output, position] : c.saved) {
    const Tensor& saved = is_output ? outputs[position] : forward.inputs[position];
    if (saved.desc().present()) copy_bytes(saved, inputs[input]);
    ++input;
  }
}

}  // namespace

Data::Data(const Case& c) {
  std::uint64_t state = c.forward ? 2 : 1;  // A gradient must not resemble the forward input.
  for (const TensorDesc& desc : c.problem.inputs) {
    inputs.push_back(random_tensor(desc, range_of(c, inputs.size()), state));
  }
  const bool is_read = std::ranges::count(c.epilogue, StepKind::accumulate, &Step::kind) > 0;
  initial_output =
      random_tensor(c.output(), is_read ? Range{} : unwritten_range(c.output().type()), state);
  if (c.summed_input) copy_bytes(inputs[*c.summed_input], initial_output);
  if (c.forward) {
    forward = std::make_unique<const Data>(*c.forward);
    fill_saved(c, *forward, inputs);
  }
}

double Data::bias(std::int64_t channel) const {
  const Tensor& values = inputs[bias_input];
  return values.desc().present() ? load(values, channel) : 0;
}

void Data::reset(Tensor& output) const { copy_bytes(initial_output, output); }

std::int64_t stored_count(const TensorDesc& desc) {
  return desc.byte_count() / size_of(desc.type());
}

std::optional<Dims> index_at(const TensorDesc& desc, std::int64_t offset) {
  const Dims padded = desc.padded_shape();
  Dims index;
  for (int dim = 0; dim < desc.rank(); ++dim) {
    const std::int64_t steps = padded[dim] / desc.block_size(dim);
    index.push_back(steps == 1 ? 0 : offset / desc.stride(dim) % steps);
  }
  std::int64_t inner = 1;
  for (const Block& block : desc.blocks()) inner *= block.size;
  for (const Block& block : desc.blocks()) {
    inner /= block.size;
    index[block.dim] = index[block.dim] * block.size + offset / inner % block.size;
  }
  if (!std::ranges::equal(index, desc.shape(), std::less{})) return {};
  return index;
}

std::int64_t broadcast_offset(const TensorDesc& desc, Dims index) {
  for (int dim = 0; dim < desc.rank(); ++dim) {
    if (desc.size(dim) == 1) index[dim] = 0;
  }
  return desc.offset(index);
}

}  // namespace ranvier::bench
