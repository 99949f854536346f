// Absurd sizes, strides and options are refused, or planned in bounded time and memory. Under
// UBSan these tests also show that no signed integer overflows on the way.

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "core/integer.h"
#include "core/layout.h"
#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::absurd_sizes_test {
namespace {

constexpr Index power(int exponent) { return Index{1} << exponent; }

template <class Body>
bool accepts(const Body& body) {
  try {
    body();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void cap_memory() {
  Index mapped_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages;
  // A sanitizer holds on to freed memory.
  const Index room = power(RANVIER_SANITIZED ? 31 : 28);
  const auto bytes = static_cast<rlim_t>(mapped_pages * sysconf(_SC_PAGESIZE) + room);
  const rlimit limit{bytes, bytes};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

/// Runs each trial in a child with little memory, which ends if one takes seconds of CPU time.
/// After a failure, another child goes on from the next trial.
void expect_bounded(Index count, const std::function<void(Index)>& trial,
                    const std::function<std::string(Index)>& describe) {
  auto* const current = static_cast<Index*>(
      mmap(nullptr, sizeof(Index), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  ASSERT_NE(current, MAP_FAILED);
  for (int failures = 0; *current < count && failures < 3; ++*current, ++failures) {
    const testing::AssertionResult passed = passes_in_child([&] {
      const auto& results = *testing::UnitTest::GetInstance()->current_test_info()->result();
      const int earlier = results.total_part_count();
      cap_memory();
      set_num_threads(1);
      for (; *current < count; ++*current) {
        alarm(0);
        const itimerval limit{{}, {RANVIER_EMULATED || RANVIER_SANITIZED ? 20 : 1, 0}};
        setitimer(ITIMER_PROF, &limit, nullptr);
        trial(*current);
        if (results.total_part_count() > earlier) return;
      }
    });
    if (*current < count) ADD_FAILURE() << describe(*current) << ": " << passed.message();
  }
  munmap(current, sizeof(Index));
}

/// Calls `visit` with each integer, list of integers and list of factors within `value`.
template <class T, class Visit>
void for_each_number(T& value, const Visit& visit) {
  if constexpr (std::is_same_v<T, Options>) {
    std::visit([&](auto& options) { for_each_number(options, visit); }, value);
  } else if constexpr (std::is_same_v<T, Index>) {
    visit(std::span(&value, 1));
  } else if constexpr (std::is_same_v<T, PerAxis>) {
    visit(std::span<Index>(value.values));
  } else if constexpr (std::is_same_v<T, std::vector<Index>>) {
    visit(std::span(value));
  } else if constexpr (requires { T::fields(value, [](auto, auto&) {}); }) {
    T::fields(value, [&](std::string_view, auto& field) { for_each_number(field, visit); });
  }
}

std::vector<std::span<Index>> numbers_in(Options& options) {
  std::vector<std::span<Index>> lists;
  for_each_number(options, [&](std::span<Index> list) {
    if (!list.empty()) lists.push_back(list);
  });
  return lists;
}

TensorDesc reshaped(const TensorDesc& desc, const Dims& shape) {
  if (!desc.present() || shape == desc.shape()) return desc;
  if (shape.size() != desc.rank()) return {desc.type(), shape};
  if (desc.element_count() > 1 && desc.byte_count() == size_of(desc.type()))
    return {desc.type(), shape, desc.strides()};
  return TensorDesc::ordered(desc.type(), shape, storage_order(desc), desc.blocks());
}

/// Problems that no sample is a variant of.
std::vector<Problem> further_problems() {
  const TensorDesc image(DataType::float32, {2, 8, 6, 10});
  const TensorDesc pooled(DataType::float32, {2, 8, 3, 5});
  const TensorDesc positions(DataType::int64, pooled.shape());
  const TensorDesc flags(DataType::boolean, image.shape());
  const TensorDesc bytes(DataType::uint8, image.shape());
  const TensorDesc channels(DataType::float32, {8});
  const TensorDesc picks(DataType::int64, {8});
  const TensorDesc steps(DataType::float32, {5, 2, 7});
  const TensorDesc square(DataType::float32, {7, 7});
  const RecurrentOptions plain{.has_biases = false};
  const InterpolateOptions smooth{
      .size = {3, 5}, .mode = Interpolation::bicubic, .antialias = true};
  const InterpolateOptions area{.size = {3, 5}, .mode = Interpolation::area};
  return {
      {Operator::cast, CastOptions{DataType::bfloat16}, {image}},
      {Operator::dequantize, QuantizeOptions{}, {bytes, channels}},
      {Operator::isnan, MapOptions{}, {image}},
      {Operator::logical_and, MapOptions{}, {flags, flags}},
      {Operator::prelu, MapOptions{}, {image, channels}},
      {Operator::where, MapOptions{}, {flags, image, image}},
      {Operator::scaled_sum, ScaledSumOptions{}, {image, image, image}},
      {Operator::tile, TileOptions{{2, 3}}, {image}},
      {Operator::roll, RollOptions{{2, 3}, {1, 3}}, {image}},
      {Operator::roll, RollOptions{2}, {image}},
      {Operator::pad, PadOptions{{1, 2, 3, 4}}, {image}},
      {Operator::pad, PadOptions{{1, 2, 3, 4}, PadMode::replicate}, {image}},
      {Operator::pixel_unshuffle, ShuffleOptions{2}, {image}},
      {Operator::instance_norm, InstanceNormOptions{}, {image}},
      {Operator::index_select, IndexOptions{1}, {image, picks}},
      {Operator::index_copy, IndexOptions{1}, {image, picks, image}},
      {Operator::interpolate, smooth, {image}},
      {Operator::interpolate, area, {image}},
      {Operator::interpolate_backward, InterpolateBackwardOptions{smooth, {6, 10}}, {pooled}},
      {Operator::max_pool2d, PoolOptions{.kernel_size = 2, .return_indices = true}, {image}},
      {Operator::avg_pool2d,
       PoolOptions{.kernel_size = 2, .padding = Padding::same(), .ceil_mode = true},
       {image}},
      {Operator::adaptive_max_pool_backward,
       AdaptivePoolBackwardOptions{{{3, 5}}, {6, 10}},
       {pooled, positions}},
      {Operator::adaptive_avg_pool_backward,
       AdaptivePoolBackwardOptions{{{3, 5}}, {7, 11}},
       {pooled}},
      {Operator::conv2d,
       ConvOptions{.padding = Padding::same()},
       {image, {DataType::float32, {4, 8, 3, 3}}}},
      {Operator::activation_backward, ActivationBackwardOptions{Activation::gelu}, {image, image}},
      {Operator::rms_norm, LayerNormOptions{.normalized_shape = {6, 10}}, {image}},
      {Operator::rms_norm_backward, NormBackwardOptions{}, {image, image}},
      {Operator::rnn, plain, {steps, {}, {}, square, square}},
      {Operator::rnn_backward, plain, {steps, {}, {}, steps, {}, {}, square, square}}};
}

/// The same problem with one spatial axis more or less.
Problem with_axes(Problem problem, int change) {
  for (TensorDesc& input : problem.inputs) {
    Dims shape = input.shape();
    if (shape.size() != 4) continue;
    change < 0 ? shape.pop_back() : shape.push_back(shape.back());
    input = TensorDesc::channels_last(input.type(), shape);
  }
  return problem;
}

/// The samples, and for each operator that has none, the first variant of one that it accepts.
std::vector<Problem> seeds() {
  std::vector<Problem> all = further_problems();
  for (const Case& given : samples()) all.push_back(given.problem());
  std::vector<Problem> variants = all;
  for (const Problem& problem : all) {
    for (const int change : {-1, 1}) variants.push_back(with_axes(problem, change));
  }
  for (std::size_t index = 0; index < std::size(Names<Operator>::values); ++index) {
    const auto op = static_cast<Operator>(index);
    if (std::ranges::find(all, op, &Problem::op) != all.end()) continue;
    const auto found = std::ranges::find_if(variants, [&](const Problem& each) {
      return accepts([&] { infer_outputs(op, each.options, each.inputs); });
    });
    if (found == variants.end()) {
      ADD_FAILURE() << name(op) << " has no sample";
    } else {
      all.push_back({op, found->options, found->inputs});
    }
  }
  for (Problem& problem : all) problem.outputs.clear();
  return all;
}

using Change = std::function<void(Problem&, Index value)>;

/// Sets every size that is `size`, in `dim` unless that is negative, and every option that is.
Change resizing(Index size, int dim) {
  return [=](Problem& problem, Index value) {
    for (TensorDesc& input : problem.inputs) {
      Dims shape = input.shape();
      for (int each = 0; each < shape.size(); ++each) {
        if (shape[each] == size && (dim < 0 || dim == each)) shape[each] = value;
      }
      input = reshaped(input, shape);
    }
    if (size <= 3) return;
    for (const std::span<Index> list : numbers_in(problem.options))
      std::ranges::replace(list, size, value);
  };
}

/// Only a dimension of one index has room for the largest strides.
Change striding(std::size_t index, int dim) {
  return [=](Problem& problem, Index value) {
    TensorDesc& input = problem.inputs[index];
    Dims strides = input.strides();
    strides[dim] = value / std::max<Index>(4 * (input.size(dim) - 1), 1);
    input = {input.type(), input.shape(), strides, input.blocks()};
  };
}

/// Each way to put one value into a problem, such that its sizes may still agree.
std::vector<Change> changes_to(Problem seed) {
  std::vector<Change> changes;
  const std::vector<std::span<Index>> lists = numbers_in(seed.options);
  for (std::size_t list = 0; list < lists.size(); ++list) {
    changes.emplace_back(
        [=](Problem& problem, Index value) { numbers_in(problem.options)[list].back() = value; });
    if (lists[list].size() == 1) continue;
    changes.emplace_back([=](Problem& problem, Index value) {
      std::ranges::fill(numbers_in(problem.options)[list], value);
    });
  }
  if (const auto* const options = std::get_if<InterpolateOptions>(&seed.options);
      options != nullptr && !options->scale_factor.empty()) {
    changes.emplace_back([](Problem& problem, Index value) {
      std::get<InterpolateOptions>(problem.options).scale_factor.back() =
          static_cast<double>(value);
    });
  }
  std::map<Index, std::set<int>> dims_by_size;
  for (std::size_t index = 0; index < seed.inputs.size(); ++index) {
    for (int dim = 0; dim < seed.inputs[index].rank(); ++dim) {
      dims_by_size[seed.inputs[index].size(dim)].insert(dim);
      if (index < 2) changes.push_back(striding(index, dim));
    }
  }
  for (const auto& [size, dims] : dims_by_size) {
    if (dims.size() > 1) changes.push_back(resizing(size, -1));
    for (const int dim : dims) changes.push_back(resizing(size, dim));
  }
  return changes;
}

/// Makes each input one element that repeats.
void broadcast(Problem& problem) {
  for (TensorDesc& input : problem.inputs) {
    if (input.present()) input = {input.type(), input.shape(), Dims::filled(input.rank(), 0)};
  }
}

/// Makes the change with the largest power of two that the operator accepts, if there is any.
void change_to_the_limit(Problem& problem, const Change& change) {
  Problem best = problem;
  for (int low = 27, high = 57; high - low > 1;) {
    const int middle = (low + high) / 2;
    Problem changed = problem;
    const bool fits = accepts([&] {
      change(changed, power(middle));
      infer_outputs(changed.op, changed.options, changed.inputs);
    });
    (fits ? low : high) = middle;
    if (fits) best = changed;
  }
  problem = best;
}

/// The absurd relatives of one problem: each change with each value, then mixtures of changes.
class Relatives {
 public:
  explicit Relatives(const Problem& seed) : seed_(seed), changes_(changes_to(seed)) {}

  Index count() const { return single_count() + case_count(60); }

  /// Throws `Error` if a tensor cannot even be described.
  Problem operator[](Index index) const {
    Problem problem = seed_;
    if (index < single_count()) {
      const Change& change = changes_[index / turns];
      if (index % turns < std::ssize(values)) {
        change(problem, values[index % turns]);
      } else {
        change_to_the_limit(problem, change);
      }
      return problem;
    }
    Random random(index + 1000 * changes_.size());
    if (random.chance(0.25)) broadcast(problem);
    // Such as a kernel and its padding, which must grow together.
    const Index common = power(static_cast<int>(random.between(28, 56)));
    for (Index left = random.between(2, 5); left > 0; --left) {
      const Change& change = changes_[random.between(0, std::ssize(changes_) - 1)];
      const auto value = random.pick<Index>({0, 1, 1, common, common, common + 1, common / 2, -1});
      if (value < 0) {
        change_to_the_limit(problem, change);
      } else {
        accepts([&] { change(problem, value); });
      }
    }
    return problem;
  }

 private:
  static constexpr Index values[] = {0, power(31) + 1, -power(56), INT64_MAX, INT64_MIN};
  static constexpr Index turns = std::ssize(values) + 1;

  Index single_count() const { return std::ssize(changes_) * turns; }

  Problem seed_;
  std::vector<Change> changes_;
};

/// Inputs of any small shape: floats near 1, and integers that are valid as indices.
class Data {
 public:
  static constexpr Index elements = power(18);

  Data() {
    const Array floats = Random(1).array({elements});
    for (const DataType type : {DataType::float32, DataType::bfloat16}) {
      floats_[type] =
          floats.converted({type, {elements}}, [](double x) { return 1 + std::tanh(x) / 2; });
    }
  }

  static bool has(const TensorDesc& desc, Index most = elements) {
    return !desc.present() ||
           (desc.element_count() <= most && desc.byte_count() <= most * size_of(desc.type()) &&
            desc.first_byte() == 0);
  }

  std::vector<ConstView> views(const Problem& problem) const {
    std::vector<ConstView> all;
    all.reserve(problem.inputs.size());
    for (const TensorDesc& desc : problem.inputs) {
      const auto found = floats_.find(desc.type());
      all.emplace_back(found == floats_.end() ? zeros_.data() : ConstView(found->second).data,
                       desc);
    }
    return all;
  }

 private:
  std::map<DataType, Array> floats_;
  std::vector<Index> zeros_ = std::vector<Index>(elements);
};

std::vector<float> first_result(const Plan& plan, List<ConstView> inputs) {
  const std::vector<Tensor> results = plan.apply(inputs);
  const Tensor floats = reorder(results[0], {DataType::float32, results[0].shape()});
  return {floats.values().begin(), floats.values().end()};
}

/// An absurd option may leave a small result, such as a stride that takes one window.
void run_if_small(const Problem& problem, const Data& data) {
  const auto is_small = [](const TensorDesc& desc) { return Data::has(desc, 4096); };
  const auto is_held = [](const TensorDesc& desc) { return Data::has(desc); };
  if (!std::ranges::all_of(problem.inputs, is_held) ||
      !std::ranges::all_of(problem.outputs, is_small))
    return;
  const std::vector<ConstView> inputs = data.views(problem);
  const std::vector<float> actual = first_result(Plan(problem), inputs);
  if (actual.size() > 512 && !std::ranges::all_of(problem.inputs, is_small)) return;
  const std::vector<float> expected = first_result(Plan(problem, "reference"), inputs);
  // Loose enough for any type: the operators' own tests check the accuracy.
  const float step = size_of(problem.outputs[0].type()) == 1 ? 1 : 0.02F;
  EXPECT_TRUE(are_close({actual.begin(), actual.end()}, {expected.begin(), expected.end()},
                        [&](std::size_t i) { return step + 0.02 * std::abs(expected[i]); }));
}

void plan_as_a_layer(Problem problem, const Data& data) {
  const bool has_weights = problem.op <= Operator::quantized_linear;
  if (!has_weights) return;
  if (problem.inputs[1].element_count() == 0) {
    const Layer layer(problem.op, problem.options, data.views(problem)[1]);
    layer.output_desc(problem.inputs[0]);
  }
  problem.inputs[1] = preferred_weights(problem.op, problem.options, problem.inputs[1]);
  problem.constant_weights = true;
  Plan(problem).scratch_bytes(4096);
}

void plan_as_a_graph(const Problem& problem, const Data& data) {
  const Graph graph([&](GraphBuilder& builder, std::span<const Value> inputs) {
    return builder.call_all(problem.op, problem.options, inputs);
  });
  graph.scratch_bytes(data.views(problem), {}, {});
}

void try_everywhere(const Problem& problem, const Data& data) {
  Problem completed = problem;
  completed.outputs = infer_outputs(problem.op, problem.options, problem.inputs);
  accepts([&] { Plan(problem).scratch_bytes(4096); });
  accepts([&] { Plan(problem, "reference"); });
  accepts([&] { run_if_small(completed, data); });
  accepts([&] { plan_as_a_layer(problem, data); });
  accepts([&] { plan_as_a_graph(problem, data); });
}

TEST(AbsurdSizes, OfEveryOperator) {
  const Data data;
  for (const Problem& seed : some_of(seeds())) {
    const Relatives relatives(seed);
    expect_bounded(
        relatives.count(),
        [&](Index index) { accepts([&] { try_everywhere(relatives[index], data); }); },
        [&](Index index) { return to_string(relatives[index]); });
  }
}

using Model = std::function<Value(GraphBuilder&, Value input, Index size)>;

const Constant& few_weights() {
  static const Constant weights(Array({4, 4, 3, 3}, {1}));
  return weights;
}

Value chain_of_windows(GraphBuilder& builder, Value image) {
  for (int link = 0; link < 3; ++link) {
    image = builder.call(Operator::conv2d, ConvOptions{.padding = 1},
                         {image, builder.constant(few_weights())});
  }
  return image;
}

/// Each is read again at the end, so all of them need memory at once.
Value many_live_values(GraphBuilder& builder, Value value) {
  std::vector<Value> values{value};
  for (int i = 0; i < 300; ++i)
    values.push_back(builder.call(Operator::cumsum, DimOptions{}, {values.back()}));
  for (const Value each : values | std::views::reverse)
    value = builder.call(Operator::maximum, MapOptions{}, {value, each});
  return value;
}

TEST(AbsurdSizes, InAGraphsBuilder) {
  const std::vector<Model> models{
      [](auto& b, Value x, Index n) { return b.reshape(x, {n, n, -1}); },
      [](auto& b, Value x, Index n) { return b.reshape(b.slice(x, 0, 0, 0), {n, 0, n}); },
      [](auto& b, Value x, Index n) { return b.reshape(b.slice(x, 0, 0, 0), {0, n, n}); },
      [](auto& b, Value x, Index n) { return b.permute(x, {n, 0, 1, 2}); },
      [](auto& b, Value x, Index n) { return b.slice(x, 1, n, n, n); },
      [](auto& b, Value x, Index n) { return b.slice(x, 1, 1, 2, n); },
      [](auto& b, Value x, Index n) { return b.slice(x, 1, 1, 1, n); },
      [](auto& b, Value x, Index n) { return b.slice(x, 1, 1, n, 0); },
      [](auto& b, Value x, Index n) { return b.slice(x, 1, n, 0, n); },
      [](auto& b, Value x, Index n) { return b.expand(x, {n, n, 4, 1, 6}); },
      [](auto& b, Value x, Index n) { return b.reshape(b.expand(x, {n, 4, 1, 6}), {-1}); },
      [](auto& b, Value, Index n) { return b.arange(n, 3, n); },
      [](auto& b, Value x, Index n) { return chain_of_windows(b, b.expand(x, {n, 4, 1, 6})); },
      [](auto& b, Value x, Index n) { return chain_of_windows(b, b.expand(x, {1, 4, n, 6})); },
      [](auto& b, Value x, Index n) { return many_live_values(b, b.expand(x, {n, 4, 1, 6})); }};
  const Dims sizes{power(31) + 1, power(40), power(49), power(56),
                   -power(56),    INT64_MAX, INT64_MIN};
  const ConstView input(nullptr, {DataType::float32, {1, 4, 1, 6}});
  expect_bounded(
      std::ssize(models) * sizes.size(),
      [&](Index index) {
        const Graph graph([&](GraphBuilder& builder, std::span<const Value> inputs) {
          const Index size = sizes[static_cast<int>(index % sizes.size())];
          return std::vector{models[index / sizes.size()](builder, inputs[0], size)};
        });
        accepts([&] { EXPECT_LE(graph.scratch_bytes({input}, {}, {}), 4 * max_size); });
      },
      [&](Index index) {
        return concatenate("model ", index / sizes.size(), ", size ", index % sizes.size());
      });
}

TEST(AbsurdSizes, AnAxisTooLongForATableIsStillResampled) {
  const Array one({1}, {3});
  const Index length = power(26) + 1;
  const ConstView input(ConstView(one).data, {DataType::float32, {1, 1, length}, {0, 0, 0}});
  const InterpolateOptions options{.size = 1, .mode = Interpolation::area};
  EXPECT_EQ(Plan::cached(Operator::interpolate, options, {input}).candidate(), "reference");
  if (RANVIER_EMULATED || RANVIER_SANITIZED) GTEST_SKIP() << "the sum would take a minute here";
  EXPECT_FLOAT_EQ(interpolate(input, options).values()[0], 3);
}

TEST(AbsurdSizes, TheStrideOfAnEmptyOrSingleRowIsNeverTaken) {
  const Array row({10}, {2});
  expect_bounded(
      2,
      [&](Index rows) {
        const ConstView input(ConstView(row).data, {DataType::float32, {rows, 10}, {power(56), 1}});
        const Tensor padded = std::move(run(Operator::pad, PadOptions{{1, 2, 30, 4}}, {input})[0]);
        EXPECT_EQ(std::reduce(padded.values().begin(), padded.values().end()), 20 * rows);
      },
      [](Index rows) { return concatenate(rows, " rows"); });
}

TEST(AbsurdSizes, AFactorBesideASizeIsChecked) {
  const Array input({1, 1, 4}, {1});
  for (const double factor : {0.0, -1.0, 1e-300, 1e300, std::nan("")}) {
    const InterpolateOptions options{.size = 2,
                                     .scale_factor = {factor},
                                     .mode = Interpolation::linear,
                                     .antialias = true,
                                     .coordinates = Coordinates::half_pixel};
    EXPECT_TRUE(fails_with([&] { interpolate(input, options); }, {"interpolate", "scale_factor"}));
  }
}

}  // namespace
}  // namespace ranvier::test::absurd_sizes_test
