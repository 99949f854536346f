#include "measure/ranvier_contender.h"

#include <optional>
#include <span>
#include <vector>

#include "ranvier/ranvier.h"
#include "ranvier/recurrent.h"

namespace ranvier::bench {
namespace {

/// Bare pointers into a plan: a contender of its own, since every branch shows in so short a call.
class UncheckedContender final : public Contender {
 public:
  UncheckedContender(const Case& c, const Data& data, std::string_view candidate)
      : data_(data), plan_(c.problem, candidate), output_(c.output()), outputs_{output_.data()} {
    for (const Tensor& input : data.inputs) inputs_.push_back(input.data());
  }

  std::string method() const override { return std::string(plan_.candidate()); }
  void run() override { repeat(1); }
  void repeat(std::int64_t calls) override {
    const List<const void*> inputs = inputs_;
    const List<void*> outputs = outputs_;
    for (; calls > 0; --calls) plan_.run_unchecked(inputs, outputs);
  }

  const Tensor& result() override {
    data_.reset(output_);
    run();
    return output_;
  }

 private:
  const Data& data_;
  Plan plan_;
  Tensor output_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

class RanvierContender final : public Contender {
 public:
  RanvierContender(const Case& c, const Data& data, Cache cache, std::string_view candidate)
      : data_(data),
        plan_(planned_problem(c), candidate),
        one_call_(c.call == Call::one_call && candidate.empty()),
        output_(c.output()),
        outputs_{output_} {
    for (const TensorDesc& desc : std::span(c.problem.outputs).subspan(1)) {
      outputs_.push_back(later_outputs_.emplace_back(desc));
    }
    for (const Tensor& input : data.inputs) {
      inputs_.push_back(input.desc().present() ? ConstView(input) : ConstView());
    }
    if (c.summed_input) inputs_[*c.summed_input] = output_;
    if (c.call == Call::layer && cache == Cache::warm && candidate.empty()) {
      make_layer(c);
      return;
    }
    if (std::holds_alternative<RecurrentOptions>(problem_.options)) pack_parameters(candidate);
    scratch_ = Buffer(plan_.scratch_bytes());
    resources_.scratch = scratch_;
    if (c.has_weights) prepare_weights(cache);
  }

  std::string method() const override { return std::string(plan_.candidate()); }

  void run() override {
    if (weights_) {
      inputs_[weights_input].data = weights_->next().data();
      resources_.packed = packed_.next();
    }
    if (layer_) {
      (*layer_)(inputs_.front(), outputs_.front(), operands_);
    } else if (one_call_) {
      ranvier::run(problem_.op, problem_.options, inputs_, outputs_);
    } else {
      plan_.run(inputs_, outputs_, resources_);
    }
  }

  const Tensor& result() override {
    data_.reset(output_);
    run();
    return output_;
  }

 private:
  void make_layer(const Case& c) {
    const auto parameters = std::span(inputs_).first(c.first_operand).subspan(bias_input + 1);
    layer_.emplace(problem_.op, problem_.options, inputs_[weights_input], inputs_[bias_input],
                   parameters);
    operands_ = std::span(inputs_).subspan(c.first_operand);
    plan_ = layer_->plan(inputs_.front().desc, c.output(),
                         std::span(c.problem.inputs).subspan(c.first_operand));
  }

  /// Plans on a recurrent layer's packed copy of the parameters, as the layer's own calls do.
  void pack_parameters(std::string_view candidate) {
    std::size_t input = signature(problem_.op).inputs.size() - 1;
    const auto& layer = recurrent_layer_.emplace(problem_.op, std::span(inputs_).subspan(input),
                                                 std::get<RecurrentOptions>(problem_.options));
    for (const ConstView& parameter : layer.params()) {
      problem_.inputs[input] = parameter.desc;
      inputs_[input++] = parameter;
    }
    plan_ = Plan(problem_, candidate);
  }

  void prepare_weights(Cache cache) {
    Tensor weights(problem_.inputs[weights_input]);
    ranvier::run(Operator::reorder, ReorderOptions{}, {inputs_[weights_input]}, {weights});
    inputs_[weights_input].desc = weights.desc();
    weights_.emplace(weights, cache);
    if (plan_.packed_bytes() == 0) return;
    const Buffer packed(plan_.packed_bytes());
    plan_.pack(weights, packed);
    packed_ = Rotation(packed, cache);
  }

  const Data& data_;
  Plan plan_;
  Problem problem_ = plan_.problem();
  bool one_call_;
  std::optional<Layer> layer_;
  std::optional<RecurrentLayer> recurrent_layer_;
  Tensor output_;
  std::vector<Tensor> later_outputs_;
  std::vector<ConstView> inputs_;
  std::vector<View> outputs_;
  std::span<const ConstView> operands_;
  std::optional<Rotation> weights_;
  Rotation packed_;
  Buffer scratch_;
  Resources resources_;
};

}  // namespace

Problem planned_problem(const Case& c) {
  Problem problem = c.problem;
  if (c.call == Call::layer) {
    TensorDesc& weights = problem.inputs[weights_input];
    weights = preferred_weights(problem.op, problem.options, weights);
    problem.constant_weights = true;
  }
  return problem;
}

std::unique_ptr<Contender> ranvier_contender(const Case& c, const Data& data, Cache cache,
                                             std::string_view candidate) {
  if (c.call == Call::unchecked) return std::make_unique<UncheckedContender>(c, data, candidate);
  return std::make_unique<RanvierContender>(c, data, cache, candidate);
}

}  // namespace ranvier::bench
