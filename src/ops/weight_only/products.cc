// Both candidates take the input's rows in bands of a few boxes. They copy a band into the order in
// which the kernels unpack weights, and each task then takes a block of the weights' rows past it.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "loops/copy.h"
#include "loops/finisher.h"
#include "loops/product.h"
#include "ops/weight_only/weights.h"

namespace ranvier::ops::weight_only {
namespace {

using kernels::QuantizedRows;
using loops::Box;
using loops::Range;

/// Blocks start on whole cache lines of the output.
constexpr Index block_granule = 16;

/// The tensor's own dimensions, with one for the rows of a vector.
Dims matrix_dims(const TensorDesc& desc) {
  return desc.rank() == 1 ? Dims{-1, 0} : all_dims(desc.rank());
}

/// The layout of `extent` whose rows, in row-major order, are `row_stride` apart.
Layout flat_rows(const Dims& extent, Index row_stride, Index column_stride) {
  Layout layout(DataType::float32, extent);
  layout.strides.back() = column_stride;
  for (int dim = extent.size() - 2; dim >= 0; row_stride *= extent[dim--])
    layout.strides[dim] = row_stride;
  return layout;
}

/// The loops that the candidates share.
class Product : public Computation {
 public:
  void run(const Call& call) const final {
    const loops::Grid blocks = blocks_.refined(call.team.wanted_tasks());
    for (Index index = 0; index < bands_; ++index) {
      const Range band = loops::even_part(boxes_.count(), bands_, index);
      call.team.for_each(band.count, [&](Index place, runtime::Worker&) {
        stage(call, boxes_.box(band.first + place), staged(call, place));
      });
      call.team.for_each(blocks.count(), [&](Index task, runtime::Worker& worker) {
        const Box block = blocks.box(task);
        run_block(call, band, {block.origin[0], block.extent[0]}, worker.scratch);
      });
    }
  }

 protected:
  /// The distances between neighbouring rows and columns, and the floats in all.
  struct Matrix {
    Index row;
    Index column;
    Index size;
  };

  Product(const Problem& problem, Isa isa)
      : isa_(isa),
        weights_(problem, isa),
        dims_(matrix_dims(problem.inputs[0])),
        input_(Layout(problem.inputs[0]).select(dims_)),
        row_shape_(select(problem.inputs[0].shape(), dims_)),
        finisher_(problem, isa, frame(problem)) {
    row_shape_.back() = 1;
  }

  const Format& format() const { return weights_.format(); }
  const kernels::WeightOnly& kernel() const { return weights_.kernel(); }
  Index fields() const { return 32 / format().bits; }
  Index chunk_length() const { return fields() * kernel().words; }
  Index rows() const { return product(row_shape_); }
  Index box_rows() const { return product(boxes_.largest()); }
  Index block_columns() const { return blocks_.largest()[0]; }
  Index band_boxes() const { return ceil_div(boxes_.count(), bands_); }
  double boxes() const { return static_cast<double>(boxes_.count()); }
  double bands() const { return static_cast<double>(bands_); }
  /// The vectors of floats that the weights stand for.
  double vectors() const {
    return static_cast<double>(format().columns) *
           static_cast<double>(ceil_div(format().depth, chunk_length()) * fields());
  }

  /// Boxes get up to `most_rows`, if possible a multiple of `granule`.
  void cut(Index most_rows, Index granule, Index band_boxes, Index columns) {
    Dims granules = Dims::filled(row_shape_.size(), 1);
    int innermost = row_shape_.size() - 1;
    while (innermost > 0 && row_shape_[innermost] == 1) --innermost;
    granules[innermost] = granule;
    boxes_ = loops::Grid(row_shape_, loops::trailing_block(row_shape_, most_rows), granules);
    bands_ = ceil_div(boxes_.count(), band_boxes);
    blocks_ = loops::Grid({format().columns}, {columns}, {block_granule});
  }

  /// What a candidate settles on.
  struct Design {
    Matrix staged;     ///< A box of the input.
    Index last_words;  ///< Of a short last chunk, as it is staged.
    Matrix sums;       ///< Of a box and a block.
    Index rows_ahead;  ///< Of the weights, that are fetched early.
    double cycles;     ///< Of its kernels.
  };

  /// Completes the plan. `scratch` has the candidate's own arrays.
  void settle(runtime::ScratchLayout scratch, const Design& design) {
    design_ = design;
    weights_.reserve(block_columns(), scratch);
    weights_.fetch_ahead(design.rows_ahead);
    sums_ = scratch.reserve<float>(band_boxes() * design.sums.size);
    Dims largest = boxes_.largest();
    largest.back() = block_columns();
    values_ = finisher_.values_layout(largest);
    if (finisher_.buffered()) buffer_ = scratch.reserve<float>(product(largest));

    const auto count = static_cast<double>(rows());
    const auto columns = static_cast<double>(format().columns);
    const double copies = count * (static_cast<double>(format().depth) + columns) / 3;
    needs_ = {
        .cycles = std::max(design.cycles, loops::memory_cycles(columns * weights_.row_bytes())) +
                  copies + 300 * boxes() * static_cast<double>(blocks_.count()) +
                  finisher_.cycles(count * columns),
        .worker_bytes = scratch.bytes(),
        .heap_bytes = finisher_.heap_bytes(),
        .shared_bytes = checked_product(band_boxes(), design.staged.size * Index{sizeof(float)})};
  }

