#include "backends/cuda/pipeline.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>

#include "backends/cuda/kernels/addressing.h"
#include "core/layout.h"

namespace ranvier::backends::cuda {
namespace {

/// What cuBLASLt asks of its workspace.
constexpr Index scratch_alignment = 256;

/// Unlike a view, scratch memory does not say where it is.
void check_scratch(const std::byte* scratch, Device device) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, scratch), "looking up the scratch memory");
  const bool is_own = attributes.type == cudaMemoryTypeDevice && attributes.device == device.index;
  if (!is_own && attributes.type != cudaMemoryTypeManaged)
    fail("scratch is not memory of ", device);
}

class PipelineComputation final : public ops::Computation {
 public:
  PipelineComputation(Pipeline pipeline, Builder* build)
      : pipeline_(std::move(pipeline)), build_(build) {
    needs_.shared_bytes = pipeline_.scratch_bytes();
    needs_.heap_bytes = pipeline_.bytes();
  }

  void run(const runtime::Call& call) const override {
    const CurrentGpu current(pipeline_.problem().device);
    if (call.shared != nullptr && needs_.shared_bytes > 0)
      check_scratch(call.shared, pipeline_.problem().device);
    if (pipeline_.suits(call)) {
      pipeline_.run(call, call.shared);
    } else {
      copying().run(call, nullptr);
    }
  }

 private:
  /// The rare pipeline that copies a library's operands first, since they are not aligned.
  const Pipeline& copying() const {
    const std::scoped_lock lock(mutex_);
    if (copying_) return *copying_;
    const OutsideCapture outside;
    Pipeline made(pipeline_.problem(), pipeline_.gpu(), /*trusts_alignment=*/false);
    if (const Refusal refusal = build_(made); !refusal.empty())
      fail("a tensor is not aligned to ", vector_bytes, " bytes, and ", refusal);
    return copying_.emplace(std::move(made));
  }

  Pipeline pipeline_;
  Builder* build_;
  mutable std::mutex mutex_;
  mutable std::optional<Pipeline> copying_;
};

}  // namespace

Operand Operand::seen_as(const Dims& shape, const Dims& strides, Index skipped) const {
  if (!present()) return {};
  return {{place.among, place.index, place.offset + skipped * size_of(type())},
          {type(), shape, strides}};
}

Operand Operand::select(const Dims& dims) const {
  if (!present()) return {};
  return seen_as(ranvier::select(shape(), dims), Layout(desc).select(dims).strides);
}

Dims Operand::strides_at_rank(int rank) const { return Layout::broadcast(desc, rank).strides; }

void* Frame::operator[](const Place& place) const {
  switch (place.among) {
    case Place::Among::inputs:
      return const_cast<std::byte*>(call.input(place.index)) + place.offset;
    case Place::Among::outputs: return call.output(place.index) + place.offset;
    case Place::Among::scratch: return scratch + place.offset;
    default: return nullptr;
  }
}

Operand Pipeline::input(int index) const {
  if (index < 0 || !problem_.inputs[index].present()) return {};
  return {{Place::Among::inputs, index}, problem_.inputs[index]};
}

Operand Pipeline::output(int index) const {
  if (index < 0) return {};
  return {{Place::Among::outputs, index}, problem_.outputs[index]};
}

Operand Pipeline::temporary(const TensorDesc& desc) { return {scratch(desc.byte_count()), desc}; }

Place Pipeline::scratch(Index bytes) {
  const Place place{.among = Place::Among::scratch, .offset = used_scratch_};
  used_scratch_ += round_up(bytes, scratch_alignment);
  return place;
}

bool Pipeline::lends(const Operand& operand) {
  if (operand.place.offset % vector_bytes != 0) return false;
  if (operand.place.among == Place::Among::scratch) return true;
  lent_.push_back(operand.place);
  return trusts_alignment_;
}

Index Pipeline::scratch_bytes() const {
  return used_scratch_ == 0 ? 0 : used_scratch_ + scratch_alignment;
}

bool Pipeline::suits(const runtime::Call& call) const {
  const Frame frame{call, nullptr};
  return std::ranges::all_of(lent_, [&](const Place& place) { return is_aligned(frame[place]); });
}

void Pipeline::run(const runtime::Call& call, std::byte* scratch) const {
  const auto give_back = [&](void* memory) { cudaFreeAsync(memory, call.stream); };
  std::unique_ptr<void, decltype(give_back)> own(nullptr, give_back);
  if (scratch == nullptr && used_scratch_ > 0) {
    void* memory = nullptr;
    check(cudaMallocAsync(&memory, scratch_bytes(), call.stream), "allocating scratch memory");
    own.reset(memory);
    scratch = static_cast<std::byte*>(memory);
  }
  const Frame frame{call,
                    scratch + (-reinterpret_cast<std::uintptr_t>(scratch) % scratch_alignment)};
  for (const Stage& stage : stages_) stage(frame);
}

ops::Offer offer_pipeline(const Problem& problem, Builder* build) {
  if (std::ranges::any_of(problem.inputs, &TensorDesc::blocked) ||
      std::ranges::any_of(problem.outputs, &TensorDesc::blocked))
    return ops::refuse("no layout may be blocked");
  if (std::ranges::any_of(problem.inputs, is_integer, &TensorDesc::type))
    return ops::refuse("no input may hold integers");

  const OutsideCapture outside;
  const CurrentGpu current(problem.device);
  Pipeline pipeline(problem, Gpu::of(problem.device), /*trusts_alignment=*/true);
  if (const Refusal refusal = build(pipeline); !refusal.empty()) return ops::refuse(refusal);
  return ops::offer<PipelineComputation>(std::move(pipeline), build);
}

}  // namespace ranvier::backends::cuda
