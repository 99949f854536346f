#pragma once

// The one interface under matmul, direct convolution and Winograd: C = finish(A B).
//
// A is any list of rows. Its depth is a list of segments that all rows share, so a convolution
// reads its windows where they lie. A step of depth takes 32 bits from each row of A (one float32,
// two bfloat16 or four bytes) and one row of B, which has 32 bits for each column.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/integer.h"
#include "kernels/finish.h"
#include "kernels/lookahead.h"
#include "kernels/round_rows.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

inline constexpr Index step_bytes = 4;

/// Consecutive steps. The offsets are in bytes, from the start of a row of A and from B.
struct Segment {
  Index a_offset;
  Index b_offset;
  Index steps;
};

/// For lanewise tiles: each `outputs` neighbouring columns read their own `inputs` elements of A.
struct LaneGroups {
  int inputs = 1;
  int outputs = 1;
};

struct IntegerEnding;

struct TileArguments {
  const std::byte* a = nullptr;
  const Index* a_rows = nullptr;  ///< Each row's offset from `a`, in bytes.
  const std::byte* b = nullptr;
  Index b_stride = 0;     ///< Bytes from one step to the next.
  bool b_padded = false;  ///< B's rows can be read to the end of their last vector.
  float* c = nullptr;
  const Index* c_rows = nullptr;  ///< Each row's offset from `c`, in floats.
  Index rows = 0;
  Index columns = 0;  ///< At most `Tile::max_columns()`.
  const Segment* segments = nullptr;
  int segment_count = 0;
  Index steps = 0;  ///< In all the segments.
  Finish finish{};
  LaneGroups groups{};
  /// Where the next call's B starts, or 0. As many rows as this call reads are fetched from there.
  std::uintptr_t next_b = 0;
  Lookahead* lookahead = nullptr;
  /// The call is a rehearsal for a `GeneratedTile`: it has its sizes and offsets, but no data.
  bool rehearsal = false;
  /// If set, a tile that `rounds_to` its type stores there in place of C.
  RoundedOutput rounded{};
  /// For a tile of bytes: what becomes of its int32 sums.
  const IntegerEnding* integers = nullptr;
  Index a_stride = 0;  ///< For `strided_tile`: bytes from one step of A to the next.
};

/// A kernel whose code is generated for each shape of call. Running may not generate any, so a plan
/// rehearses every call that it will make. The segments of a call are all of one length, and an
/// element's sum may depend on how the rows are cut.
class GeneratedTile {
 public:
  GeneratedTile() = default;
  GeneratedTile(const GeneratedTile&) = delete;
  GeneratedTile& operator=(const GeneratedTile&) = delete;
  virtual ~GeneratedTile() = default;

  virtual void prepare(const TileArguments& rehearsal) = 0;
  virtual void run(const TileArguments& arguments) const = 0;
};

/// A kernel, with its geometry as data. Each element of C is summed in the order of the steps,
/// whatever the numbers of rows and columns.
struct Tile {
  void (*run)(const TileArguments& arguments) = nullptr;
  DataType type = DataType::float32;  ///< Of A. C is float32.
  DataType b_type = type;
  int lanes = 0;        ///< The columns in a vector.
  int max_vectors = 0;  ///< The columns that it holds in registers, in vectors.
  Index max_rows = 0;   ///< The rows that it holds at that width.
  /// A panel spans several groups, each with its own part of a row of A.
  bool lanewise = false;
  int words = 1;               ///< The 32-bit words of A in a step.
  int vectors_per_load = 1;    ///< That share one load of A.
  bool needs_padding = false;  ///< It reads B's rows to the end of their last vector.
  /// If set, `loops::multiply` runs this in place of `run`. It must outlive the plan.
  GeneratedTile* generated = nullptr;
  DataType rounds_to = DataType::none;  ///< The 16-bit type that it can store from its registers.

  bool multiplies_bytes() const { return size_of(type) == 1; }
  bool widens() const { return b_type != type; }
  Index max_columns() const { return Index{lanes} * max_vectors; }
  Index step_elements() const { return words * step_bytes / size_of(type); }
};

/// The tile for operands of this type. Without native bfloat16 it is the float32 tile.
Tile broadcast_tile(Isa isa, DataType type);

/// The tile for pairs of bfloat16, if the CPU multiplies them. `group_width` is 0 if all columns
/// share their inputs. Otherwise it is the inputs, and the outputs, of each group, and the columns
/// must be whole vectors. There is none for a width that is odd or does not divide a vector.
std::optional<Tile> bfloat16_tile(Isa isa, Index group_width);

/// The float32 tile for an A whose steps are `a_stride` apart, as in a transposed matrix. B must be
/// padded.
Tile strided_tile(Isa isa);

/// The tile for int8 weights, whose sums are exact. Its `type` says which sign A must have.
Tile byte_tile(Isa isa);

/// The float32 tile, but for a B of bfloat16 or float16, which must be padded. It suits a few rows:
/// more of them repay widening B once. There is none for x86's baseline.
std::optional<Tile> widening_tile(Isa isa, DataType type);

/// The tile for depthwise convolution and narrow groups, in which each lane has its own inputs.
/// `groups.outputs` is a power of two up to the lanes, and `groups.inputs` is no larger.
Tile lanewise_tile(Isa isa, LaneGroups groups);

/// The tile for a few columns of float32, whose steps take four words. B must be padded.
/// `group_width` is the inputs, and the outputs, of each group; or 0 if all columns share their
/// inputs. There is none for widths that do not divide its panel.
std::optional<Tile> quad_tile(Isa isa, Index group_width);

/// Takes `rows` rows of sums, `stride` floats apart, through `arguments.finish` into the rows of C
/// from `first_row` on.
using FinishRows = void (*)(const float* sums, Index stride, const TileArguments& arguments,
                            Index first_row, Index rows);

FinishRows finish_rows_kernel(Isa isa);

}  // namespace ranvier::kernels
