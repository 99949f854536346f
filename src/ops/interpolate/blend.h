#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "loops/grid.h"

namespace ranvier::ops {

/// How the outputs along one axis are made of the inputs: by a rule, and so for any size.
class Blend {
 public:
  using TapVisitor = FunctionRef<void(Index input, double weight)>;

  Blend(Index input_count, Index output_count) : inputs(input_count), outputs(output_count) {}
  Blend(const Blend&) = delete;
  Blend& operator=(const Blend&) = delete;
  virtual ~Blend() = default;

  /// No output has more.
  virtual double most_taps() const = 0;
  /// Holds all the taps of an output. Neither end falls from one output to the next.
  virtual loops::Range reach(Index output) const = 0;
  /// By rising input. An input may come several times.
  virtual void for_each_tap(Index output, TapVisitor visit) const = 0;
  /// For an input within the output's reach: its whole weight, if it is a tap.
  virtual std::optional<double> share(Index output, Index input) const = 0;

  const Index inputs;
  const Index outputs;
};

using Blends = std::vector<std::unique_ptr<const Blend>>;

/// A table of taps takes up to 50 bytes for each. Past this, only the references run.
inline constexpr double max_table_taps = 1 << 26;
inline constexpr std::string_view table_too_large = "an axis has too many taps for a table";

}  // namespace ranvier::ops