  const Design& design() const { return design_; }
  Index rows_in(Index box) const { return product(boxes_.box(box).extent); }
  /// The copy of the box at this place in the current band.
  float* staged(const Call& call, Index place) const {
    return reinterpret_cast<float*>(call.shared) + place * design_.staged.size;
  }

 private:
  /// Writes the sums of each box of the band, one after the other.
  virtual void multiply(const Call& call, Range band, const QuantizedRows& weights, float* sums,
                        std::byte* scratch) const = 0;

  loops::Finisher::Frame frame(const Problem& problem) const {
    const TensorDesc& bias = problem.inputs[bias_input];
    return {.dims = dims_,
            .column_dim = dims_.size() - 1,
            .bias = bias.present() ? Layout::broadcast(bias, dims_.size()) : Layout(),
            .kernel_finishes = false};
  }

  void stage(const Call& call, Box box, float* to) const {
    const int depth_dim = dims_.size() - 1;
    const Matrix& matrix = design_.staged;
    const auto copy_chunks = [&](Index first, Index length, Index words) {
      Layout layout = flat_rows(box.extent, matrix.row, chunk_length() * matrix.column);
      layout.digits = {{depth_dim, fields(), words * matrix.column},
                       {depth_dim, kernel().words, matrix.column}};
      box.origin[depth_dim] = first;
      box.extent[depth_dim] = length;
      loops::copy(isa_, box.extent, {call.input(0), input_, box.origin},
                  {to + first * matrix.column, layout});
    };
    const Index rest = format().depth % chunk_length();
    // Padding along the depth is multiplied, and subnormals in spare rows would be slow.
    if (rest != 0 || product(box.extent) < matrix.column)
      std::memset(to, 0, static_cast<std::size_t>(matrix.size) * sizeof(float));
    copy_chunks(0, format().depth - rest, kernel().words);
    copy_chunks(format().depth - rest, rest, design_.last_words);
  }

  void run_block(const Call& call, Range band, Range columns, std::byte* scratch) const {
    float* sums = sums_.in(scratch);
    multiply(call, band, weights_.select(call, columns, scratch), sums, scratch);
    for (Index index = band.first; index < band.end(); ++index, sums += design_.sums.size) {
      Box box = boxes_.box(index);
      box.origin.back() = columns.first;
      box.extent.back() = columns.count;
      const Layout layout = flat_rows(box.extent, design_.sums.row, design_.sums.column);
      finisher_.finish(call, box, {sums, layout},
                       finisher_.target(call, box.origin, buffer_.in(scratch)).values, values_);
    }
  }

  Isa isa_;
  Weights weights_;
  Dims dims_;
  Layout input_;
  Dims row_shape_;
  loops::Finisher finisher_;
  loops::Grid boxes_;
  Index bands_ = 1;
  loops::Grid blocks_;
  Design design_{};
  Layout values_;
  runtime::Slot<float> sums_;
  runtime::Slot<float> buffer_;
};

/// Unpacks the weights in registers, as they stream past a few rows.
class Dots final : public Product {
 public:
  Dots(const Problem& problem, const runtime::Cpu& cpu) : Product(problem, cpu.isa) {
    constexpr Index fetched_bytes = 16 << 10;  // What memory delivers within its latency, and more.
    const Index row_bytes = format().row_bytes();
    cut(16, kernel().max_rows, 1,
        std::clamp<Index>(cpu.l2_bytes / 4 / row_bytes, block_granule, 1024));
    const Index stride = odd_lines(round_up(format().depth, chunk_length()));
    const auto count = static_cast<double>(rows());
    const double unpackings = std::ceil(count / kernel().max_rows);
    settle({}, {.staged = {stride, 1, checked_product(box_rows(), stride)},
                .last_words = kernel().words,
                .sums = {block_columns(), 1, box_rows() * block_columns()},
                .rows_ahead = round_up(ceil_div(fetched_bytes, row_bytes), 4),
                .cycles = vectors() * (0.6 * unpackings + 0.55 * count) +
                          4 * count * static_cast<double>(format().columns)});
  }

