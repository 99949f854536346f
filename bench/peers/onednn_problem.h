#pragma once

// A case in oneDNN's terms.

#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "case.h"
#include "measure/data.h"

namespace ranvier::bench::onednn {

using Desc = dnnl::memory::desc;

inline constexpr auto inference = dnnl::prop_kind::forward_inference;
inline constexpr auto training = dnnl::prop_kind::forward_training;

/// Says no as oneDNN does, with a `dnnl::error`.
[[noreturn]] inline void refuse(const char* reason) {
  throw dnnl::error(dnnl_unimplemented, reason);
}

/// Throws `dnnl::error` for a type or a blocked layout that oneDNN lacks.
Desc to_desc(const TensorDesc& desc);
/// The same tensor, in a layout that a primitive will choose.
Desc any_layout(const Desc& desc);

struct WindowDims {
  dnnl::memory::dims strides, kernel, gaps, before, after;
};

WindowDims window_dims(const Window& window);
dnnl::algorithm pooling_algorithm(const Problem& problem);

struct Eltwise {
  dnnl::algorithm algorithm;
  float alpha = 0;
  float beta = 0;
};

Eltwise to_eltwise(const ActivationFn& function);
/// For a step that takes an operand.
dnnl::algorithm to_binary(const Step& step);

/// The case's epilogue, as post-ops.
dnnl::primitive_attr attributes(const Case& c);
/// oneDNN's argument number for each of their operands.
std::vector<int> operand_arguments(const Case& c);

/// A scale or a zero point, which oneDNN takes as an attribute and an argument.
struct Parameter {
  int tensor;  ///< The argument number of what it belongs to.
  bool is_scale;
  int mask;  ///< The dimensions that it varies along.
  std::vector<float> values;
};

/// The values stay empty without `data`.
std::vector<Parameter> parameters(const Case& c, const Data* data = nullptr);

/// The layout of a case's input, with the dimensions that oneDNN wants for it.
Desc input_desc(const Case& c, std::size_t input);

/// The same for its first output.
Desc output_desc(const Case& c);
int output_argument(const Case& c);

/// oneDNN's argument number for each of the case's inputs: zero for a parameter, or the output.
std::vector<int> input_arguments(const Case& c);

/// The layouts that a primitive is asked for. The data gradient's source is the output's gradient.
/// For the weights' gradient they are those of the forward pass.
struct Layouts {
  Desc source;
  Desc weights;
  Desc destination;
};

/// All that are worth a try. The first is how a typical program would ask.
std::vector<Layouts> layouts_to_try(const Case& c);

/// Throws `dnnl::error` if oneDNN has no implementation.
dnnl::primitive_desc_base describe_primitive(const Case& c, const Layouts& layouts,
                                             const dnnl::engine& engine);

}  // namespace ranvier::bench::onednn
