#pragma once

#include <cstdint>
#include <span>

#include "core/layout.h"
#include "kernels/cell.h"
#include "ranvier/problem.h"

namespace ranvier::ops::recurrent {

/// Positions among the inputs. The first three are also those of the matching outputs.
inline constexpr int sequence_place = 0;
inline constexpr int hidden_place = 1;
inline constexpr int memory_place = 2;
inline constexpr int first_param = 3;

/// The parameters of a cell, in the order that they are listed.
enum class Param : std::uint8_t { weight_ih, weight_hh, bias_ih, bias_hh, weight_hr };

/// What the options and the parameters say. There is a cell for each layer and direction.
///
/// A matrix is (gates x units, depth) as in PyTorch, or (gates, units, depth), which lets a blocked
/// layout start each gate on a new block.
struct Network {
  /// Checks them.
  Network(Operator op, const RecurrentOptions& options, std::span<const TensorDesc> params);

  Index cells() const { return layers * directions; }
  bool has(Param param) const;
  int params_per_cell() const { return 2 + (has_biases ? 2 : 0) + (projects ? 1 : 0); }
  /// Its position among the parameters.
  int position(Index cell, Param param) const;
  /// A matrix's (gates, units, depth).
  Dims matrix_shape(Index cell, Param param) const;
  Index output_size() const { return directions * state_size; }

  kernels::Cell kind;
  int gates;
  Index layers;
  int directions;
  bool has_biases;
  bool projects = false;
  Index input_size = 0;
  Index hidden_size = 0;
  Index state_size = 0;  ///< Of the hidden state, after any projection.

 private:
  void check_count(std::span<const TensorDesc> params);
  void check_shapes(std::span<const TensorDesc> params) const;
};

/// A network with its input. Sequences are seen as (step, row, feature), and states as (cell, row,
/// feature).
struct Geometry : Network {
  /// Checks the problem's options and inputs.
  explicit Geometry(const Problem& problem);

  Layout sequence_layout(const TensorDesc& desc) const;
  Layout state_layout(const TensorDesc& desc) const;
  Dims state_shape(Index features) const;

  bool batched;
  bool batch_first;
  Index steps = 0;
  Index batch = 1;
};

}  // namespace ranvier::ops::recurrent
