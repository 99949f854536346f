#pragma once

// A thread's packs of a tensor of any type and strides.

#include "backends/cuda/kernels/elements.cuh"

namespace ranvier::backends::cuda {

/// `Count` packs of `Size` positions each. Their first positions do not fall, and those from
/// `limit` on do not exist.
template <int Size, int Count>
struct Packs {
  using Values = float[Count * Size];

  Index limit;
  Index first[Count];
  Index base[Count] = {};  ///< Added to each offset.

  /// A position that does not exist gets the value of one that does.
  RANVIER_DEVICE void load(const Strided& tensor, Values& values) const {
    if (tensor.at.access == Access::scattered || !are_whole()) {
      unrolled<Count>([&](int pack) { gather(tensor, pack, values + pack * Size); });
      return;
    }
    Index offsets[Count];
    pack_offsets(tensor.at, offsets);
    with_type(tensor.type, [&]<class T>(T) {
      const T* const data = static_cast<const T*>(tensor.data);
      if (tensor.at.access == Access::uniform) {
        unrolled<Count * Size>([&](int i) { values[i] = widen(data[offsets[i / Size]]); });
        return;
      }
      Pack<T, Size> packs[Count];
      unrolled<Count>([&](int pack) { packs[pack] = Pack<T, Size>::load(data + offsets[pack]); });
      unrolled<Count * Size>([&](int i) { values[i] = packs[i / Size][i % Size]; });
    });
  }

  RANVIER_DEVICE void store(const Strided& tensor, const Values& values) const {
    if (tensor.at.access != Access::vector || !are_whole()) {
      unrolled<Count>([&](int pack) { scatter(tensor, pack, values + pack * Size); });
      return;
    }
    Index offsets[Count];
    pack_offsets(tensor.at, offsets);
    with_type(tensor.type, [&]<class T>(T) {
      unrolled<Count>([&](int pack) {
        if (first[pack] >= limit) return;
        Pack<T, Size>::rounded(values + pack * Size)
            .store(static_cast<T*>(tensor.data) + offsets[pack]);
      });
    });
  }

  /// How many of a pack's positions exist.
  RANVIER_DEVICE int present(int pack) const {
    return static_cast<int>(max(min(limit - first[pack], Index{Size}), Index{0}));
  }

 private:
  /// Whether none straddles the limit.
  RANVIER_DEVICE bool are_whole() const {
    return limit % Size == 0 || first[Count - 1] + Size <= limit;
  }

  /// `Addressing::offset` of several positions, with each carry read once.
  template <int Many, class Position>
  static RANVIER_DEVICE void add_offsets(const Addressing& at, const Position& position,
                                         Index (&offsets)[Many]) {
    unrolled<Many>([&](int i) { offsets[i] = at.wrapping(position(i), at.step, offsets[i]); });
#pragma unroll 1
    for (int index = 0; index < at.carry_count; ++index) {
      const Addressing::Carry carry = at.carries[index];
      unrolled<Many>([&](int i) {
        offsets[i] = at.wrapping(carry.period.divide(position(i)), carry.jump, offsets[i]);
      });
    }
  }

  RANVIER_DEVICE void pack_offsets(const Addressing& at, Index (&offsets)[Count]) const {
    unrolled<Count>([&](int pack) { offsets[pack] = base[pack]; });
    add_offsets(at, [&](int pack) { return first[pack] < limit ? first[pack] : 0; }, offsets);
  }

  RANVIER_DEVICE void element_offsets(const Addressing& at, int pack,
                                      Index (&offsets)[Size]) const {
    const int count = present(pack);
    const Index start = count > 0 ? first[pack] : 0;
    unrolled<Size>([&](int i) { offsets[i] = base[pack]; });
    add_offsets(at, [&](int i) { return start + (i < count ? i : 0); }, offsets);
  }

  RANVIER_DEVICE void gather(const Strided& tensor, int pack, float* values) const {
    Index offsets[Size];
    element_offsets(tensor.at, pack, offsets);
    with_type(tensor.type, [&]<class T>(T) {
      unrolled<Size>(
          [&](int i) { values[i] = widen(static_cast<const T*>(tensor.data)[offsets[i]]); });
    });
  }

  RANVIER_DEVICE void scatter(const Strided& tensor, int pack, const float* values) const {
    Index offsets[Size];
    element_offsets(tensor.at, pack, offsets);
    const int count = present(pack);
    with_type(tensor.type, [&]<class T>(T) {
      unrolled<Size>([&](int i) {
        if (i < count) static_cast<T*>(tensor.data)[offsets[i]] = narrow<T>(values[i]);
      });
    });
  }
};

}  // namespace ranvier::backends::cuda
