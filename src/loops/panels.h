#pragma once

#include "core/function_ref.h"
#include "kernels/requantize.h"
#include "loops/grid.h"
#include "runtime/team.h"

namespace ranvier::loops {

/// The width of the panels for `columns` in each group. It depends on nothing else, so weights can
/// be packed before any input's size is known.
Index panel_width(const kernels::Tile& tile, Index columns);

/// The B operand of a product, as panels: strips of columns that are one tile wide. They are read
/// where they lie if the tile can, and packed if it cannot.
class Panels {
 public:
  struct Operand {
    Layout layout;
    Dims extent;  ///< Of one matrix: 1 in the dimensions that choose among several.
    int column_dim;
    int run_dim;            ///< The dimension along which a tile steps.
    Index groups = 1;       ///< No panel has columns of two groups.
    bool constant = false;  ///< It is the same on every run.
    bool summed = false;    ///< For a tile of bytes: each tap's sums are needed too.
  };

  enum class Use {
    in_place,
    packed_ahead,  ///< All at once, before any product.
    packed_by_task,
  };

  Panels(const kernels::Tile& tile, Isa isa, const Operand& operand);

  /// Decides how to read them, given how many rows meet each panel, in how many tasks. Only a
  /// single matrix that is the operator's weights can be packed ahead.
  void choose_use(Index rows, Index tasks, bool can_pack_ahead);

  /// Or decides to read them all at once, `panel_stride_bytes()` apart.
  void read_as_one_array();
  Index panel_stride_bytes() const;

  Use use() const { return use_; }
  Index width() const { return width_; }
  Index count() const { return operand_.groups * per_group_; }
  Index group(Index panel) const { return operand_.groups == 1 ? 0 : panel / per_group_; }
  Range columns(Index panel) const;
  /// The bytes between neighbouring indices of a dimension of depth, as the tile reads them.
  Index stride_bytes(int dim) const { return read_.strides[dim] * size_of(read_.type); }

  Index packed_bytes() const { return checked_product(count(), stored_bytes(true)); }
  Index buffer_bytes() const { return stored_bytes(false); }
  /// The same for any two that pack the same weights alike.
  std::uint64_t form() const;
  /// The expected cycles to pack one matrix once.
  double pack_cycles() const;

  void pack_ahead(const std::byte* source, std::byte* packed, const runtime::Team& team) const;

  struct Memory {
    const std::byte* source;  ///< The matrix.
    const std::byte* packed;
    std::byte* buffer;
  };
  /// Points `arguments` at one panel, which it first packs if need be.
  /// A tile of bytes also gets `ending`, with what that needs to know of the panel.
  void select(Index panel, const Memory& memory, kernels::TileArguments& arguments,
              kernels::IntegerEnding* ending = nullptr) const;

  /// Calls `multiply` with the arguments of a rehearsal, for each width that a panel has.
  void rehearse(FunctionRef<void(kernels::TileArguments&)> multiply) const;

  /// Adds the source of the next panel, if its task is to pack it.
  void foresee_after(Index panel, kernels::Lookahead& lookahead, const std::byte* source) const;

 private:
  /// A general copy would make steps of 16-bit or 8-bit elements one or two at a time.
  enum class Packing { copy, pair_rows, pair_pieces };

  /// What one panel has in the packed form, or else in a task's buffer: its values, then its sums.
  Index stored_bytes(bool ahead) const {
    const bool packs = use_ == (ahead ? Use::packed_ahead : Use::packed_by_task);
    return (packs ? panel_bytes_ : 0) + (ahead == sums_ahead_ ? sums_bytes_ : 0);
  }
  void choose_for_bytes(Index tasks, bool can_pack_ahead);
  const std::byte* in_place(const std::byte* source, Index panel) const;
  void sum_taps(const std::byte* panel, std::byte* sums) const;
  Box box_of(Index panel) const;
  bool readable_in_place() const;
  void lay_out_packed(bool in_source_order);
  Packing packing() const;
  void pack(const std::byte* source, Index panel, std::byte* to) const;
  void pair_rows(const std::byte* source, const Layout& layout, const Box& box,
                 std::byte* to) const;
  void pair_pieces(const std::byte* source, const Box& panel, std::byte* to) const;

  kernels::Tile tile_;
  Isa isa_;
  Operand operand_;
  Index group_columns_;
  Index width_;
  Index per_group_;
  Use use_ = Use::in_place;
  Layout read_;  // Within one panel.
  Index panel_bytes_ = 0;
  Index sums_bytes_ = 0;
  bool sums_ahead_ = false;
  bool padded_ = false;
  bool sequential_ = false;
};

}  // namespace ranvier::loops
