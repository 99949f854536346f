#pragma once

// Random problems for every operator, shared by the operators' own tests and the fuzzer.

#include <functional>

#include "support/check.h"

namespace ranvier::test {

/// The draws of one problem.
class Draw : public Random {
 public:
  enum class Reach : std::uint8_t {
    common,  ///< Problems of one scale, which every device takes.
    full,    ///< Mostly tiny ones, a tail of large ones, empty ones and every option.
  };

  explicit Draw(std::uint64_t seed, Reach reach = Reach::common);

  /// A `chance` that only the full reach takes.
  bool sometimes(double probability) { return reach_ == Reach::full && chance(probability); }

  /// Sizes up to `usual`, or at full reach also 0 and the neighbours of tile and block sizes. They
  /// shrink until a reference can afford their product times `cost`, in multiplications.
  Dims sizes(const Dims& usual, Index cost = element_cost);
  /// From `lowest_rank` to 4 such sizes, or sometimes more.
  Dims shape(int lowest_rank, Index cost = element_cost);
  /// An operator may refuse the problem if so.
  bool drew_zero() const { return drew_zero_; }

  /// `shape` with some sizes of 1, and perhaps without its first dimensions.
  Dims broadcastable(const Dims& shape);
  /// A float of any size, int64 or bool.
  DataType any_type();
  template <class Enum>
  Enum any() {
    return static_cast<Enum>(between(0, std::ssize(Names<Enum>::values) - 1));
  }

  /// Unit-normal values in any layout.
  Array tensor(DataType type, const Dims& shape) { return array(layout(type, shape)); }
  /// The same, passed through `change`.
  Array tensor(DataType type, const Dims& shape, const std::function<double(double)>& change);
  /// Whole numbers from `lowest` to `end - 1`.
  Array integers(const TensorDesc& desc, Index lowest, Index end);

  static constexpr Index element_cost = 30;

 private:
  Reach reach_;
  Index budget_ = 300'000;
  double edge_chance_ = 0;
  bool drew_zero_ = false;
};

/// Draws a problem for any operator of one family. It may leave the output to be inferred.
using Generator = Case(Draw& draw, Operator op);

// products.cc
Generator draw_conv, draw_conv_backward, draw_matmul, draw_weight_only;
// images.cc
Generator draw_pool, draw_pool_backward, draw_interpolate;
// norms.cc
Generator draw_norm, draw_norm_backward, draw_channel_backward, draw_softmax;
// elements.cc
Generator draw_elementwise, draw_activation_backward, draw_map, draw_reduction, draw_quantize;
// movement.cc
Generator draw_copy, draw_rearrangement, draw_cat, draw_lookup, draw_embedding;
// sequences.cc
Generator draw_attention, draw_recurrent;

/// Elementwise steps on 8-bit tensors, whose scales keep float32 exact.
Generator draw_byte_steps;

/// The gradient of a layer or RMS norm over the `last` sizes of `shape`.
Case norm_backward_case(Draw& draw, Operator op, const Dims& shape, const Dims& last);
/// A mask that hides some of the scores of this shape.
Array draw_mask(Random& random, Dims shape);

enum class ZeroPoints : std::uint8_t { none, integers, floats };

struct WeightOnlySizes {
  Dims input;
  Index columns;
  Index bits;
  Index group_size;
  ZeroPoints zero_points = ZeroPoints::none;
};

/// The sums have a variance near 1. With `odd_layouts`, each tensor may have any type and layout.
Case weight_only_case(Random& random, const WeightOnlySizes& sizes, bool odd_layouts = false);

struct NetworkSizes {
  Index steps;
  Index batch;
  Index input;
  Index hidden;
  Index projected = 0;
};

/// A recurrent operator or its gradient. Its weights are scaled so that errors die away from step
/// to step, as in a trained network.
Case network(Random& random, Operator op, const RecurrentOptions& options,
             const NetworkSizes& sizes, bool any_layout = false);

/// Passes `check` the problems of `case_count(usual)` seeds, which take these operators in turn.
/// Some get an output in a random layout.
void for_each_drawn(int usual, Generator* generate, List<Operator> operators,
                    const std::function<void(const Case&)>& check);

/// The operators from `first` to `last`.
std::vector<Operator> operators(Operator first, Operator last);

}  // namespace ranvier::test
