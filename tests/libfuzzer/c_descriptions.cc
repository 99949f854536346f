// Any options and tensors give a status. Where they are accepted and small they also run, and give
// the outputs that were described.

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ranvier.h"
#include "ranvier/dlpack.h"
#include "ranvier/options.h"

namespace ranvier::test::c_descriptions {
namespace {

constexpr std::int64_t most_elements = 1 << 12;
constexpr std::size_t most_tensors = 12;

/// Makes choices from the fuzzer's bytes, and takes the first of each when they run out.
class Choices {
 public:
  explicit Choices(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  std::size_t below(std::size_t bound) {
    if (bytes_.empty()) return 0;
    const std::size_t byte = bytes_.front();
    bytes_ = bytes_.subspan(1);
    return byte % bound;
  }

  auto among(const auto& items) { return items[below(std::size(items))]; }

  /// Mostly small, and else beside a power of two.
  std::int64_t integer() {
    const std::size_t first = below(256);
    if (first < 224) return static_cast<std::int64_t>(first % 8);
    if (first < 240) return -static_cast<std::int64_t>(first % 4) - 1;
    const std::uint64_t power = std::uint64_t{1} << below(64);
    const std::uint64_t near = power + below(3) - 1;
    return static_cast<std::int64_t>(first % 4 == 0 ? -near : near);
  }

  std::vector<std::int64_t> integers(std::size_t count) {
    std::vector<std::int64_t> values(count);
    for (std::int64_t& value : values) value = integer();
    return values;
  }

  double number() {
    using Limits = std::numeric_limits<double>;
    return static_cast<double>(integer()) *
           among(std::array{1.0, 0.3, 1e-300, 1e300, Limits::infinity(), Limits::quiet_NaN()});
  }

 private:
  std::span<const std::uint8_t> bytes_;
};

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "%s; the last error is: %s\n", what, ranvier_last_error());
  std::abort();
}

bool succeeded(ranvier_status status) {
  require(status != RANVIER_OTHER_ERROR, "An exception that is not ours was thrown");
  return status == RANVIER_OK;
}

template <class... Enums>
std::vector<std::string> names_of() {
  std::vector<std::string> names;
  (names.insert(names.end(), std::begin(Names<Enums>::values), std::end(Names<Enums>::values)),
   ...);
  return names;
}

void set_some_option(ranvier_op* op, Choices& choices) {
  static const auto names =
      names_of<StepKind, Activation, DataType, PaddingMode, Algorithm, Precision, RoundingMode,
               Interpolation, Coordinates, NearestRounding, PadMode, Nonlinearity>();
  constexpr std::array parts = {"",
                                ".alpha",
                                ".beta",
                                ".before",
                                ".after",
                                ".kernel_size",
                                ".stride",
                                ".padding",
                                ".dilation",
                                ".ceil_mode",
                                ".size",
                                ".scale_factor",
                                ".mode",
                                ".output_size",
                                ".0.scale",
                                ".0.activation.alpha",
                                ".1.kind",
                                ".0.quantization.dtype",
                                ".0.quantization.scale",
                                ".0.quantization.zero_point"};
  const char* const field = ranvier_op_option_name(op, choices.below(12));
  const std::string path =
      std::string(field ? field : "") + (choices.below(4) == 3 ? choices.among(parts) : "");
  std::vector<std::int64_t> integers;
  std::vector<double> numbers;
  switch (choices.below(5)) {
    case 0: succeeded(ranvier_op_set_int(op, path.c_str(), choices.integer())); break;
    case 1:
      integers = choices.integers(choices.below(14));
      succeeded(ranvier_op_set_ints(op, path.c_str(), integers.data(), integers.size()));
      break;
    case 2:
      numbers.resize(choices.below(4));
      for (double& number : numbers) number = choices.number();
      succeeded(ranvier_op_set_floats(op, path.c_str(), numbers.data(), numbers.size()));
      break;
    case 3: succeeded(ranvier_op_set_name(op, path.c_str(), choices.among(names).c_str())); break;
    default: succeeded(ranvier_op_add_step(op, choices.among(names).c_str()));
  }
}

/// A list of tensors. The small ones have memory, of their exact size.
class Tensors {
 public:
  explicit Tensors(Choices& choices) {
    for (std::size_t count = choices.below(most_tensors); count > 0; --count)
      pointers_.push_back(choices.below(8) == 7 ? nullptr : &add(choices));
  }

  std::span<const DLTensor* const> list() const { return pointers_; }

 private:
  struct Owned {
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
    std::vector<std::uint8_t> memory;
    DLTensor record{.data = nullptr, .device = {kDLCPU, 0}};
  };

