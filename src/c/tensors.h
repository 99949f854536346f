#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory_resource>
#include <string>
#include <vector>

#include "ranvier/dlpack.h"
#include "ranvier/list.h"
#include "status.h"

namespace ranvier::c {

/// A caller's list of tensors as views, which are on the stack unless there are very many.
template <class ViewType>
class Views {  // NOLINT(*-member-init): clearing the room would outlast a small call.
 public:
  // NOLINTNEXTLINE(*-member-init)
  Views(const DLTensor* const* tensors, std::size_t count, std::string_view argument) {
    views_.reserve(count);
    for (const DLTensor* tensor : list_of(tensors, count, argument)) {
      try {
        views_.emplace_back(tensor ? from_dlpack(*tensor) : View());
      } catch (const Error& error) {
        refuse(std::string(argument) + "[" + std::to_string(views_.size()) + "]:", error.what(),
               error.kind());
      }
    }
  }

  operator List<ViewType>() const { return views_; }

 private:
  alignas(ViewType) std::array<std::byte, 40 * sizeof(ViewType)> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};
  std::pmr::vector<ViewType> views_{&memory_};
};

template <class ViewType>
std::vector<TensorDesc> descs_of(List<ViewType> views) {
  std::vector<TensorDesc> descs;
  descs.reserve(views.size());
  for (const ViewType& view : views) descs.push_back(view.desc);
  return descs;
}

inline ranvier_desc to_c(DataType type, const Dims& shape, const Dims& strides = {}) {
  static_assert(RANVIER_MAX_RANK == max_rank);
  ranvier_desc desc{.dtype = to_dlpack(type), .ndim = shape.size(), .shape = {}, .strides = {}};
  std::ranges::copy(shape, desc.shape);
  std::ranges::copy(strides, desc.strides);
  return desc;
}

}  // namespace ranvier::c
