// What can be done with a function of any kind.

#include <algorithm>
#include <memory>
#include <utility>

#include "handles.h"
#include "status.h"
#include "tensors.h"

namespace ranvier::c {
namespace {

Context context_of(const ranvier_resources* given) {
  if (given == nullptr) return {};
  const auto scratch =
      list_of(static_cast<std::byte*>(given->scratch), given->scratch_bytes, "scratch");
  return {{.scratch = scratch, .pool = given->pool, .stream = static_cast<Stream>(given->stream)},
          list_of(given->parameters, given->parameter_count, "parameters")};
}

}  // namespace

extern "C" {

void ranvier_function_destroy(ranvier_function* function) { delete function; }

ranvier_status ranvier_run(const ranvier_function* function, const DLTensor* const* inputs,
                           size_t input_count, const DLTensor* const* outputs, size_t output_count,
                           const ranvier_resources* resources) {
  return guarded(__func__, [&] {
    required(function, "function")
        .run(Views<ConstView>(inputs, input_count, "inputs"),
             Views<View>(outputs, output_count, "outputs"), context_of(resources));
  });
}

ranvier_status ranvier_apply(const ranvier_function* function, const DLTensor* const* inputs,
                             size_t input_count, DLManagedTensorVersioned** outputs,
                             size_t output_count, const ranvier_resources* resources) {
  return guarded(__func__, [&] {
    const std::span places = list_of(outputs, output_count, "outputs");
    std::ranges::fill(places, nullptr);
    std::vector<Tensor> made =
        required(function, "function")
            .apply(Views<ConstView>(inputs, input_count, "inputs"), context_of(resources));
    check_output_count(output_count, made.size());
    // The caller gets all of them or none.
    std::vector<std::unique_ptr<DLPackTensor>> owned;
    owned.reserve(made.size());
    for (Tensor& tensor : made) owned.push_back(std::make_unique<DLPackTensor>(std::move(tensor)));
    std::ranges::transform(owned, places.begin(),
                           [](auto& tensor) { return &tensor.release()->record(); });
  });
}

ranvier_status ranvier_describe_outputs(const ranvier_function* function,
                                        const DLTensor* const* inputs, size_t input_count,
                                        ranvier_desc* outputs, size_t room, size_t* count,
                                        const ranvier_resources* resources) {
  return guarded(__func__, [&] {
    const std::span places = list_of(outputs, room, "outputs");
    const std::vector<TensorDesc> descs =
        required(function, "function")
            .describe(Views<ConstView>(inputs, input_count, "inputs"), context_of(resources));
    for (std::size_t i = 0; i < std::min(room, descs.size()); ++i)
      places[i] = to_c(descs[i].type(), descs[i].shape(), descs[i].strides());
    if (count != nullptr) *count = descs.size();
  });
}

ranvier_status ranvier_scratch_bytes(const ranvier_function* function,
                                     const DLTensor* const* inputs, size_t input_count,
                                     const DLTensor* const* outputs, size_t output_count,
                                     size_t* bytes, const ranvier_resources* resources) {
  return guarded(__func__, [&] {
    required(bytes, "bytes") =
        required(function, "function")
            .scratch_bytes(Views<ConstView>(inputs, input_count, "inputs"),
                           Views<View>(outputs, output_count, "outputs"), context_of(resources));
  });
}

}  // extern "C"
}  // namespace ranvier::c
