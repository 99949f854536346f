#include "loops/strided.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

namespace ranvier::loops {
namespace {

struct Loop {
  Index count;
  Index source;
  Index destination;
};

/// A loop for each dimension, and one more for each block of either tensor.
using Loops = std::array<Loop, max_rank + 8>;

/// Columns, rows and planes.
constexpr int leaf_loops = 3;

/// Sorts by the destination's stride, innermost first, and joins loops that continue each other.
int simplify(Loops& loops, int count) {
  for (int i = 1; i < count; ++i) {
    for (int j = i; j > 0 && std::abs(loops[j].destination) < std::abs(loops[j - 1].destination);
         --j) {
      std::swap(loops[j], loops[j - 1]);
    }
  }
  int kept = 0;
  for (int i = 0; i < count; ++i) {
    Loop& inner = loops[std::max(kept - 1, 0)];
    if (kept > 0 && loops[i].source == inner.source * inner.count &&
        loops[i].destination == inner.destination * inner.count) {
      inner.count *= loops[i].count;
    } else {
      loops[kept++] = loops[i];
    }
  }
  if (kept == 0) loops[kept++] = {1, 1, 1};
  while (kept < leaf_loops) loops[kept++] = {1, 0, 0};

  const auto bring_forward = [&](int place, Index source_stride) {
    Loop* const end = loops.data() + kept;
    Loop* const found = std::ranges::find(&loops[place], end, source_stride, &Loop::source);
    if (found != end) std::swap(*found, loops[place]);
  };
  if (std::abs(loops[0].source) > 1) bring_forward(1, 1);
  const Loop& run = loops[loops[0].source == 1 ? 0 : 1];
  if (run.source == 1) bring_forward(2, run.count);
  return kept;
}

kernels::Plane moved(kernels::Plane plane, Index source_bytes, Index destination_bytes) {
  plane.source = static_cast<const std::byte*>(plane.source) + source_bytes;
  plane.destination = static_cast<std::byte*>(plane.destination) + destination_bytes;
  return plane;
}

/// One tensor's side of one dimension.
struct Axis {
  const Layout& layout;
  int dim;
  Index origin;

  template <class Void>
  Axis(const Place<Void>& place, int which)
      : layout(*place.layout),
        dim(which),
        origin(place.origin == nullptr ? 0 : (*place.origin)[which]) {}

  Index offset(Index at) const { return layout.offset(dim, origin + at); }

  /// The largest block whose boundary lies inside [begin, end), or 1.
  Index crossed_block(Index begin, Index end) const {
    Index period = 1;
    for (const Layout::Digit& digit : layout.digits) {
      if (digit.dim != dim) continue;
      const Index next = period * digit.base;
      if ((origin + begin) / next == (origin + end - 1) / next) break;
      period = next;
    }
    return period;
  }
};

/// Cuts blocked dimensions into pieces on which both tensors have plain strides.
class Walk {  // NOLINT(*-member-init): the loops are written before they are read.
 public:
  Walk(const Dims& extent, const Source& source,
       const Destination& destination,  // NOLINT(*-member-init)
       FunctionRef<void(const kernels::Stack&)> visit)
      : extent_(extent), source_(source), destination_(destination), visit_(visit) {}

  void from_dimension(int dim, int depth, Index source_offset, Index destination_offset) {
    for (; dim >= 0; --dim) {
      const Axis from(source_, dim);
      const Axis to(destination_, dim);
      if (extent_[dim] > 1 &&
          (from.crossed_block(0, extent_[dim]) > 1 || to.crossed_block(0, extent_[dim]) > 1)) {
        split(from, to, 0, extent_[dim], depth, source_offset, destination_offset);
        return;
      }
      source_offset += from.offset(0);
      destination_offset += to.offset(0);
      if (extent_[dim] > 1) loops_[depth++] = loop(from, to, 0, 1, extent_[dim]);
    }
    Loops loops;  // NOLINT(*-member-init)
    std::copy_n(loops_.begin(), depth, loops.begin());
    run(loops, simplify(loops, depth), source_offset, destination_offset);
  }

 private:
  static Loop loop(const Axis& from, const Axis& to, Index begin, Index step, Index count) {
    return {count, from.offset(begin + step) - from.offset(begin),
            to.offset(begin + step) - to.offset(begin)};
  }

  void split(const Axis& from, const Axis& to, Index begin, Index end, int depth,
             Index source_offset, Index destination_offset) {
    while (begin < end) {
      const Index from_block = from.crossed_block(begin, end);
      const Index to_block = to.crossed_block(begin, end);
      const Index period = std::lcm(from_block, to_block);
      const Index repeats = (end - begin) / period;
      int inner_depth = depth;
      if (repeats > 1) loops_[inner_depth++] = loop(from, to, begin, period, repeats);
      if (period == 1) {
        from_dimension(from.dim - 1, inner_depth, source_offset + from.offset(begin),
                       destination_offset + to.offset(begin));
        return;
      }
      const Index block = std::max(from_block, to_block);
      const Index origin = block == from_block ? from.origin : to.origin;
      const Index cut = repeats > 1 ? begin + period : round_up(origin + begin + 1, block) - origin;
      split(from, to, begin, cut, inner_depth, source_offset, destination_offset);
      begin = repeats > 1 ? begin + repeats * period : cut;
    }
  }

  void run(const Loops& loops, int count, Index source_offset, Index destination_offset) const {
    if (count > leaf_loops) {
      const Loop& outer = loops[count - 1];
      for (Index i = 0; i < outer.count; ++i) {
        run(loops, count - 1, source_offset + i * outer.source,
            destination_offset + i * outer.destination);
      }
      return;
    }
    const kernels::Plane corner{loops[1].count,       loops[0].count,      source_.data,
                                loops[1].source,      loops[0].source,     destination_.data,
                                loops[1].destination, loops[0].destination};
    visit_({moved(corner, source_offset * size_of(source_.layout->type),
                  destination_offset * size_of(destination_.layout->type)),
            loops[2].count, loops[2].source, loops[2].destination});
  }

  const Dims& extent_;
  const Source& source_;
  const Destination& destination_;
  FunctionRef<void(const kernels::Stack&)> visit_;
  Loops loops_;
};

}  // namespace

void for_each_stack(const Dims& extent, const Source& source, const Destination& destination,
                    FunctionRef<void(const kernels::Stack&)> visit) {
  if (product(extent) == 0) return;
  Walk(extent, source, destination, visit).from_dimension(extent.size() - 1, 0, 0, 0);
}

void for_each_plane(const Dims& extent, const Source& source, const Destination& destination,
                    FunctionRef<void(const kernels::Plane&)> visit) {
  for_each_stack(extent, source, destination, [&](const kernels::Stack& stack) {
    const Index source_step = stack.source_plane_stride * size_of(source.layout->type);
    const Index destination_step =
        stack.destination_plane_stride * size_of(destination.layout->type);
    for (Index i = 0; i < stack.planes; ++i) {
      visit(moved(stack.first, i * source_step, i * destination_step));
    }
  });
}

}  // namespace ranvier::loops
