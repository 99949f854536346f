#pragma once

// The checks that every operator's arguments go through.

#include <algorithm>
#include <string>

#include "core/message.h"
#include "ops/operator.h"
#include "ranvier/view.h"

namespace ranvier::dispatch {

/// Runs `body`, and puts the operator's name before the message of any `Error` from it.
template <class Body>
decltype(auto) naming(Operator op, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw Error(concatenate(op, ": ", error.what()), error.kind());
  }
}

void check_steps(const Options& options);

/// Checks a problem. Gives each input that is left out its place, and infers missing outputs.
void complete(Problem& problem, const ops::Family& family);

/// For a completed problem.
inline bool has_nothing_to_write(const Problem& problem, const ops::Family& family) {
  const auto is_empty = [](const TensorDesc& desc) { return desc.element_count() == 0; };
  return family.sums_over_batch ? std::ranges::all_of(problem.outputs, is_empty)
                                : is_empty(problem.outputs[0]);
}

/// Checks that a view is what was planned for, and that its memory can be used.
void check_input(const ops::Family& family, std::size_t index, const ConstView& view,
                 const TensorDesc& planned, Device device);

/// Checks that the CPU can use a view's memory. Errors call it `argument`, then `index`.
void check_data(std::string_view argument, std::size_t index, const ConstView& view);

/// Checks all the views of a run, and that no output overlaps what it must not.
void check_views(const Problem& problem, const ops::Family& family, List<ConstView> inputs,
                 List<View> outputs);

/// Checks scratch or packed memory.
void check_memory(std::string_view argument, std::span<const std::byte> memory, Index needed);

}  // namespace ranvier::dispatch
