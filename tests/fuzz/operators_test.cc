// Draws an operator's problem, varies how it is laid out and run, and compares with the reference.

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/overlap.h"
#include "core/steps.h"
#include "dispatch/program.h"
#include "fuzz/bounds.h"
#include "fuzz/seeds.h"
#include "loops/copy.h"
#include "ops/checks.h"
#include "support/activations.h"
#include "support/pools.h"
#include "support/quantized.h"

namespace ranvier::test::fuzz::operators_test {
namespace {

/// The values, beside ordinary ones, for which an operator's bound holds.
enum Specials : std::uint8_t {
  none = 0,
  nans = 1,
  infinities = 2,
  outliers = 4,  ///< Zeros, subnormals and values that dwarf the others.
  extremes = 8,  ///< Values whose sums and products overflow.
  repeats = 16,  ///< Strides of 0.
  not_finite = nans | infinities | repeats,
  moderate = not_finite | outliers,
  every = moderate | extremes,
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that the table reads best.
struct Row {
  Operator first;
  Operator last;
  Generator* generate;
  Bound* bound;
  int first_input;
  int other_inputs;
  int turns;  ///< For each of these operators.
};

using enum Operator;

// clang-format off
constexpr Row table[] = {
  {conv1d, conv1d, draw_conv, product_bound, moderate, moderate, 10},
  {conv2d, conv2d, draw_conv, product_bound, moderate, moderate, 40},
  {conv3d, conv_transpose3d, draw_conv, product_bound, moderate, moderate, 7},
  {matmul, linear, draw_matmul, product_bound, moderate, moderate, 14},
  {weight_only_linear, weight_only_linear, draw_weight_only, weight_only_bound, moderate, nans | repeats, 8},
  {quantized_conv1d, quantized_conv3d, draw_conv, quantized_bound, repeats, repeats, 8},
  {quantized_conv_transpose1d, quantized_conv_transpose3d, draw_conv, quantized_bound, repeats, repeats, 3},
  {quantized_matmul, quantized_linear, draw_matmul, quantized_bound, repeats, repeats, 6},
  {quantize, quantize_dynamic, draw_quantize, exact, every, repeats, 2},
  {max_pool1d, max_pool3d, draw_pool, exact, every, none, 3},
  {avg_pool1d, avg_pool3d, draw_pool, linear_bound, moderate, none, 3},
  {adaptive_max_pool1d, adaptive_max_pool3d, draw_pool, exact, every, none, 1},
  {adaptive_avg_pool1d, adaptive_avg_pool3d, draw_pool, linear_bound, moderate, none, 1},
  {elementwise, elementwise, draw_elementwise, exact, every, none, 10},
  {reorder, cast, draw_copy, exact, every, none, 4},
  {interpolate, interpolate, draw_interpolate, linear_bound, moderate, none, 9},
  {softmax, log_softmax, draw_softmax, softmax_bound, every, none, 3},
  {cumsum, cumsum, draw_reduction, reduction_bound, moderate, none, 2},
  {isnan, logical_not, draw_map, exact, every, none, 1},
  {pad, roll, draw_rearrangement, exact, every, none, 2},
  {add, where, draw_map, map_bound, every, every, 1},
  {scaled_sum, scaled_sum, draw_map, map_bound, moderate, moderate, 2},
  {cat, cat, draw_cat, exact, every, every, 4},
  {sum, mean, draw_reduction, reduction_bound, moderate, none, 3},
  {prod, prod, draw_reduction, reduction_bound, nans, none, 1},
  {amin, argmax, draw_reduction, exact, every, none, 2},
  {vector_norm, all, draw_reduction, reduction_bound, moderate, none, 1},
  {layer_norm, instance_norm, draw_norm, norm_bound, moderate, nans | repeats, 4},
  {layer_norm_backward, rms_norm_backward, draw_norm_backward, norm_backward_bound, nans | outliers | repeats, nans | outliers | repeats, 3},
  {local_response_norm, local_response_norm, draw_norm, norm_bound, moderate, nans | repeats, 2},
  {embedding, embedding, draw_embedding, exact, repeats, every, 1},
  {gather, scatter, draw_lookup, exact, every, every, 2},
  {scatter_add, index_copy, draw_lookup, exact, not_finite, not_finite, 2},
  {scaled_dot_product_attention, scaled_dot_product_attention, draw_attention, attention_bound, nans | repeats, nans | repeats, 10},
  {rnn, lstm, draw_recurrent, recurrent_bound, nans | repeats, nans, 2},
  {conv_backward_data, conv_backward_weights, draw_conv_backward, product_bound, moderate, moderate, 9},
  {max_pool_backward, adaptive_avg_pool_backward, draw_pool_backward, linear_bound, moderate, repeats, 2},
  {interpolate_backward, interpolate_backward, draw_interpolate, linear_bound, nans | outliers | repeats, none, 4},
  {activation_backward, activation_backward, draw_activation_backward, activation_backward_bound, nans | repeats, not_finite, 3},
  {local_response_norm_backward, local_response_norm_backward, draw_channel_backward, gradient_bound, nans | repeats, nans | repeats, 1},
  {softmax_backward, log_softmax_backward, draw_softmax, gradient_bound, nans | repeats, nans | repeats, 2},
  {prelu_backward, instance_norm_backward, draw_channel_backward, gradient_bound, nans | repeats, nans | repeats, 2},
  {embedding_backward, embedding_backward, draw_embedding, linear_bound, moderate, repeats, 2},
  {scaled_dot_product_attention_backward, scaled_dot_product_attention_backward, draw_attention, gradient_bound, repeats, none, 5},
  {rnn_backward, lstm_backward, draw_recurrent, gradient_bound, repeats, none, 2},
};
// clang-format on

/// The contracts leave it open whether such a factor gives NaN if it is not finite.
bool may_meet_padding(const Case& given, std::size_t input) {
  const auto pads = [](const Padding& padding) {
    const auto is_zero = [](Index amount) { return amount == 0; };
    return padding.mode != PaddingMode::given ||
           !std::ranges::all_of(padding.before.values, is_zero) ||
           !std::ranges::all_of(padding.after.values, is_zero);
  };
  if (const auto* const conv = std::get_if<ConvOptions>(&given.options))
    return input == 1 && pads(conv->padding);
  if (given.op == conv_backward_weights) {
    const auto& options = std::get<ConvBackwardOptions>(given.options);
    return input == (options.transposed ? 1U : 0U) && pads(options.padding);
  }
  return input == 1 && (given.op <= conv_transpose3d || given.op == conv_backward_data);
}

void scatter_specials(Draw& draw, const Array& array, int allowed) {
  std::vector<double> kinds;
  if ((allowed & nans) != 0) kinds.push_back(NAN);
  if ((allowed & infinities) != 0) kinds.insert(kinds.end(), {HUGE_VAL, -HUGE_VAL});
  if ((allowed & outliers) != 0) kinds.insert(kinds.end(), {0.0, -0.0, 1e-40, 1e3, -1e3});
  if ((allowed & extremes) != 0) kinds.insert(kinds.end(), {3e38, -3e38, 1e20, 1e-25});
  if (kinds.empty() || !ops::is_floating(array.desc().type())) return;
  std::vector<double> values = array.values();
  const Index count = std::ssize(values);
  for (Index left = std::min(count, draw.pick<Index>({1, 1, 3, count / 4})); left > 0; --left)
    values[draw.between(0, count - 1)] = kinds[draw.between(0, std::ssize(kinds) - 1)];
  array.assign(values);
}

/// Also spaces or reverses what a generator leaves dense.
Array with_repeats(Draw& draw, const Array& array) {
  const TensorDesc& desc = array.desc();
  const Index factor = desc.blocked() ? 1 : draw.pick({1, 1, 2, -1});
  Dims strides = desc.strides();
  for (Index& stride : strides) stride *= draw.chance(0.35) ? 0 : factor;
  return array.converted({desc.type(), desc.shape(), strides, desc.blocks()});
}

void vary_inputs(Draw& draw, const Row& row, Case& given) {
  // Apart, since a subnormal number that counts as zero would turn an infinity into NaN.
  const int mood = draw.pick<int>({none, none, none, nans | infinities, outliers, extremes});
  const bool on_integers = !ops::is_floating(given.inputs[0].desc().type());
  const auto own = static_cast<std::size_t>(Steps(given.options).first_operand(given.inputs));
  for (std::size_t place = 0; place < given.inputs.size(); ++place) {
    Array& input = given.inputs[place];
    if (!input.desc().present()) continue;
    int allowed = place == 0 ? row.first_input : row.other_inputs;
    if (place >= own) allowed = on_integers ? not_finite : moderate;
    if (may_meet_padding(given, place)) allowed &= outliers | repeats;
    if ((allowed & repeats) != 0 && draw.chance(0.08)) input = with_repeats(draw, input);
    if (draw.chance(0.5)) scatter_specials(draw, input, allowed & mood);
  }
}

/// Widens the few activations that generators draw to all of them, and may end in bytes.
void vary_steps(Draw& draw, Case& given) {
  static const std::vector<ActivationFn> functions = every_activation();
  if (!ops::is_floating(given.inputs[0].desc().type()) || Steps(given.options).size() == 0) return;
  given.change_steps([&](Epilogue& epilogue, ActivationFn& last) {
    const auto vary = [&](ActivationFn& function) {
      if (draw.chance(0.3)) function = functions[draw.between(0, std::ssize(functions) - 1)];
    };
    vary(last);
    for (Step& step : epilogue) {
      if (step.kind == StepKind::activation) vary(step.activation);
    }
    const bool accumulates = std::ranges::count(epilogue, StepKind::accumulate, &Step::kind) > 0;
    if (accumulates || !dispatch::family_of(given.op).quantized_steps || draw.chance(0.85)) return;
    const Quantization to{byte_type(draw), 0.037F, draw.between(0, 127)};
    epilogue.insert(epilogue.end(), {Step::apply(std::exchange(last, {})), Step::quantize(to)});
    given.output = Array(ops::with_type(given.output.desc(), to.dtype));
  });
}

/// A problem with its data, and how it is to be run.
struct Trial {
  Case given;
  Problem problem;
  std::optional<std::size_t> overwritten{};  ///< The input that is also the first output.
};

Trial lay_out(Draw& draw, Case given) {
  const ops::Family& family = dispatch::family_of(given.op);
  Problem problem = given.problem(given.has_weights() && draw.chance(0.5));
  problem.outputs = infer_outputs(given.op, given.options, problem.inputs);
  for (TensorDesc& output : problem.outputs) {
    if (draw.chance(0.3)) output = draw.layout(output.type(), output.shape());
  }
  TensorDesc& first = problem.outputs[0];
  if (given.output.desc().present()) {
    first = given.output.desc();
  } else {
    if (family.converts_output && ops::is_floating(first.type()) && draw.chance(0.15))
      first = ops::with_type(first, draw.float_type(0.5));
    given.output = Array(first);
  }

  const auto input = static_cast<std::size_t>(draw.between(0, std::ssize(given.inputs) - 1));
  const TensorDesc& desc = problem.inputs[input];
  const bool may =
      std::cmp_greater_equal(input, Steps(given.options).first_operand(given.inputs)) ||
      (family.in_place != nullptr && family.in_place(input, 0));
  if (!may || desc.type() != first.type() || desc.shape() != first.shape() ||
      may_overlap_itself(desc) || draw.chance(0.5))
    return {given, problem};
  note(concatenate("The output is input ", input));
  given.output = given.inputs[input];
  first = desc;
  return {given, problem, input};
}

/// New outputs, and the inputs that go with them.
struct Tensors {
  Tensors(Draw& draw, const Trial& trial) : inputs(trial.given.views()) {
    for (const TensorDesc& desc : trial.problem.outputs)
      results.emplace_back(desc, draw.pick({Array::Guard::after, Array::Guard::before}));
    std::ranges::copy(trial.given.output.bytes(), results[0].bytes().begin());
    if (trial.overwritten) inputs[*trial.overwritten] = results[0];
    outputs = {results.begin(), results.end()};
  }

