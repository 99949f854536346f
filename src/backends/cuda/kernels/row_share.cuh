#pragma once

// One thread's share of the rows of rows.h: its columns, and their way from and to memory.

#include <cuda_pipeline_primitives.h>

#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/kernels/warp.cuh"

namespace ranvier::backends::cuda {

RANVIER_DEVICE std::byte* shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<std::byte*>(memory);
}

/// Keeps the compiler from working out before a loop what follows from `word`. That would take far
/// more registers than there are, to save a few instructions.
RANVIER_DEVICE void conceal(std::uint32_t& word) { asm volatile("" : "+r"(word)); }

/// A thread reads only what it copied itself, so the shared memory needs no barrier.
template <class T, int Slots>
class RowShare {
 public:
  static constexpr int size = vector_bytes / sizeof(T);
  static constexpr int capacity = Slots * size;
  using Values = float[capacity];

  /// Starts to copy the first rows.
  RANVIER_DEVICE explicit RowShare(const RowArguments& arguments) : arguments_(arguments) {
    const RowLaunch& launch = arguments.launch;
    unsigned lane = threadIdx.x;
    if (launch.team <= warp_size) {
      team_ = blockIdx.x * launch.teams_per_cluster() + lane / launch.team;
      lane &= launch.team - 1;
    } else {
      team_ = blockIdx.x / launch.cluster;
      lane += blockIdx.x % launch.cluster * launch.threads;
    }
    row_ = Index{team_ / launch.step * launch.step} * launch.turns + team_ % launch.step;
    // Slots start where the output is aligned. That is the same for all of a team's rows.
    first_column_ = static_cast<int>(lane * size - (row_ * arguments.output.stride & (size - 1)));
    unrolled<Slots>([&](int slot) {
      const int skipped = max(-column(slot), 0);
      const int end = min(max(arguments.length - column(slot), skipped), size);
      columns_ |= ((1U << end) - (1U << skipped)) << (slot * size);
      whole_ |= (end - skipped == size ? 1U : 0U) << slot;
      touched_ |= (end > skipped ? 1U : 0U) << slot;
    });
    // A warp's slots follow each other, so that they are a constant apart.
    ring_ = reinterpret_cast<Slot*>(shared_memory() + launch.header_bytes()) +
            threadIdx.x / warp_size * launch.slots * warp_size + warp_lane();
#pragma unroll 1
    for (int turn = 0; turn < launch.depth; ++turn) fetch(turn, turn);
  }

  /// Calls `body()` for each row, with all of a warp. It must call `release` once.
  template <class Body>
  RANVIER_DEVICE void for_each_row(const Body& body) {
    const RowLaunch& launch = arguments_.launch;
    for (; turn_ < launch.turns && __any_sync(whole_warp, has_row()); ++turn_) {
      __pipeline_wait_prior(launch.depth - 1);
      asm volatile("" ::: "memory");  // The wait itself does not tell the compiler so much.
      conceal(columns_);
      conceal(whole_);
      conceal(touched_);
      body();
      row_ += launch.step;
      stage_ = stage_ + 1 == launch.depth ? 0 : stage_ + 1;
    }
  }

  /// After the last `read` of this row: its place goes to a later one.
  RANVIER_DEVICE void release() const { fetch(arguments_.launch.depth, stage_); }

  /// False for a team past the last row, in a warp that has others. It computes on whatever the
  /// shared memory holds, and writes nothing.
  RANVIER_DEVICE bool has_row() const { return row_ < arguments_.rows; }
  RANVIER_DEVICE unsigned team() const { return team_; }

  /// Calls `visit(i)` for each value in the slots that are in use. Some may be outside the row.
  template <class Visit>
  RANVIER_DEVICE void each(const Visit& visit) const {
    each_slot([&](int slot) { unrolled<size>([&](int i) { visit(slot * size + i); }); });
  }

  /// Calls `visit(i, column)` for each value that is inside the row.
  template <class Visit>
  RANVIER_DEVICE void each_inside(const Visit& visit) const {
    each([&](int i) {
      if (is_inside(i)) visit(i, column(i / size) + i % size);
    });
  }

  /// Calls `visit(i, value)` for the values of an input, as `each` does.
  template <class Visit>
  RANVIER_DEVICE void read(int input, const Visit& visit) const {
    const Slot* const slots = place(stage_, input);
    each_slot([&](int slot) {
      const Slot values = slots[slot * warp_size];
      unrolled<size>([&](int i) { visit(slot * size + i, values[i]); });
    });
  }

  /// Sets the values that are outside the row.
  RANVIER_DEVICE void pad(Values& values, float padding) const {
    if (whole_ + 1 == 1U << arguments_.launch.slots) return;
    each_slot([&](int slot) {
      if (inside(slot) == whole_slot) return;
      unrolled<size>([&](int i) {
        if (!is_inside(slot * size + i)) values[slot * size + i] = padding;
      });
    });
  }

  RANVIER_DEVICE void write(const RowArguments::Rows& to, const Values& values) const {
    if (!has_row()) return;
    T* const first = static_cast<T*>(to.data) + row_ * to.stride + first_column_;
    const unsigned vectors = to.vectors ? whole_ : 0;
    Slot rounded[Slots];
    unrolled<Slots>([&](int slot) {
      rounded[slot] = Slot::rounded(values + slot * size);
      if (has(vectors, slot)) rounded[slot].store(first + slot * slot_distance());
    });
    if (vectors == touched_) return;
    unrolled<Slots>([&](int slot) {
      if (!has(touched_ & ~vectors, slot)) return;
      unrolled<size>([&](int i) {
        if (is_inside(slot * size + i))
          first[slot * slot_distance() + i] = rounded[slot].element(i);
      });
    });
  }

