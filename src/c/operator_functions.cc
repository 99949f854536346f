// The functions that compute one operator: calls, plans and layers.

#include <algorithm>
#include <memory>
#include <utility>

#include "handles.h"
#include "ranvier/layer.h"
#include "ranvier/recurrent.h"
#include "status.h"
#include "tensors.h"

namespace ranvier::c {
namespace {

/// A function that has a plan for each set of tensors.
class Planned : public ranvier_function {
 public:
  void run(Inputs inputs, Outputs outputs, const Context& context) const override {
    plan(inputs, outputs).run(inputs, outputs, context.resources);
  }
  std::vector<Tensor> apply(Inputs inputs, const Context& context) const override {
    return plan(inputs, {}).apply(inputs, context.resources);
  }
  std::vector<TensorDesc> describe(Inputs inputs, const Context& /*context*/) const final {
    return plan(inputs, {}).problem().outputs;
  }
  std::size_t scratch_bytes(Inputs inputs, Outputs outputs, const Context& context) const final {
    const ThreadPool* const pool = context.resources.pool;
    return plan(inputs, outputs).scratch_bytes(pool ? pool->size() : 0);
  }

 private:
  /// `outputs` may be empty.
  virtual Plan plan(Inputs inputs, Outputs outputs) const = 0;
};

class Call final : public Planned {
 public:
  explicit Call(ranvier_op op) : op_(std::move(op)) {}

 private:
  Plan plan(Inputs inputs, Outputs outputs) const override {
    return Plan::cached(op_.op, op_.options, inputs, outputs);
  }

  ranvier_op op_;
};

class FixedPlan final : public Planned {
 public:
  FixedPlan(const ranvier_op& op, Inputs inputs, Outputs outputs, std::string_view candidate)
      : plan_({.op = op.op,
               .options = op.options,
               .inputs = descs_of(inputs),
               .outputs = descs_of(outputs),
               .device = inputs.empty() ? Device() : inputs[0].device},
              candidate) {}

 private:
  Plan plan(Inputs /*inputs*/, Outputs /*outputs*/) const override { return plan_; }

  Plan plan_;
};

ConstView input_at(List<ConstView> inputs, std::size_t index) {
  return index < inputs.size() ? inputs[index] : ConstView();
}

List<ConstView> inputs_from(List<ConstView> inputs, std::size_t index) {
  return inputs.subspan(std::min(index, inputs.size()));
}

class ProductLayer final : public Planned {
 public:
  ProductLayer(const ranvier_op& op, Inputs weights)
      : layer_(op.op, op.options, input_at(weights, 0), input_at(weights, 1),
               inputs_from(weights, 2)) {}

  void run(Inputs inputs, Outputs outputs, const Context& context) const override {
    check_output_count(outputs.size(), 1);
    layer_(input_at(inputs, 0), outputs[0], inputs_from(inputs, 1), context.resources);
  }
  std::vector<Tensor> apply(Inputs inputs, const Context& context) const override {
    std::vector<Tensor> outputs(1);
    outputs[0] = layer_.apply(input_at(inputs, 0), inputs_from(inputs, 1), context.resources);
    return outputs;
  }

 private:
  Plan plan(Inputs inputs, Outputs outputs) const override {
    if (!outputs.empty()) check_output_count(outputs.size(), 1);
    return layer_.plan(input_at(inputs, 0).desc, outputs.empty() ? TensorDesc() : outputs[0].desc,
                       descs_of(inputs_from(inputs, 1)));
  }

  Layer layer_;
};

class NetworkLayer final : public Planned {
 public:
  NetworkLayer(ranvier_op op, Inputs weights)
      : op_(std::move(op)), layer_(op_.op, weights, std::get<RecurrentOptions>(op_.options)) {}

  void run(Inputs inputs, Outputs outputs, const Context& context) const override {
    check_count(inputs);
    layer_.run(input_at(inputs, 0), input_at(inputs, 1), input_at(inputs, 2), outputs,
               context.resources);
  }
  std::vector<Tensor> apply(Inputs inputs, const Context& context) const override {
    return plan(inputs, {}).apply(with_params(inputs), context.resources);
  }

 private:
  static constexpr std::size_t own_inputs = 3;

  static void check_count(Inputs inputs) {
    if (inputs.size() > own_inputs) {
      refuse("input_count", "is " + std::to_string(inputs.size()) +
                                ", but a recurrent layer takes only input, hx and cx");
    }
  }

  std::vector<ConstView> with_params(Inputs inputs) const {
    check_count(inputs);
    std::vector<ConstView> all(inputs.begin(), inputs.end());
    all.resize(own_inputs);
    all.insert(all.end(), layer_.params().begin(), layer_.params().end());
    return all;
  }

  Plan plan(Inputs inputs, Outputs outputs) const override {
    return Plan::cached(op_.op, op_.options, with_params(inputs), outputs);
  }

  ranvier_op op_;
  RecurrentLayer layer_;
};

}  // namespace

extern "C" {

ranvier_status ranvier_call_create(const ranvier_op* op, ranvier_function** function) {
  return create(__func__, function, [&] { return std::make_unique<Call>(required(op, "op")); });
}

ranvier_status ranvier_plan_create(const ranvier_op* op, const DLTensor* const* inputs,
                                   size_t input_count, const DLTensor* const* outputs,
                                   size_t output_count, const char* candidate,
                                   ranvier_function** function) {
  return create(__func__, function, [&] {
    return std::make_unique<FixedPlan>(
        required(op, "op"), Views<ConstView>(inputs, input_count, "inputs"),
        Views<View>(outputs, output_count, "outputs"), candidate ? candidate : "");
  });
}

ranvier_status ranvier_layer_create(const ranvier_op* op, const DLTensor* const* weights,
                                    size_t weight_count, ranvier_function** function) {
  return create(__func__, function, [&]() -> std::unique_ptr<ranvier_function> {
    const Views<ConstView> views(weights, weight_count, "weights");
    if (std::holds_alternative<RecurrentOptions>(required(op, "op").options))
      return std::make_unique<NetworkLayer>(*op, views);
    return std::make_unique<ProductLayer>(*op, views);
  });
}

}  // extern "C"
}  // namespace ranvier::c