 private:
  void multiply(const Call& call, Range band, const QuantizedRows& weights, float* sums,
                std::byte* /*scratch*/) const override {
    kernel().dots({staged(call, 0), design().staged.row}, rows_in(band.first), weights,
                  {sums, design().sums.row});
  }
};

/// Unpacks the weights into cache, one chain of the tile's steps at a time, as the operand that it
/// broadcasts. That needs no transpose of them: the input and the output are transposed instead.
class Tiled final : public Product {
 public:
  Tiled(const Problem& problem, const runtime::Cpu& cpu)
      : Product(problem, cpu.isa),
        tile_(kernels::broadcast_tile(cpu.isa, DataType::float32)),
        steps_(round_up(format().depth, fields())) {
    // A few rows leave room in L1 for the unpacked weights. More are better served by wider blocks.
    cut(tile_.max_columns(), tile_.lanes, band_rows / tile_.max_columns(), rows() <= 32 ? 48 : 96);
    const Index width = round_up(box_rows(), tile_.lanes);
    const Matrix sums{1, width, block_columns() * width};
    runtime::ScratchLayout scratch;
    unpacked_ = scratch.reserve<float>(block_columns() * unpacked_stride);
    a_rows_ = scratch.reserve<Index>(block_columns());
    c_rows_ = scratch.reserve<Index>(block_columns());
    if (steps_ > batch_steps) totals_ = scratch.reserve<double>(band_boxes() * sums.size);
    const double box_cycles = loops::multiply_cycles(tile_, static_cast<double>(format().columns),
                                                     width, static_cast<double>(steps_));
    settle(scratch, {.staged = {1, width, round_up(checked_product(steps_, width), 16)},
                     .last_words = ceil_div(format().depth % chunk_length(), fields()),
                     .sums = sums,
                     .rows_ahead = block_columns(),
                     .cycles = 2.5 * vectors() * bands() + boxes() * box_cycles});
  }

 private:
  /// These repay unpacking a block, and their sums stay in L2.
  static constexpr Index band_rows = 384;
  static constexpr Index chain_steps = loops::max_chain_steps;
  static constexpr Index unpacked_stride = odd_lines(chain_steps);
  /// The steps that are added in float32. Unpacking rounds twice, which costs two chains.
  static constexpr Index batch_steps = (loops::max_float_chains - 2) * chain_steps;

  void multiply(const Call& call, Range band, const QuantizedRows& weights, float* sums,
                std::byte* scratch) const override {
    loops::list_offsets({weights.count}, {unpacked_stride}, sizeof(float), 0, a_rows_.in(scratch));
    loops::list_offsets({weights.count}, {design().sums.column}, 1, 0, c_rows_.in(scratch));
    const auto sum_batch = [&](Index first) {
      for (Index step = first; step < std::min(first + batch_steps, steps_); step += chain_steps)
        add_chain(call, band, weights, step, step > first, sums, scratch);
    };
    if (steps_ <= batch_steps) {
      sum_batch(0);
      return;
    }

    const Index count = band.count * design().sums.size;
    double* const totals = totals_.in(scratch);
    std::fill_n(sums, count, 0);  // Narrow boxes and blocks leave gaps.
    std::fill_n(totals, count, 0);
    for (Index first = 0; first < steps_; first += batch_steps) {
      sum_batch(first);
      for (Index i = 0; i < count; ++i) totals[i] += sums[i];
    }
    std::transform(totals, totals + count, sums, [](double x) { return static_cast<float>(x); });
  }

  void add_chain(const Call& call, Range band, const QuantizedRows& weights, Index step,
                 bool continues, float* sums, std::byte* scratch) const {
    const Index steps = std::min(chain_steps, steps_ - step);
    kernel().dequantize(weights, step / chunk_length(), ceil_div(steps, chunk_length()),
                        {unpacked_.in(scratch), unpacked_stride});
    const Index width = design().staged.column;
    for (Index place = 0; place < band.count; ++place, sums += design().sums.size) {
      const float* const next = place + 1 < band.count ? staged(call, place + 1) + step * width
                                                       : staged(call, 0) + (step + steps) * width;
      kernels::TileArguments arguments{
          .a = reinterpret_cast<const std::byte*>(unpacked_.in(scratch)),
          .a_rows = a_rows_.in(scratch),
          .b = reinterpret_cast<const std::byte*>(staged(call, place) + step * width),
          .b_stride = width * kernels::step_bytes,
          .b_padded = true,
          .c = sums,
          .c_rows = c_rows_.in(scratch),
          .rows = weights.count,
          .columns = round_up(rows_in(band.first + place), tile_.lanes),
          .finish = {.addend = continues ? sums : nullptr},
          .next_b = reinterpret_cast<std::uintptr_t>(next)};
      loops::multiply(tile_, {.run_steps = steps}, arguments);
    }
  }

  kernels::Tile tile_;
  Index steps_;
  runtime::Slot<float> unpacked_;
  runtime::Slot<Index> a_rows_;
  runtime::Slot<Index> c_rows_;
  runtime::Slot<double> totals_;
};

template <class Method>
Offer offer_product(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.inputs[0].size(-1) == 0) return refuse("the summed dimension is empty");
  return offer<Method>(problem, cpu);
}

}  // namespace

Offer plan_dots(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_product<Dots>(problem, cpu);
}

Offer plan_tiled(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_product<Tiled>(problem, cpu);
}

}  // namespace ranvier::ops::weight_only
