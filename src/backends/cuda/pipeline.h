#pragma once

// A GPU's plan is a list of stages, each of which queues a kernel or a library's call.

#include <functional>
#include <string_view>
#include <vector>

#include "backends/cuda/gpu.h"
#include "ops/checks.h"
#include "ops/operator.h"

namespace ranvier::backends::cuda {

/// Where a tensor will be when a plan runs.
struct Place {
  enum class Among : std::uint8_t { nothing, inputs, outputs, scratch };

  Among among = Among::nothing;
  int index = 0;
  Index offset = 0;  ///< In bytes.
};

/// A tensor of the problem, a temporary one, or a view of either. By default it is left out.
struct Operand {
  Place place;
  TensorDesc desc;

  bool present() const { return desc.present(); }
  DataType type() const { return desc.type(); }
  const Dims& shape() const { return desc.shape(); }

  /// The same memory, from `skipped` elements on, with other dimensions.
  Operand seen_as(const Dims& shape, const Dims& strides, Index skipped = 0) const;
  /// With these of its dimensions: see `Layout::select`.
  Operand select(const Dims& dims) const;
  /// Its strides when it is broadcast to `rank` dimensions.
  Dims strides_at_rank(int rank) const;
};

/// The memory and the stream of one run.
struct Frame {
  const runtime::Call& call;
  std::byte* scratch;

  /// Null for a tensor that is left out.
  void* operator[](const Place& place) const;
  cudaStream_t stream() const { return call.stream; }
};

class Pipeline {
 public:
  using Stage = std::function<void(const Frame&)>;

  /// Unless `trusts_alignment`, `lends` refuses every tensor of the problem.
  Pipeline(const Problem& problem, const Gpu& gpu, bool trusts_alignment)
      : problem_(problem), gpu_(gpu), trusts_alignment_(trusts_alignment) {}

  const Problem& problem() const { return problem_; }
  const Gpu& gpu() const { return gpu_; }

  /// A negative index gives one that is left out.
  Operand input(int index) const;
  Operand output(int index = 0) const;
  /// In scratch memory. `desc` has no negative stride.
  Operand temporary(const TensorDesc& desc);
  Place scratch(Index bytes);
  /// Whether a library that needs aligned pointers may be given this operand as it is.
  bool lends(const Operand& operand);

  /// `held_bytes` is what it holds outside itself.
  template <class Function>
  void add(Function stage, Index held_bytes = 0) {
    bytes_ += static_cast<Index>(sizeof(Stage) + sizeof(Function)) + held_bytes;
    stages_.emplace_back(std::move(stage));
  }

  /// A stage that launches a copy of `arguments`, after `point(copy, frame)` has set its pointers.
  template <class Arguments, class Point>
  void add_kernel(const Arguments& arguments, Point point) {
    add([arguments, point](const Frame& frame) {
      Arguments copy = arguments;
      point(copy, frame);
      check(launch(copy, frame.stream()), "launching a kernel");
    });
  }

  Index bytes() const { return bytes_; }
  Index scratch_bytes() const;
  /// Whether all that it has lent is aligned in this call.
  bool suits(const runtime::Call& call) const;
  /// `scratch` has `scratch_bytes()`, or is null to have them allocated on the stream.
  void run(const runtime::Call& call, std::byte* scratch) const;

 private:
  const Problem& problem_;
  Gpu gpu_;
  bool trusts_alignment_;
  std::vector<Stage> stages_;
  std::vector<Place> lent_;
  Index used_scratch_ = 0;
  Index bytes_ = 0;
};

constexpr bool is_integer(DataType type) {
  return type == DataType::int64 || type == DataType::int32 || ops::is_8_bit(type);
}

/// Why a builder cannot compute a problem, as the end of "on this GPU, ...". Empty if it can.
using Refusal = std::string_view;
/// Adds the stages that compute a pipeline's problem.
using Builder = Refusal(Pipeline& pipeline);

ops::Offer offer_pipeline(const Problem& problem, Builder* build);

}  // namespace ranvier::backends::cuda
