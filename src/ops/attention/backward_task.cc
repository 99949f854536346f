#include "ops/attention/backward_task.h"

#include <cmath>
#include <utility>

#include "loops/copy.h"
#include "loops/foresee.h"
#include "loops/panels.h"

namespace ranvier::ops::attention {
namespace {

using kernels::step_bytes;

Layout rows_apart(Index stride) { return {DataType::float32, {stride, 1}}; }

class BackwardTask {
 public:
  BackwardTask(const BackwardBlocking& blocking, const Call& call, std::byte* scratch, Index task)
      : b_(blocking),
        g_(blocking.geometry),
        call_(call),
        scratch_(scratch),
        task_(task),
        first_head_(task / b_.parts * b_.group),
        width_(b_.tile.max_columns()),
        key_sums_(rows_at(b_.key_sums, b_.key_stride), in_scratch(b_.key_totals)),
        value_sums_(rows_at(b_.value_sums, b_.value_stride), in_scratch(b_.value_totals)) {}

  void run() {
    pack_keys_and_values();
    // The parts take turns, so that a causal mask leaves each the same work.
    const Index strips = b_.group * b_.head_strips();
    for (Index index = task_ % b_.parts; index < strips; index += b_.parts) {
      const Strip strip = strip_at(first_head_, index);
      foresee_output(query_input, strip.head, strip.queries);
      if (index + b_.parts < strips) {
        foresee_strip(strip_at(first_head_, index + b_.parts));
      } else {
        foresee_next_task();
      }
      run_strip(strip);
    }
    store(key_input, task_, {0, g_.keys}, {key_sums_.result(), rows_apart(b_.key_stride)});
    store(value_input, task_, {0, g_.keys}, {value_sums_.result(), rows_apart(b_.value_stride)});
  }

 private:
  struct Strip {
    Index head;  // Counted through the batch.
    Dims batch;
    loops::Range queries;
  };

  template <class T>
  T* in_scratch(runtime::Slot<T> slot) const {
    return slot.in(scratch_);
  }

  std::span<float> rows_at(runtime::Slot<float> slot, Index stride) const {
    return {in_scratch(slot), static_cast<std::size_t>(g_.keys * stride)};
  }

  /// (keys, size), transposed a tile's width at a time.
  Layout panels_of(Index size) const {
    Layout layout(DataType::float32, {width_ * size, width_});
    layout.digits.push_back({0, width_, 1});
    return layout;
  }

  Strip strip_at(Index first_head, Index index) const {
    const Index head = first_head + index / b_.head_strips();
    const Index first = index % b_.head_strips() * b_.strip_queries;
    return {
        head, index_at(g_.batch, head), {first, std::min(b_.strip_queries, g_.queries - first)}};
  }

  const std::byte* matrix_of(int place, const Matrices& tensor, const Dims& batch,
                             Index heads_per_matrix = 1) const {
    return call_.input(place) + tensor.offset_bytes(batch, batch.back() / heads_per_matrix);
  }

  void store(Input output, Index share, loops::Range rows, const loops::Source& source) const {
    b_.gradients[output].store(b_.isa, call_.output(output), call_.shared, share, rows, source);
  }

  // The rows of a head usually lie far apart, where the CPU does not fetch ahead by itself.

  void foresee(const std::byte* data, const Matrices& tensor, loops::Range rows, Index columns) {
    loops::foresee(lookahead_, {rows.count, columns}, {data, tensor.matrix, {rows.first, 0}});
  }

  void foresee_strip(const Strip& strip) {
    foresee(matrix_of(backward_place(query_input), b_.query, strip.batch), b_.query, strip.queries,
            g_.head_size);
    foresee(matrix_of(grad_output_input, b_.grad_output, strip.batch), b_.grad_output,
            strip.queries, g_.value_size);
  }

  void foresee_output(Input output, Index share, loops::Range rows) {
    const Gradient& gradient = b_.gradients[output];
    if (gradient.pending) return;
    foresee(gradient.matrix_in(call_.output(output), share), gradient.tensor, rows,
            gradient.matrix_shape[1]);
  }