  std::vector<ConstView> inputs;
  std::vector<Array> results;
  std::vector<View> outputs;
};

/// A plan wakes only the threads that its work repays, which for a small problem is one. This cuts
/// it for all of `pool`, as a large one would be cut.
void run_on_whole_pool(const Trial& trial, std::string_view candidate, const Tensors& tensors,
                       ThreadPool& pool) {
  const dispatch::Program program(trial.problem, candidate, {});
  const ops::Computation* const computation = program.computation();
  if (computation == nullptr) return;
  const auto memory = [](Index bytes) { return scratch_memory(round_up(bytes, memory_alignment)); };
  const Index worker_bytes = round_up(computation->needs().worker_bytes, memory_alignment);
  const Array workers = memory(pool.size() * worker_bytes);
  const Array shared = memory(computation->needs().shared_bytes);
  const Array packed = memory(computation->needs().packed_bytes);
  const runtime::Call call{runtime::Pointers(List<ConstView>(tensors.inputs)),
                           runtime::Pointers(List<View>(tensors.outputs)),
                           packed.bytes().data(),
                           {&pool, pool.size(), workers.bytes().data(), worker_bytes},
                           shared.bytes().data()};
  computation->check_values(call);
  if (!packed.bytes().empty())
    computation->pack(call.input(ops::weights_input), packed.bytes().data(), call.team);
  computation->run(call);
  for (const View& output : tensors.outputs) {
    if (output.desc.blocked()) loops::zero_block_padding(isa(), {output.data, output.desc});
  }
}

std::string_view draw_candidate(Draw& draw, const Problem& problem) {
  std::vector<std::string_view> names;
  for (const Candidate& each : candidates(problem)) {
    if (each.refusal.empty()) names.push_back(each.name);
  }
  // The reference is last. It is tested too, since it runs whenever the others refuse.
  if (names.size() > 1 && draw.chance(0.95)) names.pop_back();
  // Those that take nearly every problem would crowd out the others.
  std::string_view name;
  for (int attempt = 0; attempt < 3; ++attempt) {
    name = names[draw.between(0, std::ssize(names) - 1)];
    if (!name.ends_with("direct") && !name.ends_with("tiled")) break;
  }
  return name;
}

/// Runs one candidate on one thread and on several, which must give the same bits.
std::string_view run_candidate(Draw& draw, const Trial& trial, const Tensors& tensors) {
  const std::string_view candidate = draw_candidate(draw, trial.problem);
  const auto threads = static_cast<int>(draw.pick({2, 2, 3, 4, 5, 7, 16}));
  note(concatenate("By ", candidate, trial.problem.constant_weights ? " on constant weights" : "",
                   ", on 1 and ", threads, " threads"));
  const Plan plan(trial.problem, candidate);
  const Buffer packed = packed_weights(plan, tensors.inputs);
  const Array scratch = scratch_memory(plan.scratch_bytes(1));
  plan.run(tensors.inputs, tensors.outputs, {.scratch = scratch.bytes(), .packed = packed});
  if (candidate.starts_with("acl")) return candidate;  // That back end waives the same bits.

  const Tensors again(draw, trial);
  HostPool pool(threads, draw.chance(0.05) ? on_new_threads : draw.pick({in_order, in_reverse}));
  run_on_whole_pool(trial, candidate, again, pool);
  for (std::size_t which = 0; which < again.results.size(); ++which)
    EXPECT_TRUE(differ_only_in_nans(again.results[which], tensors.results[which])) << which;
  return candidate;
}

/// Runs as most callers do: with the back end's own choice, on Ranvier's threads.
std::string_view run_by_choice(Draw& draw, const Trial& trial, const Tensors& tensors) {
  const std::vector<Backend> backends = available_backends();
  set_backend(backends[draw.between(0, std::ssize(backends) - 1)]);
  set_num_threads(static_cast<int>(draw.between(1, 3)));
  const Case& given = trial.given;
  const bool as_layer = trial.problem.constant_weights;
  note(concatenate(as_layer ? "As a layer" : "In one call", ", with the back end ", backend(),
                   ", on ", num_threads(), " threads"));
  if (as_layer) return run_as_layer(given, tensors.inputs, tensors.outputs[0]);
  run(given.op, given.options, tensors.inputs, tensors.outputs);
  return Plan::cached(given.op, given.options, tensors.inputs, tensors.outputs).candidate();
}

bool check(Draw& draw, const Row& row, Operator op) {
  Trial trial;
  try {
    Case given = row.generate(draw, op);
    vary_steps(draw, given);
    vary_inputs(draw, row, given);
    trial = lay_out(draw, given);
  } catch (const Error&) {
    if (draw.drew_zero()) return false;
    throw;
  }
  note(to_string(trial.problem));
  const Tensors tensors(draw, trial);
  const std::string_view candidate =
      draw.chance(0.15) ? run_by_choice(draw, trial, tensors) : run_candidate(draw, trial, tensors);
  const std::vector<Expected> expected = expected_outputs(trial.given, candidate, row.bound);
  // A call that has nothing to write leaves even its other outputs alone.
  if (tensors.results[0].desc().element_count() == 0 && !dispatch::family_of(op).sums_over_batch)
    return true;
  for (std::size_t which = 0; which < expected.size(); ++which) {
    EXPECT_TRUE(expected[which].met_by(tensors.results[which].values())) << "output " << which;
    EXPECT_TRUE(tensors.results[which].gaps_are_intact()) << "output " << which;
  }
  return true;
}

TEST(Fuzz, EveryOperatorHasAGenerator) {
  for (std::size_t each = 0; each < std::size(Names<Operator>::values); ++each) {
    const auto op = static_cast<Operator>(each);
    const auto covers = [&](const Row& row) { return row.first <= op && op <= row.last; };
    EXPECT_EQ(std::ranges::count_if(table, covers), 1) << name(op);
  }
}

TEST(Fuzz, OperatorsMatchTheReference) {
  std::vector<std::pair<const Row*, Operator>> turns;
  for (const Row& row : table) {
    for (const Operator op : operators(row.first, row.last))
      turns.insert(turns.end(), row.turns, {&row, op});
  }
  for_each_seed(Fuzzer::operators, [&](Draw& draw) {
    const auto [row, op] = turns[draw.between(0, std::ssize(turns) - 1)];
    note(std::string(name(op)));
    return check(draw, *row, op);
  });
}

}  // namespace
}  // namespace ranvier::test::fuzz::operators_test
