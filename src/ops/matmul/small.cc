// Small products, alone or in batches. Planning picks each register tile, so a run is only
// calls of those.

#include "kernels/small.h"

#include "loops/copy.h"
#include "loops/product.h"
#include "ops/matmul/geometry.h"
#include "ops/matmul/matmul.h"
#include "runtime/scratch.h"

namespace ranvier::ops::matmul {
namespace {

constexpr Index float_bytes = sizeof(float);
constexpr int max_strips = 8;

/// Some columns of the result, as tiles of two heights that differ by one.
struct Strip {
  kernels::SmallShape shape;
  Index first_column;
  kernels::SmallTile tall;
  kernels::SmallTile low;
  Index height;  ///< Of the tall tiles.
  Index tall_rows;
};

struct Operands {
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
  kernels::Finish finish;
};

/// Whether B's columns lie side by side: plainly, or all within one packed panel.
bool has_plain_rows(const Geometry& g) {
  if (!g.b.blocked()) return g.columns() == 1 || g.b.strides.back() == 1;
  return g.b.digits.size() == 1 && g.b.digits[0].dim == g.column_dim() &&
         g.b.digits[0].base >= g.columns();
}

/// The product of two float32 matrices, as strips of register tiles.
class Strips {
 public:
  /// The widest strips come last, so a short last vector has another in its strip to overlap.
  Strips(const Geometry& g, const Layout& a, const Layout& b, const Layout& c,
         const kernels::SmallTiles& tiles)
      : rows_(g.rows()) {
    kernels::SmallShape shape{g.depth,
                              a.strides[g.row_dim()] * float_bytes,
                              a.strides[g.column_dim()] * float_bytes,
                              b.strides[g.row_dim()] * float_bytes,
                              c.strides[g.row_dim()] * float_bytes,
                              0};
    const Index columns = g.columns();
    const Index all_vectors = ceil_div(columns, tiles.lanes);
    const Index count = ceil_div(all_vectors, tiles.max_vectors);
    Index first_column = 0;
    for (Index strip = count - 1; strip >= 0; --strip) {
      const auto vectors = static_cast<int>(loops::even_part(all_vectors, count, strip).count);
      const Index row_tiles = ceil_div(rows_, tiles.max_rows(vectors));
      const auto height = static_cast<int>(ceil_div(rows_, row_tiles));
      shape.columns =
          static_cast<std::uint8_t>(std::min(Index{vectors} * tiles.lanes, columns - first_column));
      strips_.push_back({shape, first_column, tiles.select(height, vectors),
                         tiles.select(std::max(height - 1, 1), vectors), height,
                         (rows_ - row_tiles * (height - 1)) * height});
      first_column += shape.columns;
      const Index step_slots = std::max(rows_ * vectors, rows_ + row_tiles * vectors);
      cycles_ += shape.depth * std::max(step_slots / 2, 3 * row_tiles) + 10 * row_tiles;
    }
  }

  double cycles() const { return static_cast<double>(cycles_); }
  bool is_one_tile() const { return strips_.size() == 1 && strips_[0].height == rows_; }
  const Strip& first() const { return strips_[0]; }

  template <bool Finishes>
  void multiply(const std::byte* a, const std::byte* b, std::byte* c,
                const kernels::Finish* finish) const {
    for (const Strip& strip : strips_) {
      const kernels::SmallShape& shape = strip.shape;
      const Index left = strip.first_column * float_bytes;
      for (Index row = 0; row < rows_;) {
        const bool tall = row < strip.tall_rows;
        const Index corner = row * shape.c_row + left;
        kernels::Finish here;
        if constexpr (Finishes)
          here = finish->moved(row * shape.c_row / float_bytes, strip.first_column);
        (tall ? strip.tall : strip.low)(shape, a + row * shape.a_row, b + left, c + corner,
                                        Finishes ? &here : nullptr);
        row += tall ? strip.height : strip.height - 1;
      }
    }
  }

 private:
  InlineVector<Strip, max_strips> strips_;
  Index rows_;
  Index cycles_ = 0;
};

class Small final : public Computation {
 public:
  Small(const Geometry& g, const kernels::SmallTiles& tiles, loops::Finisher finisher)
      : finisher_(std::move(finisher)),
        strips_(g, g.a, g.b, finisher_.output(), tiles),
        finishes_(finisher_.fuses()) {
    const Dims& c_strides = finisher_.output().strides;
    for (int dim = 0; dim < g.row_dim(); ++dim) {
      if (g.shape[dim] == 1) continue;
      batch_.push_back({g.shape[dim], g.a.strides[dim] * float_bytes,
                        g.b.strides[dim] * float_bytes, c_strides[dim] * float_bytes});
      matrices_ *= g.shape[dim];
    }
    needs_.cycles = strips_.cycles() * static_cast<double>(matrices_);
    if (matrices_ > 1 || finishes_) return;
    needs_.shortcut = strips_.is_one_tile() ? run_one_tile : run_one_matrix;
  }

