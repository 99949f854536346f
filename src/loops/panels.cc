#include "loops/panels.h"

#include <array>
#include <cstdlib>
#include <limits>
#include <utility>

#include "kernels/quads.h"
#include "loops/byte_product.h"
#include "loops/copy.h"
#include "loops/foresee.h"

namespace ranvier::loops {

Index panel_width(const kernels::Tile& tile, Index columns) {
  const Index vectors = std::max<Index>(ceil_div(columns, tile.lanes), 1);
  const Index widest = tile.max_vectors;
  if (vectors <= widest) return vectors * tile.lanes;
  // One vector narrower still fills the registers, and may leave a fuller last panel.
  const bool narrower = widest > 2 && tile.words == 1 && vectors < 8 * widest &&
                        round_up(vectors, widest - 1) < round_up(vectors, widest);
  return (narrower ? widest - 1 : widest) * tile.lanes;
}

Panels::Panels(const kernels::Tile& tile, Isa isa, const Operand& operand)
    : tile_(tile),
      isa_(isa),
      operand_(operand),
      group_columns_(operand.extent[operand.column_dim] / operand.groups),
      width_(panel_width(tile, group_columns_)),
      per_group_(ceil_div(group_columns_, width_)) {}

Range Panels::columns(Index panel) const {
  const Index within = (panel - group(panel) * per_group_) * width_;
  return {group(panel) * group_columns_ + within, std::min(width_, group_columns_ - within)};
}

bool Panels::readable_in_place() const {
  const Layout& layout = operand_.layout;
  if (layout.type != tile_.b_type || tile_.words > 1) return false;
  const Index step = tile_.step_elements();
  int digit = 0;
  if (step > 1) {
    const Layout::Digit together{operand_.run_dim, step, 1};
    if (!layout.blocked() || layout.digits[digit++] != together ||
        operand_.extent[operand_.run_dim] % step != 0)
      return false;
  }
  if (digit == layout.digits.size())
    return group_columns_ == 1 || layout.strides[operand_.column_dim] == step;
  // Blocks of columns will do if no panel straddles two.
  const Layout::Digit& block = layout.digits[digit];
  const bool whole_panels =
      block.base % width_ == 0 && (operand_.groups == 1 || group_columns_ % width_ == 0);
  return digit + 1 == layout.digits.size() && block.dim == operand_.column_dim &&
         block.stride == step && (whole_panels || block.base % group_columns_ == 0);
}

void Panels::choose_use(Index rows, Index tasks, bool can_pack_ahead) {
  if (tile_.multiplies_bytes()) {
    choose_for_bytes(tasks, can_pack_ahead);
    return;
  }
  read_ = operand_.layout;
  const Index stride = stride_bytes(operand_.run_dim);
  // Rows of B that are far apart share few cache sets, so each row tile fetches them from L2 again.
  // Packing costs more than that unless there are many tiles.
  const bool compact = std::abs(stride) <= 2 * tile_.max_columns() * kernels::step_bytes;
  const bool few_steps = product(operand_.extent) <= 16 * operand_.extent[operand_.column_dim];
  const auto holds_a_panel = [&](const Layout::Digit& digit) {
    return digit.dim == operand_.column_dim && digit.base == width_;
  };
  padded_ = std::ranges::any_of(read_.digits, holds_a_panel) &&
            (operand_.groups == 1 || group_columns_ % width_ == 0);
  const bool lacks_padding = tile_.needs_padding && !padded_ && group_columns_ % tile_.lanes != 0;
  if (readable_in_place() && !lacks_padding &&
      (compact || (!operand_.constant && (few_steps || rows <= 32 * tile_.max_rows)))) {
    use_ = Use::in_place;
    sequential_ = !read_.blocked() || compact;
    return;
  }
  const bool ahead = can_pack_ahead && (operand_.constant || tasks > 2);
  use_ = ahead ? Use::packed_ahead : Use::packed_by_task;
  lay_out_packed(!operand_.constant);
}

/// A tap's sums are found by its place in the panel, so only the tile's own order is read in place.
void Panels::choose_for_bytes(Index tasks, bool can_pack_ahead) {
  sums_ahead_ = can_pack_ahead && (operand_.constant || tasks > 2);
  use_ = sums_ahead_ ? Use::packed_ahead : Use::packed_by_task;
  lay_out_packed(false);
  const Dims& extent = operand_.extent;
  const Layout& source = operand_.layout;
  const Index steps = ceil_div(extent[operand_.run_dim], tile_.step_elements());
  if (operand_.summed && steps > 0) sums_bytes_ = panel_bytes_ / steps;
  bool alike = readable_in_place() && source.digits.size() == 2 &&
               source.digits[1].base == width_ &&
               (operand_.groups == 1 || group_columns_ % width_ == 0);
  for (int dim = 0; dim < extent.size(); ++dim)
    alike &=
        dim == operand_.column_dim || extent[dim] == 1 || source.strides[dim] == read_.strides[dim];
  if (!alike) return;
  use_ = Use::in_place;
  read_ = source;
  sequential_ = true;
}

void Panels::read_as_one_array() {
  if (tile_.multiplies_bytes()) {
    choose_for_bytes(std::numeric_limits<Index>::max(), true);
    return;
  }
  read_ = operand_.layout;
  const auto wider_than_a_panel = [&](const Layout::Digit& digit) { return digit.base > width_; };
  if (readable_in_place() && std::ranges::none_of(read_.digits, wider_than_a_panel)) return;
  use_ = Use::packed_ahead;
  lay_out_packed(false);
}

Index Panels::panel_stride_bytes() const {
  return use_ == Use::in_place ? read_.offset(operand_.column_dim, width_) * size_of(read_.type)
                               : panel_bytes_ + sums_bytes_;
}

/// The source's own order makes packing a plain transpose; the tile's order makes reading
/// sequential.
void Panels::lay_out_packed(bool in_source_order) {
  const Index step = tile_.step_elements();
  const Dims& extent = operand_.extent;
  // Short runs need the tile's order all the same, to be joined into longer ones.
  in_source_order &= extent[operand_.run_dim] >= 16 && tile_.words == 1;
  Dims order = all_dims(extent.size());
  std::ranges::sort(order, {}, [&](Index dim) {
    const Index rank = in_source_order ? std::abs(operand_.layout.strides[static_cast<int>(dim)])
                                       : Index{dim != operand_.run_dim};
    return std::pair(rank, -dim);
  });
  read_ = Layout(tile_.b_type, Dims::filled(extent.size(), 0));
  if (step > 1) read_.digits.push_back({operand_.run_dim, step, 1});
  read_.strides[operand_.column_dim] = step;
  Index stride = width_ * step;
  for (const Index each : order) {
    const auto dim = static_cast<int>(each);
    if (dim == operand_.column_dim) continue;
    read_.strides[dim] = stride;
    stride = checked_product(stride,
                             dim == operand_.run_dim ? ceil_div(extent[dim], step) : extent[dim]);
  }
  panel_bytes_ = stride * size_of(tile_.b_type);
  padded_ = true;
  sequential_ = use_ == Use::packed_ahead && read_.strides[operand_.run_dim] == width_ * step;
}

std::uint64_t Panels::form() const {
  return static_cast<std::uint64_t>(tile_.step_elements() << 40 | width_ << 16 |
                                    static_cast<Index>(tile_.b_type) << 8 |
                                    (sums_bytes_ > 0 ? 2 : 0) | (operand_.groups > 1 ? 1 : 0));
}

double Panels::pack_cycles() const {
  if (use_ == Use::in_place) return 0;
  const double elements =
      static_cast<double>(panel_bytes_) / static_cast<double>(size_of(tile_.b_type));
  const double gathering = copy_cycles(isa_, elements, operand_.layout, operand_.column_dim);
  const double pairing = packing() == Packing::pair_pieces
                             ? copy_cycles(isa_, elements / 2, read_, operand_.run_dim)
                             : 0;
  return static_cast<double>(count()) * (gathering + pairing);
}

Box Panels::box_of(Index panel) const {
  Box box{Dims::filled(operand_.extent.size(), 0), operand_.extent};
  box.origin[operand_.column_dim] = columns(panel).first;
  box.extent[operand_.column_dim] = columns(panel).count;
  return box;
}

void Panels::pack(const std::byte* source, Index panel, std::byte* to) const {
  const Box box = box_of(panel);
  const bool flips = operand_.layout.type == DataType::uint8;
  // The rest of a step must be zero. Spare lanes are never stored, but subnormals in them would be
  // slow.
  if (box.extent[operand_.column_dim] % tile_.lanes != 0 ||
      box.extent[operand_.run_dim] % tile_.step_elements() != 0) {
    std::fill_n(to, panel_bytes_, flips ? kernels::sign_bit : std::byte{0});
  }
  const Layout& layout = operand_.layout;
  switch (packing()) {
    case Packing::copy: copy(isa_, box.extent, {source, layout, box.origin}, {to, read_}); break;
    case Packing::pair_rows:
      pair_rows(source + layout.offset(box.origin) * size_of(layout.type), layout,
                {Dims::filled(box.extent.size(), 0), box.extent}, to);
      break;
    case Packing::pair_pieces: pair_pieces(source, box, to); break;
  }
  if (flips) kernels::flip_signs_kernel(isa_)(to, panel_bytes_);
}

void Panels::sum_taps(const std::byte* panel, std::byte* sums) const {
  const Index row_bytes = width_ * kernels::step_bytes;
  const Index steps = ceil_div(operand_.extent[operand_.run_dim], tile_.step_elements());
  for (Index tap = 0; tap < sums_bytes_; tap += row_bytes)
    sum_steps(tile_, panel + tap * steps, row_bytes, steps,
              reinterpret_cast<std::int32_t*>(sums + tap));
}

const std::byte* Panels::in_place(const std::byte* source, Index panel) const {
  return source + read_.offset(operand_.column_dim, columns(panel).first) * size_of(read_.type);
}

Panels::Packing Panels::packing() const {
  const Layout& source = operand_.layout;
  const Index column_stride = source.offset(operand_.column_dim, 1);
  const Index step = tile_.step_elements();
  const bool paired = size_of(source.type) == size_of(tile_.type) && column_stride == step &&
                      source.offset(operand_.run_dim, 1) == 1;
  if (size_of(tile_.type) == kernels::step_bytes || paired) return Packing::copy;
  return column_stride == 1 && !source.blocked() ? Packing::pair_rows : Packing::pair_pieces;
}

/// `box` is within the panel at `to`. The source's columns are contiguous, and it has no blocks.
void Panels::pair_rows(const std::byte* source, const Layout& layout, const Box& box,
                       std::byte* to) const {
  const kernels::PairRows kernel =
      tile_.multiplies_bytes()
          ? kernels::quad_rows_kernel(isa_, operand_.layout.type == DataType::uint8)
          : kernels::pair_rows_kernel(isa_, layout.type);
  const int run = operand_.run_dim;
  Dims others = box.extent;
  others[run] = others[operand_.column_dim] = 1;
  to += read_.offset(box.origin) * size_of(read_.type);
  for_each_index(others, [&](const Dims& at) {
    kernel({box.extent[run], box.extent[operand_.column_dim],
            source + dot(at, layout.strides) * size_of(layout.type), layout.strides[run], 1,
            to + dot(at, read_.strides) * size_of(read_.type), read_.strides[run],
            tile_.step_elements()});
  });
}

/// Takes a piece at a time through L1, where it is converted. A piece whose runs are contiguous is
/// then transposed with each step as one word. Any other arrives as rows, and is interleaved.
void Panels::pair_pieces(const std::byte* source, const Box& panel, std::byte* to) const {
  if (product(panel.extent) == 0) return;
  constexpr Index capacity = 8192;
  alignas(64) std::array<std::byte, 2 * capacity> piece;  // NOLINT(*-member-init)
  const int run = operand_.run_dim;
  const int column = operand_.column_dim;
  const Index step = tile_.step_elements();
  const bool as_words = operand_.layout.offset(run, 1) == 1 && panel.extent[run] % step == 0;

  Dims others = panel.extent;
  others[run] = others[column] = 1;
  const Index most_rows = capacity / width_;
  Dims block = trailing_block(
      others, most_rows / (as_words ? std::min(panel.extent[run], most_rows) : step));
  block[run] = most_rows / product(block) / step * step;
  block[column] = width_;
  Dims pieces = block;
  for (int dim = 0; dim < block.size(); ++dim)
    pieces[dim] = ceil_div(panel.extent[dim], block[dim]);

  for_each_index(pieces, [&](const Dims& index) {
    Box box = panel;
    Dims from = panel.origin;
    for (int dim = 0; dim < block.size(); ++dim) {
      box.origin[dim] = index[dim] * block[dim];
      box.extent[dim] = std::min(block[dim], panel.extent[dim] - box.origin[dim]);
      from[dim] += box.origin[dim];
    }
    const Layout staged = Layout::dense(tile_.b_type, box.extent, as_words ? run : column);
    copy(isa_, box.extent, {source, operand_.layout, from}, {piece.data(), staged});
    if (!as_words) {
      pair_rows(piece.data(), staged, box, to);
      return;
    }
    Layout words(DataType::float32, read_.strides);
    for (Index& stride : words.strides) stride /= step;
    box.origin[run] /= step;
    box.extent[run] /= step;
    copy(isa_, box.extent, {piece.data(), Layout::dense(DataType::float32, box.extent, run)},
         {to, words, box.origin});
  });
}

void Panels::rehearse(FunctionRef<void(kernels::TileArguments&)> multiply) const {
  static constexpr std::byte nothing{};  // Offsets are added to B, so it cannot be null.
  for (Index panel = std::max<Index>(per_group_ - 2, 0); panel < per_group_; ++panel) {
    kernels::TileArguments arguments{.b = &nothing,
                                     .b_stride = stride_bytes(operand_.run_dim),
                                     .columns = columns(panel).count,
                                     .rehearsal = true};
    multiply(arguments);
  }
}

void Panels::foresee_after(Index panel, kernels::Lookahead& lookahead,
                           const std::byte* source) const {
  // A larger panel would push itself out of L2 before it is packed.
  constexpr Index max_bytes = 320 << 10;
  if (use_ != Use::packed_by_task || panel + 1 == count() || panel_bytes_ > max_bytes) return;
  const Box box = box_of(panel + 1);
  foresee(lookahead, box.extent, {source, operand_.layout, box.origin});
}

void Panels::pack_ahead(const std::byte* source, std::byte* packed,
                        const runtime::Team& team) const {
  team.for_each(count(), [&](Index panel, runtime::Worker&) {
    std::byte* const to = packed + panel * stored_bytes(true);
    if (use_ == Use::in_place) {
      sum_taps(in_place(source, panel), to);
      return;
    }
    pack(source, panel, to);
    if (sums_bytes_ > 0) sum_taps(to, to + panel_bytes_);
  });
}

void Panels::select(Index panel, const Memory& memory, kernels::TileArguments& arguments,
                    kernels::IntegerEnding* ending) const {
  const Range range = columns(panel);
  switch (use_) {
    case Use::in_place: arguments.b = in_place(memory.source, panel); break;
    case Use::packed_ahead: arguments.b = memory.packed + panel * stored_bytes(true); break;
    case Use::packed_by_task:
      pack(memory.source, panel, memory.buffer);
      arguments.b = memory.buffer;
      break;
  }
  if (tile_.multiplies_bytes()) {
    arguments.integers = ending;
    ending->tap_depth = operand_.extent[operand_.run_dim];
    ending->panel = arguments.b;
    if (sums_bytes_ > 0) {
      const Index at = stored_bytes(sums_ahead_) - sums_bytes_;
      if (!sums_ahead_) sum_taps(arguments.b, memory.buffer + at);
      ending->tap_sums = reinterpret_cast<const std::int32_t*>(
          (sums_ahead_ ? memory.packed + panel * stored_bytes(true) : memory.buffer) + at);
    }
  }
  arguments.columns = range.count;
  arguments.b_stride = stride_bytes(operand_.run_dim);
  arguments.b_padded = padded_;
  arguments.next_b = sequential_ ? reinterpret_cast<std::uintptr_t>(arguments.b) +
                                       static_cast<std::uintptr_t>(panel_stride_bytes())
                                 : 0;
}

}  // namespace ranvier::loops
