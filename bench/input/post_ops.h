#pragma once

#include <string_view>

#include "case.h"

namespace ranvier::bench {

/// An activation by benchdnn's name and parameters. Those that are empty take PyTorch's defaults.
ActivationFn parse_activation(std::string_view algorithm, std::string_view alpha,
                              std::string_view beta);

/// Appends the steps of an `--attr-post-ops` value to the case's epilogue, and their operands to
/// its inputs. `channel_dim` is the output dimension that `per_oc` means.
/// An 8-bit output needs its quantization, which becomes the last step.
void append_post_ops(std::string_view text, int channel_dim, Case& c,
                     const Quantization& of_output = {});

}  // namespace ranvier::bench
