#pragma once

#include <vector>

#include "backends/cuda/kernels/map.h"
#include "backends/cuda/pipeline.h"

namespace ranvier::backends::cuda {

/// Writes a program for the map kernel, an instruction at a time. Operands broadcast.
class Map {
 public:
  /// Starts from the values of `first`, converted to `rounding` and then scaled.
  explicit Map(const Operand& first, float scale = 1, DataType rounding = DataType::float32);

  /// Does nothing if the operand is left out. Nor do the others.
  Map& then(Action action, const Operand& operand, DataType rounding = DataType::float32);
  /// x keep + operand scale
  Map& add(const Operand& operand, float scale = 1, float keep = 1);
  Map& mul(const Operand& operand) { return then(Action::mul, operand); }
  Map& then(Action action);
  Map& activate(const ActivationFn& function);
  /// The problem's epilogue and activation. `dims` chooses among its output's dimensions, if the
  /// program does not have those.
  Map& apply_steps(const Pipeline& pipeline, const std::optional<Dims>& dims = {});

  /// Adds the program to the pipeline, to count through `output` in the order that it is stored.
  void store(Pipeline& pipeline, const Operand& output);
  /// The same, into a new temporary.
  Operand store(Pipeline& pipeline, const TensorDesc& desc);

 private:
  struct Line {
    Instruction instruction;
    Operand operand;
  };

  static void add_launch(Pipeline& pipeline, const std::vector<Line>& lines);

  std::vector<Line> lines_;
};

/// A temporary of zeros.
Operand zeros(Pipeline& pipeline, const TensorDesc& desc);

/// Dense, with the shape of `desc` and the order of its dimensions.
TensorDesc dense_of(DataType type, const TensorDesc& desc);

}  // namespace ranvier::backends::cuda
