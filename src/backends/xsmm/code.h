#pragma once

#include <libxsmm.h>

#include <compare>
#include <cstddef>
#include <string_view>
#include <vector>

#include "core/integer.h"
#include "ranvier/data_type.h"
#include "ranvier/settings.h"

namespace ranvier::backends::xsmm {

/// C = A B in Ranvier's row-major terms, with C in float32. Strides count elements, and are between
/// rows, or between the columns of a transposed operand. In bfloat16, B has pairs of its rows
/// interleaved, and its stride counts pairs.
struct Product {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Index a_stride = 0;
  Index b_stride = 0;
  Index c_stride = 0;
  DataType type = DataType::float32;
  bool a_transposed = false;
  bool b_transposed = false;
  /// C is the sum of several products, whose operands are at a list of offsets.
  bool batch_reduce = false;

  auto operator<=>(const Product&) const = default;
};

/// Whether a kernel can step through `lines` rows or columns of this length. They may not overlap,
/// and its offsets have 32 bits.
constexpr bool is_usable_stride(Index stride, Index lines, Index length) {
  return stride >= length && stride < (Index{1} << 28) / lines;
}

/// A kernel's arguments. LIBXSMM is column-major, so it takes the operands the other way round.
class Operands {
 public:
  void set(const void* a, const void* b, float* c) {
    // It has no read-only pointers, and does not write to its inputs.
    fields_.b.primary = const_cast<void*>(a);
    fields_.a.primary = const_cast<void*>(b);
    fields_.c.primary = c;
  }
  /// The offsets are in bytes.
  void set_batch(Index* count, Index* a_offsets, Index* b_offsets) {
    fields_.op.tertiary = count;
    fields_.b.secondary = a_offsets;
    fields_.a.secondary = b_offsets;
  }
  void pass_to(libxsmm_gemmfunction kernel) const { kernel(&fields_); }

 private:
  libxsmm_gemm_param fields_;  // A kernel reads only those that its product has.
};

/// The kernels of one plan, in pages that are freed with it and never writable while executable.
class Code {
 public:
  explicit Code(Isa isa);
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  ~Code();

  /// Why there is no code to run, or nothing.
  std::string_view refusal() const { return refusal_; }
  bool has_native_bfloat16() const { return target_ >= LIBXSMM_X86_AVX512_CPX; }
  Index bytes() const;

  /// Generates a kernel, unless it is there already.
  void add(const Product& product);
  /// Makes the kernels executable. Nothing can be added after this.
  void seal();
  /// For a product that was added.
  libxsmm_gemmfunction kernel(const Product& product) const;

 private:
  struct Entry {
    Product product;
    std::size_t offset;
  };

  std::vector<Entry>::const_iterator place_of(const Product& product) const;

  int target_ = 0;
  std::string_view refusal_;
  std::vector<Entry> entries_;  // Sorted.
  std::vector<std::byte> draft_;
  std::byte* pages_ = nullptr;
  std::size_t page_bytes_ = 0;
};

}  // namespace ranvier::backends::xsmm
