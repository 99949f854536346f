// Small float32 products, alone or in batches. Planning picks each register tile, so a run is only
// calls of those.

#include "kernels/small.h"

#include "loops/product.h"
#include "ops/matmul/geometry.h"
#include "ops/matmul/matmul.h"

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

class Small final : public Computation {
 public:
  Small(const Geometry& g, const kernels::SmallTiles& tiles, loops::Finisher finisher)
      : finisher_(std::move(finisher)), rows_(g.rows()), finishes_(finisher_.fuses()) {
    const Dims& c_strides = finisher_.output().strides;
    const kernels::SmallShape shape{g.depth,
                                    g.a.strides[g.row_dim()] * float_bytes,
                                    g.a.strides[g.column_dim()] * float_bytes,
                                    g.b.strides[g.row_dim()] * float_bytes,
                                    c_strides[g.row_dim()] * float_bytes,
                                    0};
    const double matrix_cycles = cut_into_strips(shape, g.columns(), tiles);
    for (int dim = 0; dim < g.row_dim(); ++dim) {
      if (g.shape[dim] == 1) continue;
      batch_.push_back({g.shape[dim], g.a.strides[dim] * float_bytes,
                        g.b.strides[dim] * float_bytes, c_strides[dim] * float_bytes});
      matrices_ *= g.shape[dim];
    }
    needs_.cycles = matrix_cycles * static_cast<double>(matrices_);
    if (matrices_ > 1 || finishes_) return;
    const bool one_tile = strips_.size() == 1 && strips_[0].height == rows_;
    needs_.shortcut = one_tile ? run_one_tile : run_one_matrix;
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

  /// Returns the expected cycles of one matrix. The widest strips come last, so a short last vector
  /// has another in its strip to overlap.
  double cut_into_strips(kernels::SmallShape shape, Index columns,
                         const kernels::SmallTiles& tiles) {
    const Index all_vectors = ceil_div(columns, tiles.lanes);
    const Index count = ceil_div(all_vectors, tiles.max_vectors);
    Index first_column = 0;
    Index cycles = 0;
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
      cycles += shape.depth * std::max(step_slots / 2, 3 * row_tiles) + 10 * row_tiles;
    }
    return static_cast<double>(cycles);
  }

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

  void multiply(const Operands& at) const {
    finishes_ ? multiply<true>(at.a, at.b, at.c, &at.finish)
              : multiply<false>(at.a, at.b, at.c, nullptr);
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
    from(self).multiply<false>(static_cast<const std::byte*>(inputs[0]),
                               static_cast<const std::byte*>(inputs[1]),
                               static_cast<std::byte*>(outputs[0]), nullptr);
  }

  static void run_one_tile(const void* self, const void* const* inputs, void* const* outputs) {
    const Strip& strip = from(self).strips_[0];
    strip.tall(strip.shape, static_cast<const std::byte*>(inputs[0]),
               static_cast<const std::byte*>(inputs[1]), static_cast<std::byte*>(outputs[0]),
               nullptr);
  }

  loops::Finisher finisher_;
  InlineVector<Strip, max_strips> strips_;
  InlineVector<BatchDim, max_rank - 2> batch_;
  Index rows_;
  Index matrices_ = 1;
  bool finishes_;
};

}  // namespace

Offer plan_small(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.inputs[0].type() != DataType::float32) return refuse("the operands are not float32");
  const Geometry g(problem);
  if (g.depth == 0 || g.depth > loops::max_chain_steps) return refuse("the depth is not 1 to 128");
  const kernels::SmallTiles tiles = kernels::small_tiles(cpu.isa, g.columns());
  // One matrix is one task, and nothing is blocked for the caches.
  const Index elements = (g.rows() + g.depth) * g.columns() + g.rows() * g.depth;
  if (elements * float_bytes > cpu.l2_bytes / 8 ||
      g.columns() > Index{max_strips} * tiles.max_vectors * tiles.lanes) {
    return refuse("the matrices are not small");
  }
  if (!tiles.masks && g.columns() < tiles.lanes) return refuse("a row is shorter than a vector");
  if (g.a.blocked() || !has_plain_rows(g))
    return refuse("the second operand's columns are not side by side");
  loops::Finisher finisher(problem, cpu.isa, g.frame());
  if (finisher.buffered() || finisher.passes() > 0)
    return refuse("the output or a fused step needs a pass of its own");
  return offer<Small>(g, tiles, std::move(finisher));
}

}  // namespace ranvier::ops::matmul
