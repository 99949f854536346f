#include "ops/conv/float_bias.h"

#include <array>
#include <utility>

#include "loops/copy.h"
#include "runtime/scratch.h"

namespace ranvier::ops::conv {
namespace {

constexpr int bias_input = 2;

class WidenedBias final : public Computation {
 public:
  /// `inner` is the offer for `widened`, which has a float32 bias in place of `bias`.
  WidenedBias(const TensorDesc& bias, std::unique_ptr<const Problem> widened, Offer inner, Isa isa)
      : bias_(bias), widened_(std::move(widened)), inner_(std::move(inner.computation)), isa_(isa) {
    needs_ = inner_->needs();
    runtime::ScratchLayout shared;
    shared.reserve<std::byte>(needs_.shared_bytes);
    floats_ = shared.reserve<float>(bias.size(0));
    needs_.shared_bytes = shared.bytes();
    const std::size_t descs = widened_->inputs.capacity() + widened_->outputs.capacity();
    needs_.heap_bytes +=
        static_cast<Index>(sizeof(Problem) + descs * sizeof(TensorDesc) + inner.object_bytes);
  }

  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    inner_->pack(weights, packed, team);
  }

  void run(const Call& call) const override {
    const TensorDesc& floats = widened_->inputs[bias_input];
    loops::copy(isa_, floats.shape(), {call.input(bias_input), bias_},
                {floats_.in(call.shared), Layout(floats)});
    std::array<const void*, bias_input + 1 + max_epilogue_steps> inputs{};
    for (int i = 0; i < std::ssize(widened_->inputs); ++i) inputs[i] = call.input(i);
    inputs[bias_input] = floats_.in(call.shared);
    Call inner = call;
    inner.inputs = runtime::Pointers<const void>(inputs.data());
    inner_->run(inner);
  }

 private:
  Layout bias_;
  std::unique_ptr<const Problem> widened_;  // Stays in place, as `inner_` may refer to it.
  std::unique_ptr<Computation> inner_;
  Isa isa_;
  runtime::Slot<float> floats_;
};

}  // namespace

Offer offer_with_float_bias(Planner* plan, const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& bias = problem.inputs[bias_input];
  if (!bias.present() || bias.type() == DataType::float32) return plan(problem, cpu);
  auto widened = std::make_unique<Problem>(problem);
  widened->inputs[bias_input] = {DataType::float32, bias.shape()};
  Offer inner = plan(*widened, cpu);
  if (!inner.computation) return inner;
  return offer<WidenedBias>(bias, std::move(widened), std::move(inner), cpu.isa);
}

}  // namespace ranvier::ops::conv
