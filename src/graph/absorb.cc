// Moves a node's work into its neighbour: into its weights, its bias, its padding or its epilogue.

#include <algorithm>
#include <cmath>

#include "core/steps.h"
#include "dispatch/catalog.h"
#include "graph/match.h"
#include "graph/passes.h"
#include "graph/quantized.h"
#include "ops/checks.h"

namespace ranvier::graph {
namespace {

constexpr std::size_t weight_input = 1;
constexpr std::size_t bias_input = 2;

bool is_conv(const Node& node) {
  return node.kind == Kind::call && float_operator(node.op) <= Operator::conv3d;
}

/// Whether `id` is computed for one reader alone, by an operator that has room for more steps.
/// Each reader can dequantize for itself, which costs less than to read floats.
bool takes_steps(const Model& model, Id id, int count) {
  const Node& node = model[id];
  if (node.kind != Kind::call || !ops::is_floating(node.type)) return false;
  if (node.uses != 1 && !bare_dequantizing(model, id)) return false;
  if (node.is(Operator::elementwise) && model[node.inputs[0]].type == DataType::int64) return false;
  const Steps steps(node.options);
  return steps.epilogue != nullptr && steps.size() + count <= max_epilogue_steps;
}

/// Whether `node` can write its result in `type`, with no other rounding.
bool can_give(const Node& node, DataType type) {
  return node.type == type || (!node.rounds && dispatch::family_of(node.op).converts_output);
}

/// Whether `id` can also do the work of `reader`, as steps.
bool can_take_in(const Model& model, Id id, const Node& reader) {
  const Node& node = model[id];
  const Steps steps(reader.options);
  // What is fixed is computed once, so it must not take in work that is not.
  if (!takes_steps(model, id, steps.size() + 1) || node.shape != reader.shape ||
      node.fixed != reader.fixed || !can_give(node, reader.type) ||
      (reader.fixed && node.type != reader.type))
    return false;
  return !steps.quantized() || (dispatch::family_of(node.op).quantized_steps && !node.rounds);
}

/// What a fusion works out for itself is float32, so that it adds no rounding.
Id in_float32(Model& model, Operator op, Id a, Id b) {
  return model.call(op, MapOptions{},
                    {model.cast(a, DataType::float32), model.cast(b, DataType::float32)});
}

/// The float32 values of weights, if they can be scaled with no more rounding than they get now.
/// Scaled weights might leave float16's range.
Id scalable(const Model& model, Id weight) {
  if (model[weight].type == DataType::bfloat16) weight = cast_source(model, weight);
  return weight != absent && model[weight].type == DataType::float32 ? weight : absent;
}

/// `operand` as a vector, if it varies along `dim` of `node` and no other.
Id as_vector(Model& model, Id operand, const Node& node, int dim) {
  const Node& other = model[operand];
  const int own_dim = dim - (node.rank() - other.rank());
  const bool fits = dim >= 0 && own_dim >= 0 && other.shape[own_dim] == node.shape[dim] &&
                    product(other.shape) == node.shape[dim];
  return fits ? model.reshape(operand, {node.shape[dim]}) : absent;
}

/// A scale or a shift for each output channel goes into a product's weights and bias.
bool absorb_in_product(Model& model, Node& node, StepKind kind, Id operand) {
  const Node& weight = model[node.inputs[weight_input]];
  const bool linear = node.op == Operator::linear && weight.rank() == 2 &&
                      !std::get<MatmulOptions>(node.options).transpose_b;
  const bool bare_matmul =
      node.op == Operator::matmul && weight.rank() == 2 && kind == StepKind::add;
  if (!is_conv(node) && !linear && !bare_matmul) return false;
  const Id vector = as_vector(model, operand, node,
                              is_conv(node) ? node.rank() - weight.rank() + 1 : node.rank() - 1);
  Id& bias = node.inputs[bias_input];
  if (vector == absent || (bias != absent && model[bias].shape != model[vector].shape))
    return false;
  if (kind == StepKind::add) {
    bias = bias == absent ? vector : in_float32(model, Operator::add, bias, vector);
    return true;
  }
  // Scaling weights that may change would cost a pass over them on every run.
  const Id unrounded = scalable(model, node.inputs[weight_input]);
  if (!weight.fixed || !model[vector].fixed || unrounded == absent) return false;
  Dims per_filter = Dims::filled(weight.rank(), 1);
  per_filter[0] = weight.shape[0];
  node.inputs[weight_input] = model.cast(
      in_float32(model, Operator::mul, unrounded, model.reshape(vector, per_filter)), weight.type);
  if (bias != absent) bias = in_float32(model, Operator::mul, bias, vector);
  return true;
}

/// `a * b` in float32, where either has one element and the other may be a vector.
Id times(Model& model, Id a, Id b) {
  if (product(model[a].shape) != 1) return in_float32(model, Operator::mul, a, b);
  return scalar_of(model, a) == 1 ? b : in_float32(model, Operator::mul, model.reshape(a, {}), b);
}

/// The same for a quantized product, whose scales take a factor.
bool absorb_in_quantized(Model& model, Node& node, StepKind kind, Id operand) {
  const int weight_rank = model[node.inputs[weight_input]].rank();
  if (weight_rank < 2) return false;
  const bool convolves = float_operator(node.op) <= Operator::conv_transpose3d;
  const auto per_channel = [&](Id id) {
    return kind == StepKind::mul && product(model[id].shape) == 1
               ? model.reshape(id, {})
               : as_vector(model, id, node, node.rank() - (convolves ? weight_rank - 1 : 1));
  };
  Id vector = per_channel(operand);
  Id& bias = node.inputs[bias_input];
  if (vector == absent) return false;
  const bool float_bias = bias != absent && ops::is_floating(model[bias].type);
  if (kind == StepKind::add) {
    if (bias != absent && (!float_bias || model[bias].shape != model[vector].shape)) return false;
    bias = bias == absent ? vector : in_float32(model, Operator::add, bias, vector);
    return true;
  }
  if (float_bias) {
    if (!model[bias].fixed || !model[vector].fixed) return false;
    bias = in_float32(model, Operator::mul, bias, vector);
  }
  // Dynamic quantization multiplies the two scales in each run, which the product does for free.
  Id& input_scale = node.inputs[ops::input_scale_input];
  if (is_plain(model, operand, Operator::mul) && scalar_of(model, input_scale) == 1) {
    either_way(model[operand], [&](Id single, Id rest) {
      const auto is_float = [&](Id id) { return ops::is_floating(model[id].type); };
      if (model[single].fixed || product(model[single].shape) != 1 || !is_float(single) ||
          !is_float(rest))
        return false;
      input_scale = single;
      vector = per_channel(rest);
      return true;
    });
  }
  node.inputs[ops::weight_scale_input] = times(model, node.inputs[ops::weight_scale_input], vector);
  return true;
}

/// The same for a group norm, or a norm over the last dimension.
bool absorb_in_norm(Model& model, Node& node, StepKind kind, Id operand) {
  const auto* options = std::get_if<LayerNormOptions>(&node.options);
  const bool by_rows = options != nullptr && options->normalized_shape.values.size() <= 1;
  if (!by_rows && node.op != Operator::group_norm) return false;
  if (kind == StepKind::add && node.op == Operator::rms_norm) return false;
  const Id vector = as_vector(model, operand, node, by_rows ? node.rank() - 1 : 1);
  Id& weight = node.inputs[weight_input];
  Id& bias = node.inputs[bias_input];
  // To join two values in each run would take a node of its own.
  const auto joins = [&](Id own) {
    return own == absent || (model[own].fixed && model[vector].fixed);
  };
  if (vector == absent || !joins(bias) || (kind == StepKind::mul && !joins(weight))) return false;
  if (kind == StepKind::add) {
    bias = bias == absent ? vector : in_float32(model, Operator::add, bias, vector);
    return true;
  }
  weight = weight == absent ? vector : in_float32(model, Operator::mul, weight, vector);
  if (bias != absent) bias = in_float32(model, Operator::mul, bias, vector);
  return true;
}

void append(Model& model, Node& node, const Step& step, Id operand = absent) {
  const bool is_first = Steps(node.options).size() == 0;
  const bool quantized = ops::is_quantized_product(node.op);
  if (is_first && operand != absent && !step.quantization.present() &&
      (absorb_in_norm(model, node, step.kind, operand) ||
       (node.op <= Operator::linear && absorb_in_product(model, node, step.kind, operand)) ||
       (quantized && absorb_in_quantized(model, node, step.kind, operand)))) {
    return;
  }
  if (is_first && quantized && step.kind == StepKind::activation &&
      step.activation.kind == Activation::linear && step.activation.beta == 0 &&
      absorb_in_quantized(model, node, StepKind::mul, model.number(step.activation.alpha))) {
    return;
  }
  std::visit(
      [&](auto& options) {
        if constexpr (requires { options.epilogue; }) {
          if (options.activation.kind != Activation::none)
            options.epilogue.push_back(Step::apply(options.activation));
          options.activation = {};
          options.epilogue.push_back(step);
        }
      },
      node.options);
  if (operand != absent) node.inputs.push_back(operand);
}

/// Appends the steps of `reader` to `node`.
void append_steps_of(Model& model, Node& node, const Node& reader) {
  const Steps steps(reader.options);
  steps.for_each(steps.first_operand(reader.inputs), [&](const Step& step, int input) {
    append(model, node, step,
           step.takes_operand() ? reader.inputs[static_cast<std::size_t>(input)] : absent);
  });
}

/// Has a step after `id` read the integers that its operand is dequantized from.
void read_as_bytes(Model& model, Id id, Step& step, Id& operand) {
  if (!dispatch::family_of(model[id].op).quantized_steps) return;
  // One that is fixed or that broadcasts is better dequantized once, but for 8-bit arithmetic.
  const Node& node = model[operand];
  const bool arithmetic = bare_dequantizing(model, id).has_value();
  if (!arithmetic && node.shape != model[id].shape) return;
  const auto from = arithmetic && is_dequantize(model, node) ? quantization_of(model, node)
                                                             : bare_dequantizing(model, operand);
  if (!from) return;
  step.quantization = *from;
  operand = node.inputs[0];
}

/// A division becomes a multiplication only where that is exact, or on values of 8 bits.
bool is_exact(const Model& model, const Node& node, const Affine& affine) {
  if (!node.is(Operator::div)) return true;
  int exponent = 0;
  const double fraction = std::abs(std::frexp(affine.scale, &exponent));
  return std::abs(exponent) < 100 &&
         (fraction == 0.5 || (std::isnormal(fraction) && bare_dequantizing(model, affine.input)));
}

}  // namespace

void join_slices(Model& model, Id id) {
  if (!model[id].is(Operator::cat)) return;
  Node cat = model[id];
  const Index dim = (std::get<DimOptions>(cat.options).dim + cat.rank()) % cat.rank();
  const auto is_run = [&](const Node& node) {
    return node.kind == Kind::slice && node.rank() == cat.rank() && node.numbers[0] == dim &&
           node.numbers[2] == 1;
  };
  cat.inputs.clear();
  for (const Id input : model[id].inputs) {
    cat.inputs.push_back(input);
    if (cat.inputs.size() < 2) continue;
    const Node& first = model[cat.inputs.end()[-2]];
    const Node& second = model[input];
    const auto along = static_cast<int>(dim);
    if (!is_run(first) || !is_run(second) || first.inputs != second.inputs ||
        first.numbers[1] + first.shape[along] != second.numbers[1])
      continue;
    cat.inputs.pop_back();
    cat.inputs.back() = model.slice(first.inputs[0], along, first.numbers[1],
                                    first.shape[along] + second.shape[along], 1);
  }
  if (cat.inputs != model[id].inputs) model.replace(id, std::move(cat));
}

void absorb_padding(Model& model, Id id) {
  if (!is_conv(model[id]) || !model[model[id].inputs[0]].is(Operator::pad)) return;
  Node conv = model[id];
  const Node& pad = model[conv.inputs[0]];
  const auto& amounts = std::get<PadOptions>(pad.options);
  Padding& padding = std::get<ConvOptions>(conv.options).padding;
  const int axes = model[conv.inputs[weight_input]].rank() - 2;
  const Id zero_point =
      ops::is_quantized_product(conv.op) ? conv.inputs[ops::input_zero_point_input] : absent;
  if (amounts.mode != PadMode::constant ||
      amounts.value != (zero_point == absent ? 0 : scalar_of(model, zero_point)) ||
      padding.mode != PaddingMode::given || std::ssize(amounts.pad) > 2 * Index{axes} ||
      product(model[pad.inputs[0]].shape) == 0 ||
      std::ranges::any_of(amounts.pad, [](Index amount) { return amount < 0; })) {
    return;
  }
  Dims before;
  Dims after;
  for (int axis = 0; axis < axes; ++axis) {
    const auto at = 2 * static_cast<std::size_t>(axes - 1 - axis);
    before.push_back(padding.before[axis] + (at < amounts.pad.size() ? amounts.pad[at] : 0));
    after.push_back(padding.after[axis] + (at < amounts.pad.size() ? amounts.pad[at + 1] : 0));
  }
  padding = Padding::asymmetric(PerAxis(before), PerAxis(after));
  conv.inputs[0] = pad.inputs[0];
  model.replace(id, std::move(conv));
}

void absorb_batch_norm(Model& model, Id id) {
  if (!is_plain(model, id, Operator::batch_norm)) return;
  const Node& norm = model[id];
  const auto& options = std::get<BatchNormOptions>(norm.options);
  const Id input = norm.inputs[0];
  const Id weight = norm.inputs[3];
  const Id bias = norm.inputs[4];
  if (options.training || options.return_sum || norm.inputs[5] != absent ||
      !takes_steps(model, input, 2) || float_operator(model[input].op) > Operator::linear) {
    return;
  }
  const auto chain = [&](Id first, Epilogue steps, std::vector<Id> operands) {
    if (operands.back() == absent) {
      steps.pop_back();
      operands.pop_back();
    }
    operands.insert(operands.begin(), model.cast(first, DataType::float32));
    return model.call(Operator::elementwise, ElementwiseOptions{std::move(steps)},
                      std::move(operands));
  };
  const Id scale = chain(norm.inputs[2],
                         {Step::apply({Activation::linear, 1, static_cast<float>(options.eps)}),
                          Step::apply(Activation::rsqrt), Step::mul()},
                         {weight});
  const Id shift = chain(norm.inputs[1], {Step::apply(Activation::neg), Step::mul(), Step::add()},
                         {scale, bias});
  Dims per_channel = Dims::filled(norm.rank() - 1, 1);
  per_channel[0] = norm.shape[1];
  Node fused = model[input];
  append(model, fused, Step::mul(), model.reshape(scale, per_channel));
  append(model, fused, Step::add(), model.reshape(shift, per_channel));
  model.replace(id, std::move(fused));
}

void absorb_step(Model& model, Id id) {
  const Node& node = model[id];
  const auto absorb = [&](Id input, std::optional<Step> step, Id operand) {
    if (!can_take_in(model, input, node)) return false;
    if (step && operand != absent) read_as_bytes(model, input, *step, operand);
    Node fused = model[input];
    fused.type = node.type;
    if (step) append(model, fused, *step, operand);
    append_steps_of(model, fused, node);
    model.replace(id, std::move(fused));
    return true;
  };
  if (!ops::is_floating(node.type) && !Steps(node.options).quantized()) return;
  if (node.op == Operator::elementwise) {
    absorb(node.inputs[0], {}, absent);
  } else if (const auto affine = affine_of(model, id); affine && is_exact(model, node, *affine)) {
    const ActivationFn linear(Activation::linear, static_cast<float>(affine->scale),
                              static_cast<float>(affine->shift));
    absorb(affine->input, Step::apply(linear), absent);
  } else if (is_plain(model, id, Operator::add) || is_plain(model, id, Operator::mul)) {
    const Step step = node.op == Operator::add ? Step::add() : Step::mul();
    // A dequantize is better the operand of a real operator's step than the start of a new chain.
    const bool swaps =
        bare_dequantizing(model, node.inputs[0]) && !bare_dequantizing(model, node.inputs[1]);
    const Id first = node.inputs[swaps ? 1 : 0];
    const Id second = node.inputs[swaps ? 0 : 1];
    for (const auto& [input, operand] : {std::pair(first, second), std::pair(second, first)}) {
      if (ops::is_floating(model[operand].type) && absorb(input, step, operand)) return;
    }
  }
}

void absorb_step_past_reshape(Model& model, Id id) {
  Node step = model[id];
  const bool binary = is_plain(model, id, Operator::add) || is_plain(model, id, Operator::mul);
  const auto is_whole = [&](Id input) { return model[input].shape == step.shape; };
  if (!binary && !step.is(Operator::elementwise)) return;
  // A product's result is row-major, so its reshape was free, and so is its reader's.
  const auto found = std::ranges::find_if(step.inputs, [&](Id input) {
    const Node& view = model[input];
    return view.kind == Kind::reshape && view.uses == 1 && is_whole(input) &&
           takes_steps(model, view.inputs[0], 1) &&
           std::holds_alternative<MatmulOptions>(model[view.inputs[0]].options);
  });
  if (found == step.inputs.end()) return;
  const Dims shape = model[model[*found].inputs[0]].shape;
  // A single number, or one for each column, broadcasts to both shapes.
  const auto fits = [&](Id input) {
    const Dims& own = model[input].shape;
    return is_whole(input) || product(own) == 1 ||
           (!shape.empty() && own.back() == shape.back() && product(own) == shape.back());
  };
  if (!std::ranges::all_of(step.inputs, fits)) return;
  for (Id& input : step.inputs) {
    const Index count = product(model[input].shape);
    input = model.reshape(input, is_whole(input) ? shape : count == 1 ? Dims() : Dims{count});
  }
  const Id moved = model.call(step.op, step.options, step.inputs);
  // The type of an operand with no dimensions yields to the other's.
  if (model[moved].type != step.type) return;
  model.replace(id, model.reshape(moved, step.shape));
  absorb_step(model, moved);
}

void absorb_skip(Model& model, Id id) {
  constexpr std::size_t skip_input = 3;
  const auto* options = std::get_if<LayerNormOptions>(&model[id].options);
  if (options == nullptr || options->return_sum || model[id].inputs[skip_input] != absent) return;
  const Id sum = model[id].inputs[0];
  const auto is_whole = [&](Id part) {
    return model[part].shape == model[sum].shape && model[part].type == model[sum].type;
  };
  if (!is_plain(model, sum, Operator::add) || model[sum].uses != 1 ||
      !std::ranges::all_of(model[sum].inputs, is_whole))
    return;
  Node norm = model[id];
  norm.inputs[0] = model[sum].inputs[0];
  norm.inputs[skip_input] = model[sum].inputs[1];
  model.replace(id, std::move(norm));
}

void absorb_cast(Model& model, Id id) {
  const Id source = cast_source(model, id);
  if (source == absent || model[id].fixed || !can_give(model[source], model[id].type)) return;
  Node fused = model[source];
  const bool has_no_steps = fused.is(Operator::softmax) || fused.is(Operator::log_softmax) ||
                            fused.is(Operator::scaled_dot_product_attention);
  if (has_no_steps ? fused.uses != 1 : !takes_steps(model, source, 0)) return;
  fused.type = model[id].type;
  fused.rounds = ops::is_narrow(fused.type);
  model.replace(id, std::move(fused));
}

void absorb_widenings(Model& model, Id id) {
  const auto is_widening = [&](Id input) {
    // A fixed value is widened only once.
    return input != absent && cast_source(model, input) != absent && !model[input].fixed &&
           model[input].type == DataType::float32;
  };
  if (!ops::is_floating(model[id].type) || std::ranges::none_of(model[id].inputs, is_widening))
    return;
  Node node = model[id];
  const auto* norm = std::get_if<LayerNormOptions>(&node.options);
  constexpr Operator mixing[] = {Operator::elementwise, Operator::add,     Operator::sub,
                                 Operator::mul,         Operator::softmax, Operator::log_softmax};
  const bool all =
      std::ranges::count(mixing, node.op) > 0 || (norm != nullptr && !norm->return_sum);
  const auto operands = static_cast<std::size_t>(Steps(node.options).operand_count());
  for (Id& input : std::span(node.inputs).last(all ? node.inputs.size() : operands)) {
    if (is_widening(input)) input = model[input].inputs[0];
  }
  model.replace(id, std::move(node));
}

}  // namespace ranvier::graph