  /// And what this one writes last.
  void foresee_next_task() {
    if (!b_.keys_fit_cache) return;
    for (const Input output : {key_input, value_input}) foresee_output(output, task_, {0, g_.keys});
    const Index next = task_ + 1;
    if (next == b_.units() * b_.parts) return;
    const Strip strip = strip_at(next / b_.parts * b_.group, next % b_.parts);
    foresee(keys_of(strip.batch), b_.key, {0, g_.keys}, g_.head_size);
    foresee(values_of(strip.batch), b_.value, {0, g_.keys}, g_.value_size);
    foresee_strip(strip);
  }

  const std::byte* keys_of(const Dims& batch) const {
    return matrix_of(backward_place(key_input), b_.key, batch, g_.heads_per_key);
  }
  const std::byte* values_of(const Dims& batch) const {
    return matrix_of(backward_place(value_input), b_.value, batch, g_.heads_per_value);
  }

  void pack_keys_and_values() const {
    const Dims batch = index_at(g_.batch, first_head_);
    const Layout rows = rows_apart(b_.key_stride);
    loops::copy(b_.isa, {g_.keys, g_.head_size}, {keys_of(batch), b_.key.matrix},
                {in_scratch(b_.key_rows), rows});
    loops::copy(b_.isa, {g_.keys, g_.head_size}, {in_scratch(b_.key_rows), rows},
                {in_scratch(b_.key_panels), panels_of(g_.head_size)});
    loops::copy(b_.isa, {g_.keys, g_.value_size}, {values_of(batch), b_.value.matrix},
                {in_scratch(b_.value_panels), panels_of(g_.value_size)});
  }

  void run_strip(const Strip& strip) {
    const Index rows = strip.queries.count;
    Index first = 0;
    Index end = g_.key_end(strip.queries.end() - 1);
    kernels::MaskRows mask = mask_of(strip, end);
    if (end > 0) b_.kernel.trim(mask, b_.mask.matrix.varies(0) ? rows : 1, first, end);
    if (first < end) {
      if (b_.has_mask()) mask.data += first * size_of(mask.type);
      differentiate(strip, {first, end - first}, mask);
    } else {
      std::fill_n(in_scratch(b_.grad_queries), rows * g_.head_size, 0.0F);
    }
    store(query_input, strip.head, strip.queries,
          {in_scratch(b_.grad_queries), rows_apart(g_.head_size)});
  }

  kernels::MaskRows mask_of(const Strip& strip, Index keys) const {
    if (!b_.has_mask()) return {};
    const Layout& matrix = b_.mask.matrix;
    const std::byte* const data = matrix_of(backward_place(mask_input), b_.mask, strip.batch);
    Index* const offsets = in_scratch(b_.mask_rows);
    if (b_.mask.has_rows() || b_.mask.has_rows(DataType::boolean)) {
      const Index row_bytes = b_.mask.row_stride() * size_of(matrix.type);
      loops::list_offsets({strip.queries.count}, {row_bytes}, 1, 0, offsets);
      return {matrix.type, data + strip.queries.first * row_bytes, offsets};
    }
    const DataType type = matrix.type == DataType::boolean ? matrix.type : DataType::float32;
    const Index stride = matrix.varies(0) ? b_.score_stride : 0;
    loops::copy(b_.isa, {stride == 0 ? 1 : strip.queries.count, keys},
                {data, matrix, {strip.queries.first, 0}},
                {in_scratch(b_.staged_mask), Layout(type, {b_.score_stride, 1})});
    loops::list_offsets({strip.queries.count}, {stride}, size_of(type), 0, offsets);
    return {type, reinterpret_cast<const std::byte*>(in_scratch(b_.staged_mask)), offsets};
  }

