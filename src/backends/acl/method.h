#pragma once

// What an operator says to be run by ACL. The rest is shared: cutting the output into boxes,
// staging what ACL cannot read in place, adding up slices of the depth, and the epilogue.

#include <memory>

#include "backends/acl/function.h"
#include "core/function_ref.h"
#include "loops/finisher.h"
#include "ops/operator.h"

namespace ranvier::backends::acl {

/// ACL adds in one float32 chain. This is the longest that is sure to stay within 1e-5.
inline constexpr Index max_chain = 160;
/// About the most floats in a box, and in what ACL makes of its input.
inline constexpr Index box_floats = Index{1} << 17;
/// The most operators that one plan may have, each with its own part of the weights.
inline constexpr Index max_weight_parts = 1024;
/// Float32 multiplications in a cycle, on a core with two 128-bit pipes.
inline constexpr double products_per_cycle = 8;

/// One run of one of ACL's operators.
struct Piece {
  loops::Box input;
  loops::Box second{};
  Dims output;        ///< Its extent.
  Dims parameters{};  ///< Whatever else it is configured by.
};

/// How a problem is cut. Dimensions are in the order in which ACL stores them, outermost first.
struct Outline {
  loops::Finisher::Frame frame;  ///< Its columns are its last dimension.
  loops::Grid boxes;
  Index slices = 1;  ///< The pieces that add up to one box.
  /// Images are dense (N, H, W, C). Anything else is a matrix, whose rows may have gaps.
  bool images = false;
  Layout input{};
  Index input_floats = 0;  ///< The most that a piece reads.
  Layout second{};         ///< Of input 1, if ACL reads it.
  Index second_floats = 0;
  /// ACL derives a form of the second operand on its first run, and never looks at it again.
  bool keeps_second = false;
  int filter_dim = 0;  ///< Of the second operand, for fixed formats.
  int depth_dim = 0;
  bool applies_steps = false;  ///< ACL does the epilogue.
  Index workspace_floats = 0;  ///< The scratch memory that is set aside for ACL.
  double cycles = 0;
};

class Method {
 public:
  /// A piece's float32 operands.
  struct Data {
    loops::Source input;
    float* output;
  };

  Method() = default;
  Method(const Method&) = delete;
  Method& operator=(const Method&) = delete;
  virtual ~Method() = default;

  const Outline& outline() const { return outline_; }

  virtual Piece piece(const loops::Box& box, Index slice) const = 0;
  virtual arm::Status validate(const Piece& piece, Ports& ports) const = 0;
  /// The fixed format that ACL asks for, if it was built with kernels for any.
  virtual arm::WeightFormat weight_format(const Piece& /*piece*/, Ports& /*ports*/) const {
    return arm::WeightFormat::UNSPECIFIED;
  }
  virtual std::unique_ptr<AclOperator> configure(const Piece& piece, Ports& ports,
                                                 arm::WeightFormat format) const = 0;
  /// The place to guard against values that ACL gets wrong.
  virtual void compute(const Piece& piece, const Data& /*data*/,
                       FunctionRef<void(const Piece&)> run_acl) const {
    run_acl(piece);
  }

 protected:
  Outline outline_;
};

/// A computation by `method`, or a refusal. It only validates: ACL is configured by the first run.
ops::Offer offer_method(const Problem& problem, const runtime::Cpu& cpu,
                        std::unique_ptr<const Method> method);

/// Whether a piece's input has a NaN.
bool has_nan(const Dims& extent, const loops::Source& input);

}  // namespace ranvier::backends::acl
