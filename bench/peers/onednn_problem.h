#pragma once

// A case in oneDNN's terms.

#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "case.h"

namespace ranvier::bench::onednn {

using Desc = dnnl::memory::desc;

/// Throws `dnnl::error` for a blocked layout that oneDNN has no tag for.
Desc to_desc(const TensorDesc& desc);

/// The layout of a case's input, with the dimensions that oneDNN wants for it.
Desc input_desc(const Case& c, std::size_t input);

/// oneDNN's argument number for each of the case's inputs.
std::vector<int> input_arguments(const Case& c);

/// The layouts that a primitive is asked for.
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
