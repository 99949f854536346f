#pragma once

// What this machine can do at best, on Ranvier's current instruction set and thread count.

#include "ranvier/data_type.h"

namespace ranvier::bench {

/// The rate of a loop of nothing but multiply-adds, in operations a second.
double measure_peak_flops(DataType type);

/// The time of a copy whose reads and writes add up to `bytes`.
double measure_copy_seconds(double bytes);

}  // namespace ranvier::bench
