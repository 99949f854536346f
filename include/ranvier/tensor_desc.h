#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ranvier/data_type.h"
#include "ranvier/export.h"
#include "ranvier/inline_vector.h"

namespace ranvier {

/// `size` neighbouring indices of dimension `dim`, stored together: the "16c" of nChw16c.
struct Block {
  std::int32_t dim = 0;
  std::int32_t size = 1;

  bool operator==(const Block&) const = default;
};

/// The innermost, dense part of a blocked layout, outermost block first.
using Blocks = InlineVector<Block, 4>;

/// A tensor's type, logical shape (NCHW, OIHW) and layout. It holds no data.
///
/// Strides count elements and may be zero or negative. In a blocked layout a dimension's stride
/// steps from one of its blocks to the next, and the last block is padded.
class RANVIER_API TensorDesc {
 public:
  /// An optional tensor that is left out.
  TensorDesc() = default;
  /// Dense and row-major.
  TensorDesc(DataType type, const Dims& shape);
  TensorDesc(DataType type, const Dims& shape, const Dims& strides, const Blocks& blocks = {});

  /// Dense, with dimension 1 innermost: NWC, NHWC or NDHWC.
  static TensorDesc channels_last(DataType type, const Dims& shape);
  /// Dense, with the dimensions stored in `order`, outermost first.
  static TensorDesc ordered(DataType type, const Dims& shape, const Dims& order,
                            const Blocks& blocks = {});
  /// Dense, in the layout that oneDNN calls `tag`: "nhwc", "nChw16c", "OIhw8i8o", "aBcd8b".
  static TensorDesc from_tag(DataType type, const Dims& shape, std::string_view tag);

  bool present() const { return type_ != DataType::none; }
  DataType type() const { return type_; }
  int rank() const { return shape_.size(); }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  const Blocks& blocks() const { return blocks_; }
  bool blocked() const { return !blocks_.empty(); }
  /// The size and stride of a dimension. A negative `dim` counts from the end.
  std::int64_t size(int dim) const { return shape_[dim < 0 ? dim + rank() : dim]; }
  std::int64_t stride(int dim) const { return strides_[dim < 0 ? dim + rank() : dim]; }
  /// How many indices of `dim` one step of its stride covers: 1 unless it is blocked.
  std::int64_t block_size(int dim) const;
  /// The shape with each blocked dimension rounded up to whole blocks.
  Dims padded_shape() const;
  std::int64_t element_count() const { return element_count_; }

  /// The memory that the tensor spans, padding included, is `byte_count()` bytes from
  /// `first_byte()` past its data pointer. Only a negative stride makes `first_byte()` nonzero.
  std::int64_t first_byte() const { return first_byte_; }
  std::int64_t byte_count() const { return byte_count_; }

  /// The distance in elements from the data pointer to the element at `index`.
  std::int64_t offset(const Dims& index) const;
  /// What index `index` of dimension `dim` adds to that distance.
  std::int64_t offset(int dim, std::int64_t index) const {
    return blocked() ? blocked_offset(dim, index) : index * strides_[dim];
  }

  bool operator==(const TensorDesc&) const = default;

 private:
  std::int64_t blocked_offset(int dim, std::int64_t index) const;

  DataType type_ = DataType::none;
  Dims shape_;
  Dims strides_;
  Blocks blocks_;
  std::int64_t element_count_ = 0;
  std::int64_t first_byte_ = 0;
  std::int64_t byte_count_ = 0;
};

RANVIER_API std::string to_string(const Dims& dims);
RANVIER_API std::string to_string(const TensorDesc& desc);

}  // namespace ranvier
