#include "rules.h"

namespace ranvier::onnx {

Rules attention_rules() { return {}; }

}  // namespace ranvier::onnx