  const DLTensor& add(Choices& choices) {
    const bool repeats = !owned_.empty() && choices.below(2) == 0;
    auto shape =
        repeats ? owned_[choices.below(owned_.size())].shape : choices.integers(choices.below(14));
    auto& [sizes, strides, memory, record] = owned_.emplace_back(Owned{.shape = std::move(shape)});
    if (choices.below(4) == 3) strides = choices.integers(sizes.size());
    record.ndim = static_cast<std::int32_t>(sizes.size());
    record.dtype = choices.among(detail::dlpack_types).theirs;
    record.shape = sizes.data();
    record.strides = strides.empty() ? nullptr : strides.data();
    try {
      const TensorDesc desc = from_dlpack(record).desc;
      if (desc.element_count() > most_elements || desc.byte_count() > 8 * most_elements)
        return record;
      memory.assign(desc.byte_count(), choices.among(std::array<std::uint8_t, 3>{0, 0x3F, 0xFF}));
      record.data = memory.data();
      record.byte_offset = -desc.first_byte();
    } catch (const Error&) {
      record.data = nullptr;
    }
    return record;
  }

  std::deque<Owned> owned_;
  std::vector<const DLTensor*> pointers_;
};

struct Model {
  const ranvier_op* op;
  Choices choices;
};

ranvier_value some_view(ranvier_builder* builder, ranvier_value value, Choices& choices) {
  const std::size_t kind = choices.below(8);
  if (kind < 4) return value;
  const std::vector<std::int64_t> dims = choices.integers(kind == 7 ? 4 : choices.below(14));
  switch (kind) {
    case 4: return ranvier_build_reshape(builder, value, dims.data(), dims.size());
    case 5: return ranvier_build_permute(builder, value, dims.data(), dims.size());
    case 6: return ranvier_build_expand(builder, value, dims.data(), dims.size());
    default: return ranvier_build_slice(builder, value, dims[0], dims[1], dims[2], dims[3]);
  }
}

void one_operator(void* context, ranvier_builder* builder, const ranvier_value* inputs,
                  std::size_t input_count) {
  auto [op, choices] = *static_cast<const Model*>(context);
  std::vector<ranvier_value> values(inputs, inputs + input_count);
  for (ranvier_value& value : values) value = some_view(builder, value, choices);
  const ranvier_value result = ranvier_build_call(builder, op, values.data(), values.size());
  ranvier_build_output(builder, some_view(builder, result, choices));
  // An expanded value could be of any size, and so could the statistics of an empty one.
  values.push_back(result);
  for (const ranvier_value value : values) {
    const ranvier_desc desc = value == 0 ? ranvier_desc{} : ranvier_build_describe(builder, value);
    double count = 1;
    for (const std::int64_t size : std::span(desc.shape, desc.ndim))
      count *= std::max(static_cast<double>(size), 1.0);
    if (count > most_elements) ranvier_build_fail(builder, "too large to try");
  }
}

void describe_and_run(const ranvier_function* function, std::span<const DLTensor* const> inputs) {
  std::array<ranvier_desc, 2 * most_tensors> descs{};
  std::size_t count = 0;
  if (!succeeded(ranvier_describe_outputs(function, inputs.data(), inputs.size(), descs.data(),
                                          descs.size(), &count, nullptr))) {
    return;
  }
  const auto shape_of = [](const auto& tensor) {
    return Dims(tensor.shape, tensor.shape + tensor.ndim);
  };
  for (const ranvier_desc& desc : std::span(descs).first(count)) {
    if (TensorDesc(DataType::boolean, shape_of(desc)).element_count() > most_elements) return;
  }
  std::vector<DLManagedTensorVersioned*> made(count);
  if (!succeeded(
          ranvier_apply(function, inputs.data(), inputs.size(), made.data(), count, nullptr))) {
    return;
  }
  for (std::size_t i = 0; i < count; ++i) {
    require(shape_of(made[i]->dl_tensor) == shape_of(descs[i]), "An output is not as described");
    made[i]->deleter(made[i]);
  }
}

void try_one(Choices choices) {
  ranvier_op* op = nullptr;
  const char* const name = ranvier_operator_name(choices.below(std::size(Names<Operator>::values)));
  require(ranvier_op_create(name, &op) == RANVIER_OK, "A listed operator is unknown");
  const std::size_t kind = choices.below(4);
  const Tensors tensors(choices);
  for (std::size_t count = choices.below(10); count > 0; --count) set_some_option(op, choices);

  std::span inputs = tensors.list();
  Model model{op, choices};
  ranvier_function* function = nullptr;
  ranvier_status status = RANVIER_OK;
  if (kind == 0) {
    status = ranvier_call_create(op, &function);
  } else if (kind == 1) {
    status =
        ranvier_plan_create(op, inputs.data(), inputs.size(), nullptr, 0, "reference", &function);
  } else if (kind == 2) {
    const std::span weights = inputs.subspan(std::min(inputs.size(), 1 + choices.below(3)));
    status = ranvier_layer_create(op, weights.data(), weights.size(), &function);
    inputs = inputs.first(inputs.size() - weights.size());
  } else {
    status = ranvier_graph_create(one_operator, &model, &function);
  }
  if (succeeded(status)) describe_and_run(function, inputs);
  ranvier_function_destroy(function);
  ranvier_op_destroy(op);
}

}  // namespace
}  // namespace ranvier::test::c_descriptions

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace fuzz = ranvier::test::c_descriptions;
  fuzz::try_one(fuzz::Choices({data, size}));
  return 0;
}
