#pragma once

#include "backends/cuda/pipeline.h"

namespace ranvier::backends::cuda {

Builder build_elementwise;
Builder build_binary;
Builder build_reduction;
Builder build_pool;
/// These read each row once, and refuse what is not rows that fit on the chip.
Builder build_row_norm;
Builder build_row_norm_backward;
Builder build_row_softmax;
/// These take any layout, type and size: a fold finds the statistics, and a map applies them.
Builder build_folded_norm;
Builder build_folded_norm_backward;
Builder build_folded_softmax;
Builder build_matmul;
Builder build_conv;

}  // namespace ranvier::backends::cuda
