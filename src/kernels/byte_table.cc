#include "kernels/byte_table.h"

#define RANVIER_EXTRA_TARGETS HWY_AVX3_ZEN4  // It permutes 128 bytes in one instruction.
#define RANVIER_SKIPPED_TARGETS HWY_SVE      // The table is an array of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/byte_table.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using TableBytes = hn::ScalableTag<std::uint8_t>;
using TableVector = hn::Vec<TableBytes>;
constexpr int table_lanes = hn::MaxLanes(TableBytes());

/// The entries that one permutation reaches. AVX2's stay within 16 bytes.
constexpr int reach = HWY_TARGET == HWY_AVX2 ? 16 : 2 * table_lanes;

/// The low bits of `x` index each part of the table, and its other bits choose among the parts.
template <int Entries>
HWY_INLINE TableVector entries_at(const std::uint8_t* table, TableVector x) {
  const TableBytes d;
  if constexpr (Entries > reach) {
    return hn::IfThenElse(hn::TestBit(x, hn::Set(d, Entries / 2)),
                          entries_at<Entries / 2>(table + Entries / 2, x),
                          entries_at<Entries / 2>(table, x));
  } else if constexpr (Entries == 16) {
    return hn::TableLookupBytes(hn::LoadDup128(d, table), hn::And(x, hn::Set(d, Entries - 1)));
  } else {
    return hn::TwoTablesLookupLanes(d, hn::LoadU(d, table), hn::LoadU(d, table + table_lanes),
                                    hn::IndicesFromVec(d, hn::And(x, hn::Set(d, Entries - 1))));
  }
}

HWY_FLATTEN void look_up_bytes(const Plane& given, const ByteTable& given_table) {
  // Stores of bytes may alias anything but local copies.
  const Plane plane = given;
  HWY_ALIGN const ByteTable table = given_table;
  const TableBytes d;
  // SSE2 cannot permute bytes.
  const bool vectors = HWY_TARGET != HWY_SSE2 && plane.source_column_stride == 1 &&
                       plane.destination_column_stride == 1;
  for (std::int64_t row = 0; row < plane.rows; ++row) {
    const auto* const from =
        static_cast<const std::uint8_t*>(plane.source) + row * plane.source_row_stride;
    auto* const to =
        static_cast<std::uint8_t*>(plane.destination) + row * plane.destination_row_stride;
    std::int64_t at = 0;
    for (; vectors && at + table_lanes <= plane.columns; at += table_lanes)
      hn::StoreU(entries_at<256>(table.data(), hn::LoadU(d, from + at)), d, to + at);
    for (; at < plane.columns; ++at)
      to[at * plane.destination_column_stride] = table[from[at * plane.source_column_stride]];
  }
}

ByteTableKernel find_byte_table() { return look_up_bytes; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

ByteTableKernel byte_table_kernel(Isa isa) { return RANVIER_CHOOSE(isa, find_byte_table)(); }

}  // namespace ranvier::kernels
#endif
