// Norms and softmax on the kernels that read each row once.

#include <algorithm>
#include <limits>

#include "backends/cuda/builders.h"
#include "backends/cuda/fold.h"
#include "backends/cuda/launches.h"
#include "backends/cuda/map.h"
#include "core/layout.h"
#include "core/overlap.h"
#include "core/steps.h"
#include "ops/checks.h"
#include "ops/norm/backward.h"

namespace ranvier::backends::cuda {
namespace {

/// Gathers the arguments of one launch, or the first reason why there can be none.
class RowStage {
 public:
  /// A row has the dimensions `along`, in that order, and is cut into `groups` equal ones.
  RowStage(Pipeline& pipeline, RowKind kind, const Dims& along, Index groups = 1)
      : pipeline_(pipeline), shape_(pipeline.output().shape()), along_(along), groups_(groups) {
    const Operand output = pipeline.output();
    for (const Index dim : storage_order(output.desc)) {
      if (std::ranges::count(along, dim) == 0) across_.push_back(dim);
    }
    const Index length = product(select(shape_, along)) / groups;
    const Index rows = product(select(shape_, across_)) * groups;
    if (rows == 0 || std::max(rows, length) > std::numeric_limits<int>::max() / 2)
      refusal_ = "there are no rows, or they are too many or too long";
    arguments_ = {.kind = kind,
                  .type = output.type(),
                  .parameter_type = output.type(),
                  .rows = rows,
                  .length = static_cast<int>(length),
                  .input_count = 0,
                  .groups = static_cast<int>(groups),
                  .per_element = 1 / static_cast<float>(length)};
    arguments_.output = {.stride = rows_of(output).stride, .vectors = true};
    places_.output = output.place;
  }

  RowArguments& arguments() { return arguments_; }

  /// Returns its place among the inputs, or 0 if it is left out.
  int add_input(const Operand& input) {
    if (!input.present()) return 0;
    const int index = arguments_.input_count++;
    arguments_.inputs[index] = rows_of(input);
    places_.inputs[index] = input.place;
    return index;
  }

  void set_sum(const Operand& sum) {
    if (sum.present()) arguments_.sum = rows_of(sum);
    places_.sum = sum.place;
  }

  /// Those that the kernel cannot read are first copied.
  void set_parameters(const Operand& weight, const Operand& bias) {
    for (const Operand& each : {weight, bias}) {
      if (each.present() && each.type() != arguments_.type)
        arguments_.parameter_type = DataType::float32;
    }
    const auto place_of = [&](const Operand& each) {
      if (!each.present()) return each.place;
      const TensorDesc dense(arguments_.parameter_type, each.shape());
      return same_arrangement(each.desc, dense) ? each.place
                                                : Map(each).store(pipeline_, dense).place;
    };
    places_.weight = place_of(weight);
    places_.bias = place_of(bias);
  }

  /// Once all the tensors are set.
  Refusal form_team() {
    if (!refusal_.empty()) return refusal_;
    const std::optional<RowLaunch> launch = choose_team(arguments_, pipeline_.gpu());
    if (!launch) return "a row does not fit on the chip";
    arguments_.launch = *launch;
    return {};
  }

  void deal_and_add() {
    deal_rows(arguments_, pipeline_.gpu());
    add_to_pipeline({});
  }

  void add_to_pipeline(const Place& shares) {
    pipeline_.add_kernel(arguments_,
                         [places = places_, shares](RowArguments& copy, const Frame& frame) {
                           const auto point = [&](RowArguments::Rows& rows, const Place& place) {
                             rows.data = frame[place];
                             rows.vectors = rows.vectors && is_aligned(rows.data);
                           };
                           for (int i = 0; i < copy.input_count; ++i)
                             point(copy.inputs[i], places.inputs[i]);
                           point(copy.output, places.output);
                           point(copy.sum, places.sum);
                           copy.weight = frame[places.weight];
                           copy.bias = frame[places.bias];
                           copy.shares = static_cast<float*>(frame[shares]);
                         });
  }

 private:
  RowArguments::Rows rows_of(const Operand& operand) {
    const Dims strides = operand.strides_at_rank(shape_.size());
    const Addressing along(shape_, strides, along_);
    const Addressing across(shape_, strides, across_);
    const Index length = arguments_.length;
    const bool contiguous = along.is_linear() && (along.step == 1 || length * groups_ == 1);
    const bool groups_follow =
        groups_ == 1 || arguments_.rows == groups_ || across.step == groups_ * length;
    if (operand.type() != arguments_.type) refusal_ = "the tensors have different types";
    if (!contiguous || !across.is_linear() || !groups_follow)
      refusal_ = "the rows are not contiguous and evenly spaced";
    const Index stride = groups_ == 1 ? across.step : length;
    return {.stride = stride,
            .vectors =
                (stride - arguments_.output.stride) * size_of(operand.type()) % vector_bytes == 0};
  }

