#include "rules.h"

namespace ranvier::onnx {

Rules transformer_rules() { return {}; }

}  // namespace ranvier::onnx
