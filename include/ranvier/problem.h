#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ranvier/device.h"
#include "ranvier/export.h"
#include "ranvier/list.h"
#include "ranvier/options.h"
#include "ranvier/tensor_desc.h"

namespace ranvier {

/// What a binding needs to know of an operator.
struct Signature {
  Options defaults;
  std::span<const std::string_view> inputs;
  bool variadic = false;  ///< The last input stands for any number of tensors.
};

RANVIER_API Signature signature(Operator op);

/// Everything that a plan depends on, apart from the CPU and the settings.
struct Problem {
  Operator op{};
  Options options{};
  std::vector<TensorDesc> inputs{};
  /// If left empty, the outputs are those that `infer_outputs` gives.
  std::vector<TensorDesc> outputs{};
  /// The second input stays the same from run to run, so a plan may want a packed form of it.
  bool constant_weights = false;
  Device device{};  ///< Where all of its tensors are.
};

/// Checks the arguments and describes the outputs: dense, and channels-last if the input is.
RANVIER_API std::vector<TensorDesc> infer_outputs(Operator op, const Options& options,
                                                  List<TensorDesc> inputs);

/// The layout of these weights that plans read fastest. An engine that reorders its weights into
/// it once needs no other copy of them.
RANVIER_API TensorDesc preferred_weights(Operator op, const Options& options,
                                         const TensorDesc& weights);

RANVIER_API std::string to_string(const Problem& problem);

}  // namespace ranvier
