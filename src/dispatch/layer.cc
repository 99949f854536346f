#include "ranvier/layer.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "dispatch/arguments.h"
#include "dispatch/cached.h"
#include "ops/quantized.h"
#include "ranvier/operators.h"
#include "runtime/gpu.h"

namespace ranvier {
namespace {

/// The input, the weights and the bias come before a layer's other parameters.
constexpr std::size_t first_parameter = 3;
constexpr int max_parameters = 4;

TensorDesc layout_for_weights(Operator op, const Options& options, const TensorDesc& weights,
                              const TensorDesc& bias, List<ConstView> parameters = {}) {
  return dispatch::naming(op, [&] {
    const ops::Family& family = dispatch::family_of(op);
    if (family.preferred_weights == nullptr) fail("this operator has no weights");
    if (!weights.present()) fail(family.input_names[ops::weights_input], " is missing");
    dispatch::check_steps(options);
    const std::size_t room = family.input_names.size() - first_parameter;
    if (parameters.size() > room)
      fail("there are ", parameters.size(), " parameters after the bias, but it takes ", room);
    Problem problem{.op = op, .options = options, .inputs = {{}, weights, bias}};
    for (const ConstView& parameter : parameters) problem.inputs.push_back(parameter.desc);
    problem.inputs.resize(family.input_names.size());
    return family.preferred_weights(problem, runtime::detect_cpu(isa()));
  });
}

/// The forms that have been derived from a layer's weights. It takes no lock, so a `fork` at any
/// moment leaves it usable; threads that race to derive a form keep only the first.
class DerivedForms {
 public:
  DerivedForms() = default;
  DerivedForms(const DerivedForms&) = delete;
  DerivedForms& operator=(const DerivedForms&) = delete;
  ~DerivedForms() {
    for (const Form* form = head_; form != nullptr;) delete std::exchange(form, form->next);
  }

  const Buffer& get(const dispatch::Program& program, const Tensor& weights, ThreadPool* pool) {
    const Form* head = head_;
    std::unique_ptr<Form> fresh;
    for (;;) {
      for (const Form* form = head; form != nullptr; form = form->next) {
        if (form->id == program.packed_form()) return form->memory;
      }
      if (!fresh) {
        fresh = std::make_unique<Form>();
        fresh->id = program.packed_form();
        fresh->memory = Buffer(static_cast<std::size_t>(program.packed_bytes()));
        program.pack(weights, fresh->memory, pool);
      }
      fresh->next = head;
      if (head_.compare_exchange_strong(head, fresh.get())) return fresh.release()->memory;
    }
  }

  std::size_t bytes() const {
    std::size_t total = 0;
    for (const Form* form = head_; form != nullptr; form = form->next) total += form->memory.size();
    return total;
  }

 private:
  struct Form {
    std::uint64_t id = 0;
    Buffer memory;
    const Form* next = nullptr;
  };

  std::atomic<const Form*> head_ = nullptr;
};

}  // namespace

TensorDesc preferred_weights(Operator op, const Options& options, const TensorDesc& weights) {
  return layout_for_weights(op, options, weights, {});
}

class Layer::State {
 public:
  State(Operator op, Options options, const ConstView& weight, const ConstView& bias,
        List<ConstView> parameters)
      : op_(op), options_(std::move(options)), given_type_(weight.desc.type()) {
    const TensorDesc layout = layout_for_weights(op, options_, weight.desc, bias.desc, parameters);
    dispatch::naming(op, [&] {
      const ops::Family& family = dispatch::family_of(op);
      dispatch::check_input(family, ops::weights_input, weight, weight.desc, weight.device);
      dispatch::check_input(family, ops::weights_input + 1, bias, bias.desc, weight.device);
      if (!weight.device.is_cpu()) {
        dispatch::candidates_of(op, weight.device);  // It throws if there are none.
        copy_on_gpu(weight, bias);
        return;
      }
      weights_ = reorder(weight, layout);
      // In float32, which is what the kernels add in registers.
      const DataType bias_type =
          bias.desc.type() == DataType::int32 ? DataType::int32 : DataType::float32;
      if (bias.desc.present()) bias_ = reorder(bias, {bias_type, bias.desc.shape()});
      parameters_.resize(family.input_names.size() - first_parameter);
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        const TensorDesc& desc = parameters[i].desc;
        dispatch::check_input(family, first_parameter + i, parameters[i], desc, weight.device);
        if (desc.present()) parameters_[i] = reorder(parameters[i], {desc.type(), desc.shape()});
      }
      scaled_by_call_ = ops::is_quantized_product(op) && !has_parameter(ops::input_scale_input) &&
                        has_parameter(ops::weight_scale_input);
      if (scaled_by_call_ && has_parameter(ops::input_zero_point_input))
        fail(
            "input_zero_point is given without input_scale; give both now, or both with each call");
    });
  }