  /// Adds the strip's terms to the sums of the keys and the values, and leaves `grad_queries`.
  void differentiate(const Strip& strip, loops::Range keys, const kernels::MaskRows& mask) {
    const Index rows = strip.queries.count;
    float* const queries = in_scratch(b_.queries);
    float* const grad_outputs = in_scratch(b_.grad_outputs);
    float* const scores = in_scratch(b_.scores);
    float* const grad_scores = in_scratch(b_.grad_scores);
    const auto load = [&](int place, const Matrices& tensor, float* to, Index size) {
      loops::copy(b_.isa, {rows, size},
                  {matrix_of(place, tensor, strip.batch), tensor.matrix, {strip.queries.first, 0}},
                  {to, rows_apart(size)});
    };

    const Index tiles = ceil_div(rows, b_.tile.max_rows) * ceil_div(keys.count, width_);
    lookahead_.pace(4 * tiles);
    load(backward_place(query_input), b_.query, queries, g_.head_size);
    // They are scaled first, as in the forward pass, in a place that is not yet needed.
    const auto scale = static_cast<float>(g_.scale);
    // NOLINTNEXTLINE(misc-const-correctness): it is written through a `Plane`.
    float* const scaled = in_scratch(b_.grad_queries);
    b_.kernel.scale_rows({1, rows * g_.head_size, queries, 0, 1, scaled, 0, 1}, &scale, 0);
    times_panels(scaled, rows, g_.head_size, in_scratch(b_.key_panels), keys, scores);
    load(grad_output_input, b_.grad_output, grad_outputs, g_.value_size);
    times_panels(grad_outputs, rows, g_.value_size, in_scratch(b_.value_panels), keys, grad_scores);

    b_.kernel.differentiate({.scores = scores + keys.first,
                             .gradients = grad_scores + keys.first,
                             .stride = b_.score_stride,
                             .rows = rows,
                             .keys = keys.count,
                             .first_key_end = strip.queries.first + g_.first_key_end - keys.first,
                             .mask = mask,
                             .scale = scale,
                             .sums = in_scratch(b_.weight_sums)});

    add_to_keys(grad_outputs, rows, g_.value_size, scores, keys, value_sums_.next(),
                b_.value_stride);
    add_to_keys(queries, rows, g_.head_size, grad_scores, keys, key_sums_.next(), b_.key_stride);
    times_keys(rows, keys);
    const bool hides = b_.has_mask() || g_.key_end(strip.queries.first) < keys.end();
    if (hides && !keys_are_clean_ && !b_.kernel.all_finite(scaled, rows * g_.head_size)) {
      clean_keys();
      times_keys(rows, keys);
    }
  }

  /// A hidden key's factor is zero, which turns what is not finite into NaN. A query that sees such
  /// a key has its NaN from the score.
  void clean_keys() {
    for (Index key = 0; key < g_.keys; ++key) {
      for (float& value : std::span(in_scratch(b_.key_rows) + key * b_.key_stride, g_.head_size))
        value = std::isfinite(value) ? value : 0;
    }
    keys_are_clean_ = true;
  }

  kernels::TileArguments start_product(const float* a, Index rows, Index a_stride, Index b_stride,
                                       Index c_stride) {
    loops::list_offsets({rows}, {a_stride}, step_bytes, 0, in_scratch(b_.a_rows));
    loops::list_offsets({rows}, {c_stride}, 1, 0, in_scratch(b_.c_rows));
    return {.a = reinterpret_cast<const std::byte*>(a),
            .a_rows = in_scratch(b_.a_rows),
            .b_stride = b_stride * step_bytes,
            .c_rows = in_scratch(b_.c_rows),
            .rows = rows,
            .lookahead = lookahead_.empty() ? nullptr : &lookahead_};
  }

  /// Multiplies by one panel, and fetches the one that lies `ahead` floats on.
  void multiply(kernels::TileArguments& arguments, Index depth, const float* panel, Index ahead,
                Index columns) const {
    arguments.b = reinterpret_cast<const std::byte*>(panel);
    arguments.next_b = reinterpret_cast<std::uintptr_t>(panel) + ahead * step_bytes;
    arguments.columns = columns;
    loops::multiply(b_.tile, {.run_steps = depth}, arguments);
  }

  /// to[row][key] = strip[row] · panels[key]
  void times_panels(const float* strip, Index rows, Index size, const float* panels,
                    loops::Range keys, float* to) {
    kernels::TileArguments arguments = start_product(strip, rows, size, width_, b_.score_stride);
    for (Index key = keys.first; key < keys.end(); key += width_ - key % width_) {
      arguments.c = to + key;
      multiply(arguments, size, panels + key / width_ * width_ * size + key % width_, width_ * size,
               std::min(width_ - key % width_, keys.end() - key));
    }
  }

