#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ranvier/export.h"
#include "ranvier/list.h"
#include "ranvier/names.h"
#include "ranvier/options.h"
#include "ranvier/tensor_desc.h"

namespace ranvier {

/// Each operator's options, inputs and outputs. An epilogue's operands follow the inputs.
/// A bias that is left out keeps its place, as a default description or view, unless it is last.
enum class Operator : std::uint8_t {
  // ConvOptions; input, weight, bias -> output
  conv1d,
  conv2d,
  conv3d,
  // MatmulOptions; input, other (or weight), bias -> output
  matmul,
  linear,
  // PoolOptions; input -> output, and indices if asked for
  max_pool1d,
  max_pool2d,
  max_pool3d,
  avg_pool1d,
  avg_pool2d,
  avg_pool3d,
  // AdaptivePoolOptions; input -> output, and indices if asked for
  adaptive_max_pool1d,
  adaptive_max_pool2d,
  adaptive_max_pool3d,
  adaptive_avg_pool1d,
  adaptive_avg_pool2d,
  adaptive_avg_pool3d,
  // ElementwiseOptions; input -> output
  elementwise,
  // ReorderOptions; input -> output
  reorder,
};

template <>
struct Names<Operator> {
  static constexpr std::string_view values[] = {"conv1d",
                                                "conv2d",
                                                "conv3d",
                                                "matmul",
                                                "linear",
                                                "max_pool1d",
                                                "max_pool2d",
                                                "max_pool3d",
                                                "avg_pool1d",
                                                "avg_pool2d",
                                                "avg_pool3d",
                                                "adaptive_max_pool1d",
                                                "adaptive_max_pool2d",
                                                "adaptive_max_pool3d",
                                                "adaptive_avg_pool1d",
                                                "adaptive_avg_pool2d",
                                                "adaptive_avg_pool3d",
                                                "elementwise",
                                                "reorder"};
};

/// Everything that a plan depends on, apart from the CPU and the settings.
struct Problem {
  Operator op{};
  Options options{};
  std::vector<TensorDesc> inputs{};
  /// If left empty, the outputs are those that `infer_outputs` gives.
  std::vector<TensorDesc> outputs{};
  /// The second input stays the same from run to run, so a plan may want a packed form of it.
  bool constant_weights = false;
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