  /// Returns `use(program, inputs)`, with the program for these tensors and all of its inputs.
  template <class Use>
  auto with_program(const ConstView& input, List<View> outputs, List<ConstView> operands,
                    const Use& use) const {
    // Weights that `precision` let it round must not change which inputs it takes.
    if (weights_.desc().type() != given_type_ && input.desc.type() != given_type_) {
      fail_type(op_, ": input has the type ", input.desc.type(), " and weight has ", given_type_,
                ", but they must be the same");
    }
    const auto call = [&](List<ConstView> inputs) {
      return use(dispatch::cached_program(op_, options_, inputs, outputs, true), inputs);
    };
    if (parameters_.empty()) {
      if (operands.empty()) return call({input, weights_, bias_});
      if (operands.size() == 1) return call({input, weights_, bias_, operands[0]});
    }
    if (scaled_by_call_ && operands.empty())
      fail(op_, ": input_scale is missing; this layer takes it as the first operand of each call");
    const std::size_t from_call = scaled_by_call_ ? std::min<std::size_t>(operands.size(), 2) : 0;
    if (operands.size() - from_call > max_epilogue_steps) {
      fail(op_, ": there are ", operands.size() - from_call, " operands, past the limit of ",
           max_epilogue_steps);
    }
    InlineVector<ConstView, first_parameter + max_parameters + max_epilogue_steps> inputs{
        input, weights_, bias_};
    for (const Tensor& parameter : parameters_) inputs.push_back(parameter);
    std::copy_n(operands.begin(), from_call, inputs.begin() + ops::input_scale_input);
    for (std::size_t i = from_call; i < operands.size(); ++i) inputs.push_back(operands[i]);
    return call(inputs);
  }

  Resources with_packed(Resources resources, const dispatch::Program& program) {
    if (program.packed_bytes() > 0) {
      resources.packed = forms_.get(program, weights_, resources.pool);
    }
    return resources;
  }

  std::size_t bytes() const {
    Index total = weights_.desc().byte_count() + bias_.desc().byte_count();
    for (const Tensor& parameter : parameters_) total += parameter.desc().byte_count();
    return static_cast<std::size_t>(total) + forms_.bytes();
  }

  std::vector<Tensor> tensors() const {
    std::vector<Tensor> copies;
    const auto add = [&](const Tensor& kept, DataType type) {
      copies.push_back(kept.desc().present() ? reorder(kept, {type, kept.desc().shape()})
                                             : Tensor());
    };
    add(weights_, given_type_);
    add(bias_, bias_.desc().type());
    for (const Tensor& parameter : parameters_) add(parameter, parameter.desc().type());
    return copies;
  }

  Device device() const { return weights_.device(); }

 private:
  bool has_parameter(std::size_t input) const {
    return parameters_[input - first_parameter].desc().present();
  }

  /// It waits on both sides, since any stream may have written the weights, and any may read them.
  void copy_on_gpu(const ConstView& weight, const ConstView& bias) {
    const DataType type = weight.desc.type();
    const bool convolves = op_ != Operator::linear && op_ != Operator::matmul;
    runtime::gpu_backend().wait(weight.device);
    weights_ = reorder(weight, convolves ? TensorDesc::channels_last(type, weight.desc.shape())
                                         : TensorDesc(type, weight.desc.shape()));
    if (bias.desc.present()) bias_ = reorder(bias, {bias.desc.type(), bias.desc.shape()});
    runtime::gpu_backend().wait(weight.device);
  }

  Operator op_;
  Options options_;
  DataType given_type_;
  Tensor weights_;
  Tensor bias_;
  std::vector<Tensor> parameters_;
  bool scaled_by_call_ = false;
  DerivedForms forms_;
};

Layer::Layer(Operator op, const Options& options, const ConstView& weight, const ConstView& bias,
             List<ConstView> parameters)
    : state_(std::make_shared<State>(op, options, weight, bias, parameters)) {}

void Layer::operator()(const ConstView& input, const View& output, List<ConstView> operands,
                       const Resources& resources) const {
  const std::span outputs(&output, 1);
  state_->with_program(input, outputs, operands, [&](const auto& program, List<ConstView> inputs) {
    program->run(inputs, outputs, state_->with_packed(resources, *program));
  });
}

Tensor Layer::apply(const ConstView& input, List<ConstView> operands,
                    const Resources& resources) const {
  return state_->with_program(
      input, {}, operands, [&](const auto& program, List<ConstView> inputs) {
        return std::move(program->apply(inputs, state_->with_packed(resources, *program))[0]);
      });
}

Plan Layer::plan(const TensorDesc& input, const TensorDesc& output,
                 List<TensorDesc> operands) const {
  std::vector<ConstView> views;
  for (const TensorDesc& operand : operands) views.emplace_back(nullptr, operand);
  const View output_view(nullptr, output);
  return Plan(state_->with_program({nullptr, input, state_->device()},
                                   std::span(&output_view, output.present() ? 1 : 0), views,
                                   [](auto program, auto) { return program; }));
}

TensorDesc Layer::output_desc(const TensorDesc& input, List<TensorDesc> operands) const {
  return plan(input, {}, operands).problem().outputs[0];
}

std::size_t Layer::bytes() const { return state_->bytes(); }

std::vector<Tensor> Layer::tensors() const { return state_->tensors(); }

}  // namespace ranvier
