#pragma once

// From the runtime's objects to ours.

// The provider does not link the runtime, which hands over its functions when it loads us.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "model.h"

namespace ranvier::onnx {

/// The nodes keep the order of `graph.GetNodes()`.
Model read_model(Ort::ConstGraph graph);

Foreign read_tensor(Ort::ConstValue value);

}  // namespace ranvier::onnx