  void run(const Call& call) const override {
    const Operands first{call.input(0), call.input(1), call.output(), finisher_.fused(call)};
    if (matrices_ == 1) {
      multiply(first);
      return;
    }
    const Index tasks = std::min(call.team.wanted_tasks(), matrices_);
    call.team.for_each(tasks, [&](Index task, runtime::Worker&) {
      multiply_range(first, loops::even_part(matrices_, tasks, task));
    });
  }

 private:
  /// One dimension of the batch, with each operand's stride in bytes.
  struct BatchDim {
    Index size, a, b, c;

    void move(Operands& operands, Index steps) const {
      operands.a += steps * a;
      operands.b += steps * b;
      operands.c += steps * c;
      if (operands.finish.addend != nullptr) operands.finish.addend += steps * c / float_bytes;
    }
  };

  void multiply(const Operands& at) const {
    finishes_ ? strips_.multiply<true>(at.a, at.b, at.c, &at.finish)
              : strips_.multiply<false>(at.a, at.b, at.c, nullptr);
  }

  void multiply_range(const Operands& first, loops::Range range) const {
    const BatchDim& last = batch_.back();
    for (Index matrix = range.first; matrix < range.end();) {
      Operands at = first;
      Index rest = matrix;
      for (int dim = batch_.size() - 1; dim >= 0; rest /= batch_[dim--].size) {
        batch_[dim].move(at, rest % batch_[dim].size);
      }
      const Index end = std::min(range.end(), round_up(matrix + 1, last.size));
      for (; matrix < end; ++matrix, last.move(at, 1)) multiply(at);
    }
  }

  static const Small& from(const void* self) {
    return static_cast<const Small&>(*static_cast<const Computation*>(self));
  }

  static void run_one_matrix(const void* self, const void* const* inputs, void* const* outputs) {
    from(self).strips_.multiply<false>(static_cast<const std::byte*>(inputs[0]),
                                       static_cast<const std::byte*>(inputs[1]),
                                       static_cast<std::byte*>(outputs[0]), nullptr);
  }

  static void run_one_tile(const void* self, const void* const* inputs, void* const* outputs) {
    const Strip& strip = from(self).strips_.first();
    strip.tall(strip.shape, static_cast<const std::byte*>(inputs[0]),
               static_cast<const std::byte*>(inputs[1]), static_cast<std::byte*>(outputs[0]),
               nullptr);
  }

  loops::Finisher finisher_;
  Strips strips_;
  InlineVector<BatchDim, max_rank - 2> batch_;
  Index matrices_ = 1;
  bool finishes_;
};

/// The float32 elements of one product's operands and result.
Index matrix_elements(const Geometry& g) {
  return (g.rows() + g.depth) * g.columns() + g.rows() * g.depth;
}

/// For 16-bit operands: as many matrices as fill L1 are widened at once, and finished at once.
class SmallWidened final : public Computation {
 public:
  SmallWidened(const Problem& problem, const runtime::Cpu& cpu, const Geometry& g,
               const kernels::SmallTiles& tiles)
      : g_(g),
        isa_(cpu.isa),
        finisher_(problem, cpu.isa, {g.output_dims, g.column_dim(), g.bias, false}),
        grid_(cut_into_boxes(g, cpu)),
        wide_a_(Layout::dense(DataType::float32, a_extent(grid_.largest()), g.column_dim())),
        wide_b_(Layout::dense(DataType::float32, b_extent(grid_.largest()), g.column_dim())),
        values_(finisher_.values_layout(grid_.largest())),
        strips_(g, wide_a_, wide_b_, values_, tiles) {
    const Dims largest = grid_.largest();
    const Index matrices = product(batch_extent(g, largest));
    runtime::ScratchLayout scratch;
    a_ = scratch.reserve<float>(product(a_extent(largest)));
    b_ = scratch.reserve<float>(product(b_extent(largest)));
    c_offsets_ = scratch.reserve<Index>(matrices);
    if (finisher_.buffered()) buffer_ = scratch.reserve<float>(product(largest));
    const auto widening = [&](const Dims& extent, const Layout& source) {
      return loops::copy_cycles(isa_, static_cast<double>(product(extent)), source, g.column_dim());
    };
    const double box_cycles = widening(a_extent(largest), g.a) + widening(b_extent(largest), g.b) +
                              strips_.cycles() * static_cast<double>(matrices) +
                              finisher_.cycles(static_cast<double>(product(largest)));
    needs_ = {.cycles = box_cycles * static_cast<double>(grid_.count()),
              .worker_bytes = scratch.bytes(),
              .heap_bytes = finisher_.heap_bytes()};
  }

