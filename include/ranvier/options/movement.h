#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ranvier/data_type.h"
#include "ranvier/names.h"
#include "ranvier/options/per_axis.h"

namespace ranvier {

/// A reorder is described by its two tensors alone.
struct ReorderOptions {
  static void fields(auto& /*self*/, auto&& /*visit*/) {}
};

struct CastOptions {
  DataType dtype = DataType::float32;

  static void fields(auto& self, auto&& visit) {
    auto& [dtype] = self;
    visit("dtype", dtype);
  }
};

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

template <>
struct Names<PadMode> {
  static constexpr std::string_view values[] = {"constant", "reflect", "replicate", "circular"};
};

struct PadOptions {
  /// Before and after the last dimension, then the one before it, and so on. A negative one cuts.
  std::vector<std::int64_t> pad{};
  PadMode mode = PadMode::constant;
  double value = 0;

  static void fields(auto& self, auto&& visit) {
    auto& [pad, mode, value] = self;
    visit("pad", pad);
    visit("mode", mode);
    visit("value", value);
  }
};

struct ShuffleOptions {
  std::int64_t factor = 1;  ///< channel_shuffle's groups, or the pixel shuffles' scale.

  static void fields(auto& self, auto&& visit) {
    auto& [factor] = self;
    visit("factor", factor);
  }
};

struct TileOptions {
  PerAxis dims{};  ///< The copies along each of the last dimensions.

  static void fields(auto& self, auto&& visit) {
    auto& [dims] = self;
    visit("dims", dims);
  }
};

struct RollOptions {
  PerAxis shifts{};
  PerAxis dims{};  ///< If left out, the tensor rolls as if it were flat.

  static void fields(auto& self, auto&& visit) {
    auto& [shifts, dims] = self;
    visit("shifts", shifts);
    visit("dims", dims);
  }
};

/// An index that is out of range is an error, found before anything is written.
struct IndexOptions {
  std::int64_t dim = 0;
  bool negative_indices = false;  ///< They count from the end, as in ONNX.

  static void fields(auto& self, auto&& visit) {
    auto& [dim, negative_indices] = self;
    visit("dim", dim);
    visit("negative_indices", negative_indices);
  }
};

}  // namespace ranvier