  Pipeline& pipeline_;
  Dims shape_;
  Dims along_;
  Dims across_;
  Index groups_;
  RowArguments arguments_;
  struct {
    std::array<Place, 4> inputs;
    Place output;
    Place sum;
    Place weight;
    Place bias;
  } places_;
  Refusal refusal_;
};

Dims dims_from(int first, int rank) {
  const Dims all = all_dims(rank);
  return {all.begin() + first, all.end()};
}

/// None, unless the steps are at most one activation of those that usually follow a norm.
std::optional<Activation> fused_activation(const Problem& problem) {
  std::optional<Activation> found = Activation::none;
  const Steps steps(problem.options);
  steps.for_each(0, [&](const Step& step, int) {
    const Activation kind = step.activation.kind;
    const bool known =
        step.kind == StepKind::activation && (kind == Activation::relu || kind == Activation::silu);
    found = known && steps.size() == 1 ? std::optional(kind) : std::nullopt;
  });
  return found;
}

}  // namespace

Refusal build_row_norm(Pipeline& pipeline) {
  using ops::norm::Norm;
  const Norm norm(pipeline.problem());
  if (norm.over == Norm::Over::batch || !norm.computes_statistics || norm.new_mean != Norm::none)
    return "the statistics are not those of each row alone";
  const std::optional<Activation> activation = fused_activation(pipeline.problem());
  if (!activation) return "only relu or silu can follow";

  const TensorDesc& input = pipeline.problem().inputs[0];
  const bool by_channels = norm.over == Norm::Over::group;
  const Index repeat = by_channels ? product({input.shape().begin() + 2, input.shape().end()}) : 1;
  if (repeat > 1 && repeat * size_of(input.type()) < vector_bytes) return "a channel is too short";
  RowStage stage(pipeline, RowKind::norm,
                 dims_from(by_channels ? 1 : norm.first_normalized, input.rank()),
                 by_channels ? input.size(1) / norm.group_size : 1);
  RowArguments& arguments = stage.arguments();
  arguments.repeat = static_cast<int>(repeat);
  arguments.centered = norm.centered;
  arguments.eps = norm.eps;
  arguments.activation = *activation;
  stage.add_input(pipeline.input(0));
  arguments.skip = stage.add_input(pipeline.input(norm.skip));
  stage.set_sum(pipeline.output(norm.sum));
  stage.set_parameters(pipeline.input(norm.weight), pipeline.input(norm.bias));
  if (const Refusal refusal = stage.form_team(); !refusal.empty()) return refusal;
  stage.deal_and_add();
  return {};
}

Refusal build_row_norm_backward(Pipeline& pipeline) {
  using ops::norm::Backward;
  const Backward backward(pipeline.problem());
  RowStage stage(pipeline, RowKind::norm_backward,
                 dims_from(backward.norm.first_normalized, pipeline.output().desc.rank()));
  RowArguments& arguments = stage.arguments();
  arguments.centered = backward.norm.centered;
  arguments.eps = backward.norm.eps;
  stage.add_input(pipeline.input(Backward::input));
  arguments.skip = stage.add_input(pipeline.input(Backward::skip));
  arguments.grad_output = stage.add_input(pipeline.input(Backward::grad_output));
  arguments.grad_sum = stage.add_input(pipeline.input(Backward::grad_sum));
  stage.set_parameters(pipeline.input(Backward::weight), {});
  if (const Refusal refusal = stage.form_team(); !refusal.empty()) return refusal;
  if (!backward.parameter_gradients) {
    stage.deal_and_add();
    return {};
  }

  // Each team leaves its share of the parameters' gradients, so there are no more than run at once.
  int clusters = 0;
  check(count_resident(arguments, clusters), "counting the blocks that fit");
  deal_rows_among(arguments, clusters);
  const Index teams = arguments.launch.teams();
  const Operand shares = pipeline.temporary({DataType::float32, {teams, 2, arguments.length}});
  stage.add_to_pipeline(shares.place);
  for (const int output : {Backward::grad_weight, Backward::grad_bias}) {
    const Operand gradient = pipeline.output(output);
    Dims shape{teams};
    for (const Index size : gradient.shape()) shape.push_back(size);
    Dims strides = TensorDesc(DataType::float32, shape).strides();
    strides[0] = shares.desc.stride(0);
    Fold{.kind = FoldKind::sum,
         .input =
             shares.seen_as(shape, strides, output == Backward::grad_bias ? arguments.length : 0),
         .folded = dims_between(shape.size(), 0, 1),
         .values = gradient}
        .add_to(pipeline);
  }
  return {};
}

Refusal build_row_softmax(Pipeline& pipeline) {
  const Problem& problem = pipeline.problem();
  const int rank = problem.inputs[0].rank();
  const int dim = ops::checked_dim("dim", ops::options_of<SoftmaxOptions>(problem).dim, rank);
  RowStage stage(pipeline,
                 problem.op == Operator::softmax ? RowKind::softmax : RowKind::log_softmax,
                 rank == 0 ? Dims() : Dims{dim});
  stage.add_input(pipeline.input(0));
  if (const Refusal refusal = stage.form_team(); !refusal.empty()) return refusal;
  stage.deal_and_add();
  return {};
}

}  // namespace ranvier::backends::cuda