  /// The weights or the biases of this thread's columns.
  template <class P>
  struct Parameters {
    Pack<P, size> slots[Slots];

    RANVIER_DEVICE float operator[](int i) const { return slots[i / size][i % size]; }
    /// Before each use.
    RANVIER_DEVICE void keep_packed() {
      unrolled<Slots>([&](int slot) {
        unrolled<sizeof(Pack<P, size>) / 4>([&](int i) { conceal(slots[slot].words[i]); });
      });
    }
  };

  template <class P>
  RANVIER_DEVICE Parameters<P> parameters(const void* data, float otherwise) const {
    using Packed = Pack<P, size>;
    const int repeat = arguments_.repeat;
    const int per_group = arguments_.length / repeat;
    const P* first = static_cast<const P*>(data);
    if (arguments_.groups > 1) first += row_ % arguments_.groups * per_group;
    Parameters<P> result;
    unrolled<Slots>([&](int slot) {
      const int start = column(slot);
      const auto at = [&](int index) { return first[min(max(index, 0), per_group - 1)]; };
      Packed& pack = result.slots[slot];
      if (data == nullptr || inside(slot) == 0) {
        pack = Packed::gathered([&](int) { return narrow<P>(otherwise); });
      } else if (repeat > 1) {
        const int index = start / repeat;
        const int change = (index + 1) * repeat - start;
        const P before = at(index);
        const P after = at(index + 1);
        pack = Packed::gathered([&](int i) { return i < change ? before : after; });
      } else if (inside(slot) == whole_slot &&
                 reinterpret_cast<std::uintptr_t>(first + start) % vector_bytes == 0) {
        pack = Packed::load(first + start);
      } else {
        pack = Packed::gathered([&](int i) { return at(start + i); });
      }
    });
    return result;
  }

 private:
  using Slot = Pack<T, size>;
  static constexpr unsigned whole_slot = (1U << size) - 1;

  static RANVIER_DEVICE bool has(unsigned bits, int index) { return (bits >> index & 1) != 0; }

  RANVIER_DEVICE int slot_distance() const { return arguments_.launch.team * size; }
  RANVIER_DEVICE int column(int slot) const { return first_column_ + slot * slot_distance(); }
  RANVIER_DEVICE unsigned inside(int slot) const { return columns_ >> (slot * size) & whole_slot; }
  RANVIER_DEVICE bool is_inside(int i) const { return has(columns_, i); }

  template <class Visit>
  RANVIER_DEVICE void each_slot(const Visit& visit) const {
    unrolled<Slots>([&](int slot) {
      if (slot == 0 || slot < arguments_.launch.slots) visit(slot);
    });
  }

  RANVIER_DEVICE Slot* place(int stage, int input) const {
    const RowLaunch& launch = arguments_.launch;
    return ring_ + (stage * arguments_.input_count + input) * launch.slots * launch.threads;
  }

  /// Whether a slot that juts out of this row reaches only the rows beside it.
  RANVIER_DEVICE bool may_overhang(const RowArguments::Rows& from, Index row) const {
    return from.stride == arguments_.length && arguments_.length >= size && row > 0 &&
           row + 1 < arguments_.rows;
  }

  /// Starts to copy the row that is `ahead` turns after this one.
  RANVIER_DEVICE void fetch(int ahead, int stage) const {
    const Index row = row_ + Index{ahead} * arguments_.launch.step;
    const bool exists = turn_ + ahead < arguments_.launch.turns && row < arguments_.rows;
#pragma unroll 1
    for (int input = 0; exists && input < arguments_.input_count; ++input) {
      const RowArguments::Rows& from = arguments_.inputs[input];
      const T* const first = static_cast<const T*>(from.data) + row * from.stride + first_column_;
      Slot* const slots = place(stage, input);
      unsigned vectors = from.vectors ? whole_ : 0;
      if (vectors != touched_ && from.vectors && may_overhang(from, row)) vectors = touched_;
      unrolled<Slots>([&](int slot) {
        if (has(vectors, slot))
          __pipeline_memcpy_async(slots + slot * warp_size, first + slot * slot_distance(),
                                  vector_bytes);
      });
      if (vectors == touched_) continue;
#pragma unroll 1
      for (int slot = 0; slot < Slots; ++slot) {
        if (!has(touched_ & ~vectors, slot)) continue;
        slots[slot * warp_size] = Slot::gathered([&](int i) {
          return is_inside(slot * size + i) ? first[slot * slot_distance() + i] : T{};
        });
      }
    }
    __pipeline_commit();
  }

  const RowArguments& arguments_;
  Index row_;
  unsigned team_;
  int first_column_;
  unsigned columns_ = 0;  // A bit for each value that is inside the row.
  unsigned whole_ = 0;    // A bit for each slot that is.
  unsigned touched_ = 0;  // And for each that is at least in part.
  Slot* ring_;
  int turn_ = 0;
  int stage_ = 0;
};

}  // namespace ranvier::backends::cuda