  /// sums[key] += the sum over the rows of factors[row][key] strip[row]
  void add_to_keys(float* strip, Index rows, Index size, const float* factors, loops::Range keys,
                   float* sums, Index stride) {
    // A query that sees no key adds nothing, even if it is NaN.
    for (Index row = 0; row < rows; ++row) {
      if (in_scratch(b_.weight_sums)[row] == 0) std::fill_n(strip + row * size, size, 0.0F);
    }
    kernels::TileArguments arguments =
        start_product(factors + keys.first, keys.count, 1, size, stride);
    arguments.a_stride = b_.score_stride * step_bytes;
    arguments.b_padded = true;
    const Index width = loops::panel_width(b_.tile, size);
    for (Index at = 0; at < size; at += width) {
      arguments.b = reinterpret_cast<const std::byte*>(strip + at);
      arguments.finish.addend = arguments.c = sums + keys.first * stride + at;
      arguments.columns = std::min(width, size - at);
      loops::multiply(b_.strided_tile, {.run_steps = rows}, arguments);
    }
  }

  /// grad_queries[row] = the sum over the keys of grad_scores[row][key] key_rows[key]
  void times_keys(Index rows, loops::Range keys) {
    kernels::TileArguments arguments = start_product(in_scratch(b_.grad_scores) + keys.first, rows,
                                                     b_.score_stride, b_.key_stride, g_.head_size);
    const Index width = loops::panel_width(b_.tile, g_.head_size);
    const float* const key_rows = in_scratch(b_.key_rows) + keys.first * b_.key_stride;
    for (Index at = 0; at < g_.head_size; at += width) {
      arguments.c = in_scratch(b_.grad_queries) + at;
      multiply(arguments, keys.count, key_rows + at, width, std::min(width, g_.head_size - at));
    }
  }

  const BackwardBlocking& b_;
  const Geometry& g_;
  const Call& call_;
  std::byte* scratch_;
  Index task_;
  Index first_head_;
  Index width_;  // Of a panel of keys.
  LongSum key_sums_;
  LongSum value_sums_;
  kernels::Lookahead lookahead_;
  bool keys_are_clean_ = false;
};

}  // namespace

LongSum::LongSum(std::span<float> sums, double* totals) : sums_(sums), totals_(totals) {
  std::ranges::fill(sums_, 0.0F);
}

float* LongSum::next() {
  if (terms_ > 0 && terms_ % float_terms == 0) {
    if (terms_ == float_terms) std::fill_n(totals_, sums_.size(), 0.0);
    for (std::size_t i = 0; i < sums_.size(); ++i) totals_[i] += std::exchange(sums_[i], 0.0F);
  }
  ++terms_;
  return sums_.data();
}

const float* LongSum::result() {
  if (terms_ > float_terms) {
    for (const double* total = totals_; float& sum : sums_)
      sum = static_cast<float>(*total++ + sum);
  }
  return sums_.data();
}

Gradient::Gradient(const TensorDesc& desc, const Dims& all_shares, runtime::ScratchLayout& shared)
    : tensor(desc, all_shares.size() + 2),
      matrix_shape{desc.size(-2), desc.size(-1)},
      batch(all_shares),
      shares(all_shares) {
  for (int back = 1; back <= batch.size(); ++back)
    batch[batch.size() - back] = back + 2 <= desc.rank() ? desc.size(-back - 2) : 1;
  if (shares != batch)
    pending = shared.reserve<float>(checked_product(product(shares), product(matrix_shape)));
}

void Gradient::store(Isa isa, std::byte* output, std::byte* shared, Index share, loops::Range rows,
                     const loops::Source& source) const {
  const Dims extent{rows.count, matrix_shape[1]};
  const Dims origin{rows.first, 0};
  if (pending) {
    loops::copy(
        isa, extent, source,
        {pending->in(shared) + share * product(matrix_shape), rows_apart(extent[1]), origin});
    return;
  }
  loops::copy(isa, extent, source, {matrix_in(output, share), tensor.matrix, origin});
}

std::byte* Gradient::matrix_in(std::byte* output, Index position) const {
  const Dims index = index_at(batch, position);
  return output + tensor.offset_bytes(index, index.back());
}

void run_backward_task(const BackwardBlocking& blocking, const Call& call, std::byte* scratch,
                       Index task) {
  BackwardTask(blocking, call, scratch, task).run();
}

}  // namespace ranvier::ops::attention
