#pragma once

#include <cstddef>

#include "ranvier/list.h"
#include "ranvier/view.h"
#include "runtime/team.h"

namespace ranvier::runtime {

/// The data of a list of tensors, read in place from bare pointers or from views.
template <class Void>
class Pointers {
 public:
  explicit Pointers(Void* const* bare)
      : first_(static_cast<const void*>(bare)), stride_(sizeof(Void*)) {}
  explicit Pointers(List<BasicView<Void>> views)
      : first_(views.data()), stride_(sizeof(BasicView<Void>)) {
    static_assert(offsetof(BasicView<Void>, data) == 0);
  }

  Void* operator[](Index index) const {
    return *reinterpret_cast<Void* const*>(static_cast<const std::byte*>(first_) + index * stride_);
  }

 private:
  const void* first_;
  Index stride_;
};

/// What one run works on. The dispatcher has checked it all against the problem.
struct Call {
  Pointers<const void> inputs;
  Pointers<void> outputs;
  const std::byte* packed;  ///< The form derived from the weights, if the plan has one.
  Team team;
  std::byte* shared = nullptr;  ///< Scratch memory that all workers see.
  Stream stream = nullptr;

  /// Only for an input that the problem has.
  template <class T = std::byte>
  const T* input(int index) const {
    return static_cast<const T*>(inputs[index]);
  }

  template <class T = std::byte>
  T* output(int index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
};

}  // namespace ranvier::runtime
