#include "rules.h"

namespace ranvier::onnx {

Rules recurrent_rules() { return {}; }

}  // namespace ranvier::onnx
