#include "ops/movement/permutation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>

#include "core/overlap.h"

namespace ranvier::ops {
namespace {

/// This bounds the time to plan, and keeps the tables in L1.
constexpr Index max_period_words = 512;

/// Where a word of the output comes from.
struct Origin {
  int source;
  Index offset;
};

/// The words of each source that a period reads lie within this.
struct Reach {
  Index lowest = max_size;
  Index highest = -max_size;
};
using Reaches = std::array<Reach, kernels::max_permute_sources>;

/// A load takes in the neighbours of the words that it wants, so those must be the tensor's too.
bool has_gaps(const TensorDesc& desc) {
  return desc.byte_count() != desc.element_count() * size_of(desc.type()) ||
         may_overlap_itself(desc);
}

/// The most rows that follow each other in the input. Past those, its stride may be anything.
Index longest_span(const Axis& axis) {
  Index longest = 1;
  for (const Span& span : axis.spans) {
    if (span.source == 0 && span.step == 1) longest = std::max(longest, span.count);
  }
  return longest;
}

/// Lists the origins of a row's words, in order.
class RowWalk {
 public:
  RowWalk(std::span<const Axis> axes, Index words, std::vector<Origin>& origins)
      : axes_(axes), words_(words), origins_(origins) {}

  void from_axis(int depth, int source) {
    if (depth == std::ssize(axes_)) {
      Index offset = 0;
      for (int i = 0; i < depth; ++i) offset += positions_[i] * axes_[i].strides[source];
      for (Index word = 0; word < words_; ++word)
        origins_.push_back({source, offset * words_ + word});
      return;
    }
    for (const Span& span : axes_[depth].spans) {
      for (Index i = 0; i < span.count; ++i) {
        positions_[depth] = span.first + i * span.step;
        from_axis(depth + 1, std::max(source, span.source));
      }
    }
  }

 private:
  std::span<const Axis> axes_;
  Index words_;
  std::vector<Origin>& origins_;
  std::array<Index, max_rank> positions_{};
};

Reaches reaches_of(const std::vector<Origin>& origins) {
  Reaches reaches;
  for (const Origin& origin : origins) {
    Reach& reach = reaches[origin.source];
    reach = {std::min(reach.lowest, origin.offset), std::max(reach.highest, origin.offset)};
  }
  return reaches;
}

/// Where to load for the word at `lowest`. A load is faster if it stays within a cache line, so it
/// starts on a multiple of its length, unless it would then miss words of `vector`.
Index choose_load(std::span<const Origin> vector, int source, Index lowest, const Reach& reach) {
  const Index lanes = std::ssize(vector);
  const Index aligned = lowest & -lanes;
  const auto is_missed = [&](const Origin& origin) {
    return origin.source == source && origin.offset >= aligned + lanes &&
           origin.offset < lowest + lanes;
  };
  const bool aligns = aligned >= reach.lowest && std::ranges::none_of(vector, is_missed);
  return std::min(aligns ? aligned : lowest, reach.highest + 1 - lanes);
}

/// Adds the fewest loads that cover one vector of the output, which is `place` words into a period.
void add_vector(std::span<const Origin> vector, Index place, const Reaches& reaches,
                Permutation& permutation) {
  const Index lanes = std::ssize(vector);
  for (unsigned missing = (1U << lanes) - 1; missing != 0;) {
    const int source = vector[std::countr_zero(missing)].source;
    Index lowest = max_size;
    for (unsigned rest = missing; rest != 0; rest &= rest - 1) {
      const Origin& origin = vector[std::countr_zero(rest)];
      if (origin.source == source) lowest = std::min(lowest, origin.offset);
    }
    const Origin start{source, choose_load(vector, source, lowest, reaches[source])};
    for (Index lane = 0; lane < lanes; ++lane) {
      const Index from = vector[lane].offset - start.offset;
      const bool covered = vector[lane].source == start.source && from >= 0 && from < lanes;
      permutation.lanes.push_back(covered ? static_cast<std::int32_t>(from) : -1);
      if (covered) missing &= ~(1U << lane);
    }
    permutation.steps.push_back(
        {start.offset, start.source, missing == 0 ? static_cast<std::int32_t>(place) : -1});
  }
}

/// Enough rows to give each source a whole vector, and if possible to end on a whole one.
Index choose_period_rows(const std::vector<Origin>& row, Index available, int constant, int lanes) {
  std::array<Index, kernels::max_permute_sources> shares{};
  for (const Origin& origin : row) ++shares[origin.source];
  Index rows = ceil_div(Index{4} * lanes, std::ssize(row));
  for (int source = 0; source < constant; ++source) {
    if (shares[source] > 0) rows = std::max(rows, ceil_div(lanes, shares[source]));
  }
  const Index most = std::min(available, max_period_words / std::ssize(row));
  const Index even = round_up(rows, lanes / std::gcd<Index>(std::ssize(row), lanes));
  return even <= most && 4 * even <= available ? even : std::min(rows, most);
}

}  // namespace

std::optional<Permutation> find_permutation(const std::vector<Axis>& axes, const Problem& problem,
                                            int lanes) {
  const DataType type = problem.outputs[0].type();
  const Index words = size_of(type) / 4;
  const auto constant = static_cast<int>(problem.inputs.size());
  const auto is_unfit = [&](const TensorDesc& input) {
    return input.type() != type || input.blocked() || has_gaps(input) || input.element_count() == 0;
  };
  if (words == 0 || constant >= kernels::max_permute_sources || axes.back().output_stride != 1 ||
      problem.outputs[0].blocked() || std::ranges::any_of(problem.inputs, is_unfit)) {
    return {};
  }

  int row_axis = static_cast<int>(axes.size()) - 1;
  Index row_size = 1;
  while (row_axis > 0 && row_size * axes[row_axis].size() * words <= max_period_words &&
         axes[row_axis - 1].output_stride == row_size * axes[row_axis].size()) {
    row_size *= axes[row_axis--].size();
  }
  for (const Axis& axis : std::span(axes).first(row_axis + 1)) {
    for (const Span& span : axis.spans) {
      if (span.source != 0 && span.source != constant) return {};
    }
  }

  std::vector<Origin> origins;
  origins.reserve(max_period_words);
  RowWalk(std::span(axes).subspan(row_axis + 1), words, origins).from_axis(0, 0);
  const Index row_words = std::ssize(origins);
  const Index rows = choose_period_rows(origins, longest_span(axes[row_axis]), constant, lanes);
  for (Index i = 0; i < (rows - 1) * row_words; ++i) {
    const Origin above = origins[i];
    origins.push_back({above.source, above.offset + axes[row_axis].strides[above.source] * words});
  }

  Reaches reaches = reaches_of(origins);
  reaches[constant] = {0, lanes - 1};
  const auto is_short = [&](const Reach& reach) {
    return reach.lowest <= reach.highest && reach.highest - reach.lowest + 1 < lanes;
  };
  const Index period = std::ssize(origins);
  if (period < lanes || std::ranges::any_of(reaches, is_short)) return {};

  Permutation permutation{row_axis, rows, period, {}, {}};
  for (Index at = 0; at < period; at += lanes) {
    const Index place = std::min(at, period - lanes);
    add_vector(std::span(origins).subspan(place, lanes), place, reaches, permutation);
    if (std::ssize(permutation.steps) > (at + lanes) / 2 + 1) return {};
  }
  return permutation;
}

}  // namespace ranvier::ops
