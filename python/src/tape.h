#pragma once

// A model that Python records once. Each new set of sizes replays it with no Python.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "errors.h"
#include "ranvier/graph.h"

namespace ranvier::python {

/// Stands for one of a run's parameters, wherever an integer may be.
struct Symbol {
  std::size_t index;
};

/// Its methods return slots: the places of their results among a replay's values.
class Tape {
 public:
  int input();
  void label(std::string text);
  /// An integer, or the bits of a float32, as a tensor of rank 0.
  int scalar(DataType type, nb::handle value);
  int arange(nb::handle start_count_step);
  /// The first of `results` slots in a row. An input of -1 is left out.
  int call(Operator op, std::vector<int> inputs, const nb::dict& options, int results);
  /// `kind` is a view of `GraphBuilder`, and `numbers` are its arguments. As in Python, a slice's
  /// start may count from the end, and is held within the dimension.
  int view(std::string_view kind, int input, nb::handle numbers);

  /// Returns the value in each slot.
  std::vector<Value> replay(GraphBuilder& builder, std::span<const Value> inputs) const;

 private:
  struct Replay {
    GraphBuilder& builder;
    std::span<const Value> inputs;
    std::vector<Value> values;

    Value at(int slot) const {
      return slot < 0 ? Value() : values.at(static_cast<std::size_t>(slot));
    }
  };

  int record(std::function<Value(Replay&)> step);

  std::vector<std::function<void(Replay&)>> steps_;
  int slots_ = 0;
  std::size_t inputs_ = 0;
};

}  // namespace ranvier::python
