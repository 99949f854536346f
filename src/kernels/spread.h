#pragma once

// 8-bit convolution in which each lane is a channel with inputs of its own. A row of inputs is
// first spread into cells, which give each lane the four bytes of one step: four neighbouring taps
// of a depthwise channel, or four inputs of a narrow group. Many outputs then share each cell.

#include <cstddef>
#include <cstdint>

#include "kernels/requantize.h"

namespace ranvier::kernels {

/// One panel of channels along a row. Cell `i` is made of the pixels at `first + i * spacing + tap
/// * dilation`, and those outside `[0, inside)` are padding.
struct SpreadLine {
  const std::uint8_t* input;
  Index offset;  ///< To the first cell's first tap, which may be padding.
  Index cell_step;
  Index tap_step;
  Index ahead;  ///< From each pixel to one that is worth fetching.
  Index first;
  Index spacing;
  Index dilation;
  Index inside;
  Index taps;         ///< In a depthwise cell: 1 to 4. Otherwise 1.
  Index group_width;  ///< 1, or a power of two from 4 to a full panel.
  Index channels;
  std::uint8_t flip;  ///< 0x80 makes int8 inputs unsigned.
  std::uint8_t zero;  ///< The padding, after that.
  std::byte* cells;
  Index count;
};

/// One panel of channels for a row of outputs.
struct SpreadRow {
  const std::byte* cells;
  const Index* steps;  ///< Each step's offset in the cells, for the first output.
  Index step_count;
  Index output_step;  ///< Bytes of cells. They are read for `max_spread_outputs - 1` more outputs.
  const std::int32_t* weights;  ///< A full panel's for each step.
  Index outputs;
  Index channels;
  const std::int32_t* offsets;  ///< Each sum starts from its channel's.

  /// If set, the sums go through the multipliers, biases and steps of this, which do not continue,
  /// into its bytes. The panel must then be full.
  const IntegerEnding* ending;
  Index bytes_stride;
  std::int32_t* sums;  ///< Otherwise they are stored here, in rows of a full panel.
};

inline constexpr Index max_spread_outputs = 4;

struct SpreadKernels {
  void (*spread)(const SpreadLine& line);
  void (*multiply)(const SpreadRow& row);
  /// Takes `terms`, each times its channel's factor, off the row's sums.
  void (*subtract_scaled)(const SpreadRow& row, const std::int32_t* terms,
                          const std::int32_t* factors);
  /// Only for groups, whose steps have one vector of inputs for the whole panel. It puts the
  /// weights in the order that `multiply` then needs.
  void (*regroup)(const std::int32_t* weights, Index steps, std::int32_t* to);
  int lanes;
  int parts;  ///< The vectors that hold one vector of a cell's bytes.

  static constexpr int max_vectors = 4;

  Index max_channels() const { return Index{max_vectors} * lanes; }
  /// A cell holds this for each of its steps.
  Index cell_step_bytes(Index channels) const {
    return (regroup != nullptr ? lanes : round_up(channels, lanes)) * parts * step_bytes;
  }
  /// The geometry of the weights' panels, which all have the full width. It cannot run.
  Tile tile() const {
    return {.type = DataType::uint8,
            .b_type = DataType::int8,
            .lanes = max_vectors * lanes,
            .max_vectors = 1,
            .lanewise = true,
            .needs_padding = true};
  }
};

SpreadKernels spread_kernels(Isa isa, bool grouped);

}  // namespace ranvier::kernels
