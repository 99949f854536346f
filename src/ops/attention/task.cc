#include "ops/attention/task.h"

#include <cmath>

#include "kernels/softmax.h"
#include "loops/copy.h"
#include "ops/reference.h"

namespace ranvier::ops::attention {
namespace {

using loops::Range;

constexpr Index float_bytes = sizeof(float);
/// So few rows use each value too seldom to repay packing it.
constexpr Index few_rows = 32;

/// Whether rows start on cache lines, and lie near enough to use most sets of the cache.
bool loads_well(const std::byte* first, Index stride) {
  constexpr Index line = kernels::Lookahead::line_bytes;
  return reinterpret_cast<std::uintptr_t>(first) % line == 0 && stride % line == 0 &&
         std::abs(stride) <= 8 * line;
}

/// Copies part of a matrix to float32, as rows `stride` apart or as such columns.
void copy_in(Isa isa, const std::byte* data, const Layout& matrix, Range rows, Range columns,
             float* to, Index stride, bool transposes = false) {
  if (matrix.blocked()) {
    const Layout layout(DataType::float32, transposes ? Dims{1, stride} : Dims{stride, 1});
    loops::copy(isa, {rows.count, columns.count}, {data, matrix, {rows.first, columns.first}},
                {to, layout});
    return;
  }
  // For a short sequence, finding this plane would take as long as copying it.
  const Index down = matrix.strides[0];
  const Index across = matrix.strides[1];
  const void* const from =
      data + (rows.first * down + columns.first * across) * size_of(matrix.type);
  kernels::copy_kernel(isa, matrix.type, DataType::float32)(
      {transposes ? kernels::Plane{columns.count, rows.count, from, across, down, to, stride, 1}
                  : kernels::Plane{rows.count, columns.count, from, down, across, to, stride, 1}});
}

/// Adds what a row gathered from more keys to its totals.
template <class T>
void join(double* totals, double maximum, double sum, std::span<const T> values) {
  const double largest = std::max(totals[0], maximum);
  const double before = std::exp(totals[0] - largest);
  const double added = std::exp(maximum - largest);
  totals[0] = largest;
  totals[1] = totals[1] * before + sum * added;
  for (double* total = totals + 2; const T value : values) {
    *total = *total * before + value * added;
    ++total;
  }
}

bool shows(const kernels::MaskRows& mask, Index row, Index key) {
  if (mask.type == DataType::none) return true;
  const double value = load_element(mask.data + mask.rows[row], mask.type, key);
  return value != (mask.type == DataType::boolean ? 0 : -INFINITY);
}

}  // namespace

Task::Task(const Blocking& blocking, const Call& call, runtime::Worker& worker, Index unit,
           Range queries)
    : blocking_(blocking),
      call_(call),
      scratch_(worker.scratch),
      batch_(index_at(blocking.geometry.batch, unit * blocking.group)),
      queries_(queries),
      rows_(queries.count * blocking.group) {
  const Blocking& b = blocking;
  const Geometry& g = b.geometry;
  key_ = call.input(key_input) + offset_of(b.key, batch_.back() / g.heads_per_key);
  value_ = call.input(value_input) + offset_of(b.value, batch_.back() / g.heads_per_value);
  // Packing the values changes no sum, so it can follow their address.
  packs_values_ = !b.value.has_rows() ||
                  (rows_ > few_rows && !loads_well(value_, b.value.row_stride() * float_bytes));

  if (std::exchange(worker.scratch_holds, 0) == 0) return;
  for (Index row = 0; row < b.strip_queries * b.group; ++row) {
    in_scratch(b.query_rows)[row] = row * g.head_size * float_bytes;
    in_scratch(b.score_rows)[row] = row * b.score_stride;
    in_scratch(b.weight_rows)[row] = row * b.score_stride * float_bytes;
    in_scratch(b.result_rows)[row] = row * b.value_stride;
  }
}

Index Task::offset_of(const Matrices& tensor, Index head) const {
  return tensor.offset_bytes(batch_, head);
}

void Task::run() const {
  const Range keys{0, blocking_.geometry.key_end(queries_.end() - 1)};
  if (keys.count > Blocking::span_keys) {
    gather(keys, in_scratch(blocking_.totals));
    finish(in_scratch(blocking_.totals), 1);
    return;
  }
  load_queries();
  attend(keys);
  store_results();
}

void Task::gather(Range keys, double* totals) const {
  const Blocking& b = blocking_;
  load_queries();
  std::fill_n(totals, rows_ * b.total_stride(), 0);
  for (Index row = 0; row < rows_; ++row) totals[row * b.total_stride()] = kernels::least_maximum;
  for (Index first = keys.first; first < keys.end(); first += Blocking::span_keys) {
    attend({first, std::min(Blocking::span_keys, keys.end() - first)});
    for (Index row = 0; row < rows_; ++row) {
      join(totals + row * b.total_stride(), in_scratch(b.maxima)[row], in_scratch(b.sums)[row],
           std::span<const float>(in_scratch(b.results) + row * b.value_stride,
                                  b.geometry.value_size));
    }
  }
}

void Task::finish(double* totals, Index count) const {
  const Blocking& b = blocking_;
  const Index size = b.geometry.value_size;
  for (Index row = 0; row < rows_; ++row) {
    double* const total = totals + row * b.total_stride();
    for (Index set = 1; set < count; ++set) {
      const double* const other = total + set * rows_ * b.total_stride();
      join(total, other[0], other[1], std::span(other + 2, size));
    }
    in_scratch(b.sums)[row] = static_cast<float>(total[1]);
    std::copy_n(total + 2, size, in_scratch(b.results) + row * b.value_stride);
  }
  store_results();
}

/// Scales the queries, and lists where each row's keys end and where its mask is.
void Task::load_queries() const {
  const Blocking& b = blocking_;
  const Geometry& g = b.geometry;
  const auto scale = static_cast<float>(g.scale);
  const Index stride = b.group * g.head_size;
  for (Index head = 0; head < b.group; ++head) {
    const std::byte* const from =
        call_.input(query_input) + offset_of(b.query, batch_.back() + head);
    float* const to = in_scratch(b.queries) + head * g.head_size;
    kernels::Plane plane{queries_.count, g.head_size, to, stride, 1, to, stride, 1};
    if (b.query.has_rows()) {
      plane.source = from + queries_.first * b.query.row_stride() * float_bytes;
      plane.source_row_stride = b.query.row_stride();
    } else {
      copy_in(b.isa, from, b.query.matrix, queries_, {0, g.head_size}, to, stride);
    }
    b.kernel.scale_rows(plane, &scale, 0);

    Index* const ends = in_scratch(b.key_ends) + head;
    for (Index i = 0; i < queries_.count; ++i) ends[i * b.group] = g.key_end(queries_.first + i);
    if (!b.has_mask()) continue;
    const Index first = offset_of(b.mask, batch_.back() + head);
    for (Index i = 0; i < queries_.count; ++i) {
      in_scratch(b.mask_rows)[i * b.group + head] =
          first + b.mask.matrix.offset(0, queries_.first + i) * size_of(b.mask.matrix.type);
    }
  }
}

/// Leaves each row's maximum, sum and weighted values over at most a span of keys.
void Task::attend(Range keys) const {
  const Blocking& b = blocking_;
  sweep(keys, false);
  // A hidden key's weight is zero, which turns a value that is not finite into NaN.
  const bool hides = b.has_mask() || b.geometry.key_end(queries_.first) < keys.end();
  if (hides && !b.kernel.all_finite(in_scratch(b.results), rows_ * b.value_stride))
    sweep(keys, true);
}

void Task::sweep(Range keys, bool skips_hidden) const {
  const Blocking& b = blocking_;
  std::fill_n(in_scratch(b.maxima), rows_, kernels::least_maximum);
  std::fill_n(in_scratch(b.sums), rows_, 0);
  std::fill_n(in_scratch(b.results), rows_ * b.value_stride, 0);
  const Index strip = b.strip_queries * b.group;
  for (Index first = keys.first; first < keys.end(); first += b.block_keys) {
    KeyBlock block{{first, std::min(b.block_keys, keys.end() - first)}};
    for (Index row = 0; row < rows_; row += strip)
      run_strip({row, std::min(strip, rows_ - row)}, block, skips_hidden);
  }
}

void Task::run_strip(Range rows, KeyBlock& block, bool skips_hidden) const {
  const Blocking& b = blocking_;
  const Index start = block.keys.first;
  const Index* const key_ends = in_scratch(b.key_ends) + rows.first;
  Index first = 0;
  Index end = std::min(block.keys.count, key_ends[rows.count - 1] - start);
  if (end <= 0) return;
  kernels::MaskRows mask = mask_of(rows, {start, end});
  const bool rows_differ = b.mask.matrix.varies(0);
  b.kernel.trim(mask, rows_differ ? rows.count : b.group, first, end);
  if (end <= first) return;
  mask.data += first * size_of(mask.type);
  const Range keys{start + first, end - first};

  if (!std::exchange(block.packed, true)) pack(block.keys);
  score(rows, keys, start);
  float* const weights = in_scratch(b.scores);
  b.kernel.weigh({.scores = weights + first,
                  .stride = b.score_stride,
                  .rows = rows.count,
                  .first_key = keys.first,
                  .keys = keys.count,
                  .key_ends = key_ends,
                  .mask = mask,
                  .maxima = in_scratch(b.maxima) + rows.first,
                  .sums = in_scratch(b.sums) + rows.first,
                  .values = in_scratch(b.results) + rows.first * b.value_stride,
                  .value_stride = b.value_stride});

  // The chains start at fixed keys, and leaving out a product with zero changes no sum. So a row's
  // bits do not depend on the other rows.
  constexpr Index chain = loops::max_chain_steps;
  for (Index at = first / chain * chain; at < end; at += chain) {
    const Range run{std::max(at, first), std::min(at + chain, end) - std::max(at, first)};
    if (!skips_hidden) {
      add_values(rows, weights, start, {&run, 1});
      continue;
    }
    for (Index row = 0; row < rows.count; ++row) {
      InlineVector<Range, chain / 2> runs;
      for (Index key = run.first; key < std::min(run.end(), key_ends[row] - start); ++key) {
        if (!shows(mask, row, key - first)) continue;
        if (runs.empty() || runs.back().end() != key) runs.push_back({key, 0});
        ++runs.back().count;
      }
      if (!runs.empty())
        add_values({rows.first + row, 1}, weights + row * b.score_stride, start, runs);
    }
  }
}

kernels::MaskRows Task::mask_of(Range rows, Range keys) const {
  const Blocking& b = blocking_;
  if (!b.has_mask()) return {};
  const Layout& matrix = b.mask.matrix;
  const std::byte* const data = call_.input(mask_input);
  if (b.mask.has_rows() || b.mask.has_rows(DataType::boolean))
    return {matrix.type, data + keys.first * size_of(matrix.type),
            in_scratch(b.mask_rows) + rows.first};

  const DataType type = matrix.type == DataType::boolean ? matrix.type : DataType::float32;
  const Index row_bytes = b.score_stride * float_bytes;
  const Layout layout(type, {b.group * row_bytes / size_of(type), 1});
  auto* const staged = reinterpret_cast<std::byte*>(in_scratch(b.staged_mask));
  for (Index head = 0; head < b.group; ++head) {
    loops::copy(b.isa, {rows.count / b.group, keys.count},
                {data + offset_of(b.mask, batch_.back() + head),
                 matrix,
                 {queries_.first + rows.first / b.group, keys.first}},
                {staged + head * row_bytes, layout});
  }
  return {type, staged, in_scratch(b.weight_rows)};
}

void Task::pack(Range keys) const {
  const Blocking& b = blocking_;
  const Geometry& g = b.geometry;
  const Index width = b.tile.max_columns();
  for (Index at = 0; b.packs_keys && at < keys.count; at += width) {
    copy_in(b.isa, key_, b.key.matrix, {keys.first + at, std::min(width, keys.count - at)},
            {0, g.head_size}, in_scratch(b.keys) + at * g.head_size, width, true);
  }
  for (Index at = 0; packs_values_ && at < g.value_size; at += b.panel_values) {
    copy_in(b.isa, value_, b.value.matrix, keys, {at, std::min(b.panel_values, g.value_size - at)},
            in_scratch(b.values) + at * b.block_keys, b.panel_values);
  }
}

/// A key's column among the scores is its place in its block.
void Task::score(Range rows, Range keys, Index block_start) const {
  const Blocking& b = blocking_;
  const Index depth = b.geometry.head_size;
  const float* const queries = in_scratch(b.queries) + rows.first * depth;
  const Index first = keys.first - block_start;
  if (!b.packs_keys) {
    b.direct_scores({.queries = queries,
                     .rows = rows.count,
                     .depth = depth,
                     .keys = reinterpret_cast<const float*>(key_) + keys.first * b.key.row_stride(),
                     .key_stride = b.key.row_stride(),
                     .key_count = keys.count,
                     .scores = in_scratch(b.scores) + first,
                     .score_stride = b.score_stride});
    return;
  }
  const Index width = b.tile.max_columns();
  const kernels::Segment segment{0, 0, depth};
  kernels::TileArguments arguments{.a = reinterpret_cast<const std::byte*>(queries),
                                   .a_rows = in_scratch(b.query_rows),
                                   .b_stride = width * float_bytes,
                                   .b_padded = true,
                                   .c_rows = in_scratch(b.score_rows),
                                   .rows = rows.count,
                                   .segments = &segment,
                                   .segment_count = 1,
                                   .steps = depth};
  const Index end = first + keys.count;
  for (Index panel = first / width * width; panel < end; panel += width) {
    const Index column = std::max(panel, first);
    arguments.b =
        reinterpret_cast<const std::byte*>(in_scratch(b.keys) + panel * depth + column - panel);
    arguments.c = in_scratch(b.scores) + column;
    arguments.columns = std::min(panel + width, end) - column;
    if (depth <= loops::max_chain_steps) {
      b.tile.run(arguments);
    } else {
      kernels::TileArguments chained = arguments;
      loops::multiply(b.tile, {.run_steps = depth}, chained);
    }
  }
}

/// Adds weights times values to the results, as one chain over `runs` of the block's keys.
void Task::add_values(Range rows, const float* weights, Index block_start,
                      std::span<const Range> runs) const {
  const Blocking& b = blocking_;
  const Index stride = (packs_values_ ? b.panel_values : b.value.row_stride()) * float_bytes;
  kernels::Segment segments[loops::max_chain_steps / 2];
  kernels::TileArguments arguments{.a = reinterpret_cast<const std::byte*>(weights),
                                   .a_rows = in_scratch(b.weight_rows),
                                   .b_stride = stride,
                                   .b_padded = packs_values_,
                                   .c_rows = in_scratch(b.result_rows),
                                   .rows = rows.count,
                                   .segments = segments};
  for (const Range& run : runs) {
    segments[arguments.segment_count++] = {run.first * float_bytes, run.first * stride, run.count};
    arguments.steps += run.count;
  }
  // A single strip reads each value once, probably from memory.
  const bool streams = !packs_values_ && rows.count == rows_ &&
                       block_start + runs.back().end() < b.geometry.key_end(queries_.end() - 1);
  for (Index at = 0; at < b.geometry.value_size; at += b.panel_values) {
    arguments.b = packs_values_
                      ? reinterpret_cast<const std::byte*>(in_scratch(b.values) + at * b.block_keys)
                      : value_ + block_start * stride + at * float_bytes;
    arguments.c = in_scratch(b.results) + rows.first * b.value_stride + at;
    arguments.finish.addend = arguments.c;
    if (streams)
      arguments.next_b = reinterpret_cast<std::uintptr_t>(arguments.b) + runs.back().end() * stride;
    arguments.columns = std::min(b.panel_values, b.geometry.value_size - at);
    b.tile.run(arguments);
  }
}

/// Divides the results by their sums. A row that saw no key is zeros.
void Task::store_results() const {
  const Blocking& b = blocking_;
  const Index size = b.geometry.value_size;
  float* const factors = in_scratch(b.sums);
  for (Index row = 0; row < rows_; ++row) factors[row] = factors[row] == 0 ? 0 : 1 / factors[row];
  const Index stride = b.group * b.value_stride;
  for (Index head = 0; head < b.group; ++head) {
    const float* const from = in_scratch(b.results) + head * b.value_stride;
    std::byte* const to = call_.output() + offset_of(b.output, batch_.back() + head);
    kernels::Plane plane{queries_.count, size, from, stride, 1, nullptr, stride, 1};
    if (b.output.has_rows()) {
      plane.destination = to + queries_.first * b.output.row_stride() * float_bytes;
      plane.destination_row_stride = b.output.row_stride();
    } else {
      plane.destination = in_scratch(b.results) + head * b.value_stride;
    }
    b.kernel.scale_rows(plane, factors + head, b.group);
    if (b.output.has_rows()) continue;
    loops::copy(b.isa, {queries_.count, size}, {from, Layout(DataType::float32, {stride, 1})},
                {to, b.output.matrix, {queries_.first, 0}});
  }
}

}  // namespace ranvier::ops::attention
