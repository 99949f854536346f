#pragma once

#include <cstddef>

#include "ranvier/list.h"
#include "ranvier/view.h"
#include "runtime/team.h"

namespace ranvier::runtime {

/// What one run works on. The dispatcher has checked it all against the problem.
struct Call {
  List<ConstView> inputs;
  List<View> outputs;
  const std::byte* packed;  ///< The form derived from the weights, if the plan has one.
  Team team;

  /// Only for an input that the problem has.
  template <class T = std::byte>
  const T* input(int index) const {
    return static_cast<const T*>(inputs[static_cast<std::size_t>(index)].data);
  }

  template <class T = std::byte>
  T* output(int index = 0) const {
    return static_cast<T*>(outputs[static_cast<std::size_t>(index)].data);
  }
};

}  // namespace ranvier::runtime
