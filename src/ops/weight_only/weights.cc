#include "ops/weight_only/weights.h"

#include <bit>

#include "loops/copy.h"
#include "ops/checks.h"

namespace ranvier::ops::weight_only {
namespace {

kernels::ZeroPoints kind_of(const TensorDesc& zero_points) {
  if (!zero_points.present()) return kernels::ZeroPoints::none;
  return is_8_bit(zero_points.type()) ? kernels::ZeroPoints::integers : kernels::ZeroPoints::any;
}

}  // namespace

Weights::Weights(const Problem& problem, Isa isa)
    : isa_(isa),
      format_(problem),
      kernel_(kernels::weight_only_kernel(isa, format_.bits,
                                          kind_of(problem.inputs[zero_points_input]))),
      integers_(matrix_of(problem, weights_input, format_.row_bytes())),
      scales_(matrix_of(problem, scales_input, format_.groups)),
      zero_points_(matrix_of(problem, zero_points_input,
                             ceil_div(format_.groups, format_.packs_zero_points ? 2 : 1))) {
  for (const Matrix* matrix : {&integers_, &scales_, &zero_points_})
    row_bytes_ += static_cast<double>(matrix->width * size_of(matrix->layout.type));
}

Weights::Matrix Weights::matrix_of(const Problem& problem, int input, Index width) {
  const TensorDesc& desc = problem.inputs[input];
  if (!desc.present()) return {input, 0, {}};
  return {input, width, Layout(desc).select({0, desc.rank() == 1 ? -1 : 1})};
}

void Weights::reserve(Index rows, runtime::ScratchLayout& scratch) {
  const auto floats = [&](Index width) { return checked_product(rows, width) + kernel_.words; };
  if (!integers_.has_plain_rows(integers_.layout.type))
    integers_.copy = scratch.reserve<std::byte>(checked_product(rows, integers_.width));
  for (Matrix* matrix : {&scales_, &zero_points_})
    matrix->copy = scratch.reserve<std::byte>(floats(matrix->width) * size_of(DataType::float32));
  if (format_.packs_zero_points)
    widened_nibbles_ = scratch.reserve<float>(floats(2 * zero_points_.width));
}

kernels::QuantizedRows Weights::select(const Call& call, loops::Range rows,
                                       std::byte* scratch) const {
  const DataType type = integers_.layout.type;
  const Rows integers = read(call, integers_, type, integers_.has_plain_rows(type), rows, scratch);
  return {.data = reinterpret_cast<const std::uint8_t*>(integers.data),
          .stride = integers.stride,
          .upcoming = integers.upcoming,
          .count = rows.count,
          .depth = format_.depth,
          .group_shift = std::countr_zero(static_cast<std::uint64_t>(format_.group_size)),
          .is_signed = type == DataType::int8,
          .scales = read_floats(call, scales_, rows, scratch),
          .zero_points = zero_points_.width == 0 ? kernels::GroupValues()
                         : format_.packs_zero_points
                             ? read_nibbles(call, rows, scratch)
                             : read_floats(call, zero_points_, rows, scratch)};
}

Weights::Rows Weights::read(const Call& call, const Matrix& matrix, DataType type, bool in_place,
                            loops::Range rows, std::byte* scratch) const {
  const std::byte* const data = call.input(matrix.input);
  const Index stride = matrix.layout.strides[0];
  const Index row_bytes = stride * size_of(matrix.layout.type);
  // What is copied is read all at once, so it must arrive a whole block early.
  const Index next = rows.first + (in_place ? rows_ahead_ : rows.count);
  const kernels::Upcoming upcoming{
      reinterpret_cast<std::uintptr_t>(data) +
          static_cast<std::uintptr_t>(next) * static_cast<std::uintptr_t>(row_bytes),
      row_bytes};
  if (in_place) return {data + rows.first * row_bytes, stride, upcoming};
  const Dims origin{rows.first, 0};
  const Layout dense(type, {matrix.width, 1});
  loops::copy(isa_, {rows.count, matrix.width}, {data, matrix.layout, origin},
              {matrix.copy.in(scratch), dense});
  return {matrix.copy.in(scratch), matrix.width, upcoming};
}

kernels::GroupValues Weights::read_floats(const Call& call, const Matrix& matrix, loops::Range rows,
                                          std::byte* scratch) const {
  // The kernels load whole vectors, which must end within the rows that follow.
  const bool in_place = matrix.has_plain_rows(DataType::float32) &&
                        matrix.layout.strides[0] == matrix.width &&
                        (format_.columns - rows.end()) * matrix.width >= kernel_.words;
  const Rows found = read(call, matrix, DataType::float32, in_place, rows, scratch);
  return {reinterpret_cast<const float*>(found.data), found.stride, found.upcoming};
}

kernels::GroupValues Weights::read_nibbles(const Call& call, loops::Range rows,
                                           std::byte* scratch) const {
  const Index width = zero_points_.width;
  const bool dense =
      zero_points_.has_plain_rows(DataType::uint8) && zero_points_.layout.strides[0] == width;
  Rows bytes = read(call, zero_points_, DataType::uint8, dense, rows, scratch);
  kernel_.widen_nibbles(reinterpret_cast<const std::uint8_t*>(bytes.data), rows.count * width,
                        widened_nibbles_.in(scratch));
  if (dense)
    bytes.upcoming.address += static_cast<std::uintptr_t>((rows.count - rows_ahead_) * width);
  return {widened_nibbles_.in(scratch), 2 * width, bytes.upcoming};
}

}  // namespace ranvier::ops::weight_only