  void run(const Call& call) const override {
    call.team.for_each(grid_.count(), [&](Index task, runtime::Worker& worker) {
      run_box(call, grid_.box(task), worker.scratch);
    });
  }

 private:
  static Dims batch_extent(const Geometry& g, Dims extent) {
    extent[g.row_dim()] = extent[g.column_dim()] = 1;
    return extent;
  }
  Dims a_extent(Dims extent) const {
    extent[g_.column_dim()] = g_.depth;
    return extent;
  }
  Dims b_extent(Dims extent) const {
    extent[g_.row_dim()] = g_.depth;
    return extent;
  }

  /// Only a box's outermost dimension is cut, so its widened matrices follow each other.
  static loops::Grid cut_into_boxes(const Geometry& g, const runtime::Cpu& cpu) {
    const Index matrices = std::max<Index>(cpu.l1_bytes / 2 / float_bytes / matrix_elements(g), 1);
    Dims block = loops::trailing_block(batch_extent(g, g.shape), matrices);
    block[g.row_dim()] = g.rows();
    block[g.column_dim()] = g.columns();
    return {g.shape, block};
  }

  void run_box(const Call& call, const loops::Box& box, std::byte* scratch) const {
    float* const a = a_.in(scratch);
    float* const b = b_.in(scratch);
    loops::copy(isa_, a_extent(box.extent), {call.input(0), g_.a, box.origin}, {a, wide_a_});
    loops::copy(isa_, b_extent(box.extent), {call.input(1), g_.b, box.origin}, {b, wide_b_});
    const Dims batch = batch_extent(g_, box.extent);
    Index* const c_offsets = c_offsets_.in(scratch);
    loops::list_offsets(batch, values_.strides, 1, 0, c_offsets);
    float* const values = finisher_.target(call, box.origin, buffer_.in(scratch)).values;
    for (Index matrix = 0, count = product(batch); matrix < count; ++matrix) {
      strips_.multiply<false>(reinterpret_cast<std::byte*>(a + matrix * g_.rows() * g_.depth),
                              reinterpret_cast<std::byte*>(b + matrix * g_.depth * g_.columns()),
                              reinterpret_cast<std::byte*>(values + c_offsets[matrix]), nullptr);
    }
    finisher_.finish(call, box, values, values_);
  }

  Geometry g_;
  Isa isa_;
  loops::Finisher finisher_;
  loops::Grid grid_;
  Layout wide_a_;
  Layout wide_b_;
  Layout values_;
  Strips strips_;
  runtime::Slot<float> a_;
  runtime::Slot<float> b_;
  runtime::Slot<Index> c_offsets_;
  runtime::Slot<float> buffer_;
};

}  // namespace

Offer plan_small(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry g(problem);
  if (g.depth == 0 || g.depth > loops::max_chain_steps) return refuse("the depth is not 1 to 128");
  const kernels::SmallTiles tiles = kernels::small_tiles(cpu.isa, g.columns());
  // One matrix is one task, and nothing is blocked for the caches.
  if (matrix_elements(g) * float_bytes > cpu.l2_bytes / 8 ||
      g.columns() > Index{max_strips} * tiles.max_vectors * tiles.lanes) {
    return refuse("the matrices are not small");
  }
  if (!tiles.masks && g.columns() < tiles.lanes) return refuse("a row is shorter than a vector");
  if (g.b.type != DataType::float32) return offer<SmallWidened>(problem, cpu, g, tiles);
  if (g.a.blocked() || !has_plain_rows(g))
    return refuse("the second operand's columns are not side by side");
  loops::Finisher finisher(problem, cpu.isa, g.frame());
  if (finisher.buffered() || finisher.passes() > 0)
    return refuse("the output or a fused step needs a pass of its own");
  return offer<Small>(g, tiles, std::move(finisher));
}

}  // namespace ranvier::ops::matmul
