// How evenly work splits over 64 threads, counted on one: each task's work is measured alone, and
// the tasks are then dealt out, each to the thread that would be free first.

#include <chrono>
#include <cstring>
#include <iomanip>
#include <numeric>

#include "dispatch/program.h"
#include "runtime/task_observer.h"
#include "support/pools.h"
#include "support/samples.h"

namespace ranvier::test::balance_test {
namespace {

constexpr int many = 64;

/// Gives the work that was done since it was last asked.
using Meter = std::function<double()>;

/// Counts the words of some memory that change.
class WordMeter {
 public:
  explicit WordMeter(const std::vector<std::span<std::byte>>& watched) : watched_(watched) {
    for (const auto memory : watched) copies_.emplace_back(memory.begin(), memory.end());
  }

  double operator()() {
    Index words = 0;
    for (std::size_t i = 0; i < watched_.size(); ++i)
      words += catch_up(watched_[i].data(), copies_[i].data(), copies_[i].size());
    return static_cast<double>(words);
  }

 private:
  static Index catch_up(const std::byte* now, std::byte* copy, std::size_t bytes) {
    constexpr std::size_t word = 8;
    if (bytes == 0 || std::memcmp(now, copy, bytes) == 0) return 0;
    if (bytes <= word) {
      std::memcpy(copy, now, bytes);
      return 1;
    }
    const std::size_t part = round_up(ceil_div(static_cast<Index>(bytes), 16), word);
    Index words = 0;
    for (std::size_t at = 0; at < bytes; at += part)
      words += catch_up(now + at, copy + at, std::min(part, bytes - at));
    return words;
  }

  std::vector<std::span<std::byte>> watched_;
  std::vector<std::vector<std::byte>> copies_;
};

/// Tasks that the threads share, or one stretch that the caller does alone.
using Phase = std::vector<double>;

/// Runs `body` on a pool of 64 that does one thing at a time.
std::vector<Phase> measure(const Meter& meter, const std::function<void(ThreadPool&)>& body) {
  static std::function<void()> end_task;
  std::vector<Phase> phases;
  end_task = [&] { phases.back().push_back(meter()); };
  HostPool pool(many, [&](int count, const HostPool::Body& work) {
    phases.push_back({meter()});
    phases.emplace_back();
    in_order(count, work);
    meter();  // The others found nothing left.
  });
  runtime::observe_tasks([] { end_task(); });
  meter();
  body(pool);
  phases.push_back({meter()});
  runtime::observe_tasks(nullptr);
  return phases;
}

/// All the work, over that of the busiest thread in each phase.
double busy_threads(const std::vector<Phase>& phases, int threads) {
  double work = 0;
  double longest = 0;
  for (const Phase& tasks : phases) {
    std::vector<double> loads(threads);
    for (const double task : tasks) *std::ranges::min_element(loads) += task;
    work += std::reduce(loads.begin(), loads.end());
    longest += std::ranges::max(loads);
  }
  return work / longest;
}

struct Usual {
  std::string name;
  Problem problem;
  /// Where a further cut would change a sum's order, or leave a task too short to hand over.
  int parts = many;
  /// Its tasks write partial sums, so scratch memory is counted too.
  bool sums_in_parts = false;
};

TensorDesc floats(const Dims& shape) { return {DataType::float32, shape}; }
TensorDesc image(const Dims& shape) { return TensorDesc::channels_last(DataType::float32, shape); }
TensorDesc bytes(const Dims& shape) { return TensorDesc::channels_last(DataType::uint8, shape); }
TensorDesc indices(const Dims& shape) { return {DataType::int64, shape}; }

Problem layer(Operator op, const Options& options, std::vector<TensorDesc> inputs) {
  inputs[1] = preferred_weights(op, options, inputs[1]);
  return {.op = op, .options = options, .inputs = inputs, .constant_weights = true};
}

std::vector<Usual> usual_problems() {
  using enum Operator;
  const ConvOptions padded{.padding = 1};
  const ConvBackwardOptions gradient{.kernel_size = {3, 3}, .input_size = {28, 28}, .padding = 1};
  const PoolOptions halving{.kernel_size = 3, .stride = 2, .padding = 1};
  const TensorDesc stem = image({1, 64, 112, 112});
  const TensorDesc early = image({1, 256, 56, 56});
  const TensorDesc middle = image({4, 128, 28, 28});
  const TensorDesc tokens = floats({1024, 768});
  const TensorDesc heads = floats({1, 12, 256, 64});
  const TensorDesc cache = floats({1, 8, 2048, 64});
  const TensorDesc gates = floats({2048, 512});
  const TensorDesc steps = floats({4, 32, 512});
  const TensorDesc narrow = floats({2048, 256});
  const TensorDesc projection = floats({256, 512});
  const TensorDesc scale = floats({});
  return {
      {"conv 3x3, 56x56x64",
       layer(conv2d, padded, {image({1, 64, 56, 56}), floats({64, 64, 3, 3})})},
      {"conv 3x3, 14x14x256",
       layer(conv2d, padded, {image({1, 256, 14, 14}), floats({256, 256, 3, 3})})},
      {"conv 3x3, 7x7x512",
       layer(conv2d, padded, {image({1, 512, 7, 7}), floats({512, 512, 3, 3})})},
      {"conv 3x3, raw weights, NCHW",
       {conv2d, padded, {floats({1, 128, 28, 28}), floats({128, 128, 3, 3})}}},
      {"conv 7x7, stride 2, 224x224x3", layer(conv2d, ConvOptions{.stride = 2, .padding = 3},
                                              {floats({1, 3, 224, 224}), floats({64, 3, 7, 7})})},
      {"conv 1x1, 14x14x1024",
       layer(conv2d, ConvOptions{}, {image({1, 1024, 14, 14}), floats({256, 1024, 1, 1})})},
      {"conv 1x1, raw weights, NCHW",
       {conv2d, ConvOptions{}, {floats({1, 64, 56, 56}), floats({256, 64, 1, 1})}}},
      {"depthwise 3x3, 56x56x144", layer(conv2d, ConvOptions{.padding = 1, .groups = 144},
                                         {image({1, 144, 56, 56}), floats({144, 1, 3, 3})})},
      {"transposed conv 4x4, 32x32x128",
       layer(conv_transpose2d, ConvTransposeOptions{.stride = 2, .padding = 1},
             {image({1, 128, 32, 32}), floats({128, 64, 4, 4})})},
      {"int8 conv 3x3, 28x28x128",
       layer(quantized_conv2d, padded,
             {bytes({1, 128, 28, 28}), {DataType::int8, {128, 128, 3, 3}}, {}, scale, {}, scale})},
      {"conv's input gradient", {conv_backward_data, gradient, {middle, floats({128, 128, 3, 3})}}},
      {"conv's weights' gradient", {conv_backward_weights, gradient, {middle, middle}}},
      {"the same, 1x1",
       {conv_backward_weights, ConvBackwardOptions{.kernel_size = {1, 1}}, {middle, middle}}},
      {"the same, depthwise",
       {conv_backward_weights,
        ConvBackwardOptions{.kernel_size = {3, 3}, .padding = 1, .groups = 256},
        {early, early}},
       16},
      {"linear, 128x768x768",
       layer(linear, MatmulOptions{}, {floats({128, 768}), floats({768, 768})})},
      {"linear, 1x1024x4096",
       layer(linear, MatmulOptions{}, {floats({1, 1024}), floats({4096, 1024})})},
      {"linear, raw weights, 1x1024x4096",
       {linear, MatmulOptions{}, {floats({1, 1024}), floats({4096, 1024})}}},
      {"matmul, 1x1024x4096", {matmul, MatmulOptions{}, {floats({1, 1024}), floats({1024, 4096})}}},
      {"matmul, 512 cubed", {matmul, MatmulOptions{}, {floats({512, 512}), floats({512, 512})}}},
      {"matmul, 12 of 256x64x256", {matmul, MatmulOptions{.transpose_b = true}, {heads, heads}}},
      {"4-bit linear, 1x4096x4096",
       layer(weight_only_linear, WeightOnlyOptions{.bits = 4, .group_size = 128},
             {floats({1, 4096}), bytes({4096, 2048}), {}, floats({4096, 32})})},
      {"attention, 12 heads of 256",
       {scaled_dot_product_attention, AttentionOptions{}, {heads, heads, heads}}},
      {"attention, 1 query on 2048 keys",
       {scaled_dot_product_attention,
        AttentionOptions{.enable_gqa = true},
        {floats({1, 32, 1, 64}), cache, cache}},
       16,
       true},
      {"attention's gradients",
       {scaled_dot_product_attention_backward, AttentionOptions{}, {heads, heads, heads, heads}},
       12},
      {"lstm, 512 units, batch 1",
       {lstm, RecurrentOptions{.has_biases = false}, {floats({16, 1, 512}), {}, {}, gates, gates}},
       8,
       true},
      {"lstm, 512 units, batch 32",
       {lstm, RecurrentOptions{.has_biases = false}, {steps, {}, {}, gates, gates}},
       many,
       true},
      {"lstm, projected, both ways, batch 64",
       {lstm,
        RecurrentOptions{.has_biases = false, .bidirectional = true},
        {floats({3, 64, 256}), {}, {}, narrow, narrow, projection, narrow, narrow, projection}},
       32,
       true},
      {"lstm's gradients, batch 32",
       {lstm_backward,
        RecurrentOptions{.has_biases = false},
        {steps, {}, {}, steps, {}, {}, gates, gates}},
       8,
       true},
      {"max pool, 112x112x64", {max_pool2d, halving, {stem}}},
      {"max pool, NCHW", {max_pool2d, halving, {floats(stem.shape())}}},
      {"global average, 112x112x64", {adaptive_avg_pool2d, AdaptivePoolOptions{}, {stem}}},
      {"average's gradient",
       {avg_pool_backward, PoolBackwardOptions{halving, {112, 112}}, {image({1, 64, 56, 56})}}},
      {"bilinear, 56x56x64 doubled",
       {interpolate,
        InterpolateOptions{.scale_factor = {2}, .mode = Interpolation::bilinear},
        {image({1, 64, 56, 56})}}},
      {"softmax, 1024x768", {softmax, SoftmaxOptions{}, {tokens}}},
      {"softmax, 1x128256", {softmax, SoftmaxOptions{}, {floats({1, 128256})}}},
      {"softmax's gradient", {softmax_backward, SoftmaxOptions{}, {tokens, tokens}}},
      {"layer norm, 1024x768", {layer_norm, LayerNormOptions{}, {tokens}}},
      {"layer norm's gradients", {layer_norm_backward, NormBackwardOptions{}, {tokens, tokens}}},
      {"group norm, 56x56x256", {group_norm, GroupNormOptions{32}, {early}}},
      {"group norm, NCHW", {group_norm, GroupNormOptions{32}, {floats(early.shape())}}},
      {"batch norm in training", {batch_norm, BatchNormOptions{.training = true}, {early}}},
      {"batch norm's gradients", {batch_norm_backward, BatchNormBackwardOptions{}, {early, early}}},
      {"gelu, 1024x768", {elementwise, ElementwiseOptions{{}, Activation::gelu}, {tokens}}},
      {"add, 1024x768", {add, MapOptions{}, {tokens, tokens}}},
      {"sum of all", {sum, ReduceOptions{}, {floats({4096, 1024})}}, many, true},
      {"sum of columns", {sum, ReduceOptions{0}, {floats({4096, 1024})}}, 16, true},
      {"sum of rows", {sum, ReduceOptions{1}, {floats({4096, 1024})}}},
      {"cumsum, 1024x768", {cumsum, DimOptions{1}, {tokens}}},
      {"reorder to NCHW", {reorder, ReorderOptions{}, {early}, {floats(early.shape())}}},
      {"dynamic quantization", {quantize_dynamic, DynamicQuantizeOptions{}, {tokens}}},
      {"cat", {cat, DimOptions{1}, {middle, middle}}},
      {"pad", {pad, PadOptions{{1, 1, 1, 1}}, {early}}},
      {"embedding", {embedding, IndexOptions{}, {indices({1024}), tokens}}}};
}

struct Split {
  int woken;
  double by_words;
  double by_time;
};

Split split_of(const Problem& problem, bool sums_in_parts) {
  static const Array noise = Random(1).array({Index{1} << 22});
  static const std::vector<Index> zeros(1024);
  const dispatch::Program program(problem, "", {});
  std::vector<ConstView> inputs;
  for (const TensorDesc& desc : program.problem().inputs)
    inputs.emplace_back(desc.type() == DataType::int64 ? zeros.data() : ConstView(noise).data,
                        desc);
  const Buffer packed(program.packed_bytes());
  if (packed.size() > 0) program.pack(inputs[1], packed, nullptr);
  const std::vector<Array> arrays(program.problem().outputs.begin(),
                                  program.problem().outputs.end());
  const std::vector<View> outputs(arrays.begin(), arrays.end());
  const Buffer scratch(program.scratch_bytes(many) + memory_alignment);

  // What workers share comes first in scratch memory. Their own parts hold no results.
  const Index own_bytes = round_up(program.computation()->needs().worker_bytes, memory_alignment);
  std::vector watched{
      std::span(scratch.data(), sums_in_parts ? program.scratch_bytes(1) - own_bytes : 0)};
  std::ranges::fill(watched[0], std::byte{0xFF});
  for (const Array& output : arrays) watched.push_back(output.bytes());

  const auto compute = [&](ThreadPool& pool) {
    return program.compute(runtime::Pointers(List<ConstView>(inputs)),
                           runtime::Pointers(List<View>(outputs)), {scratch, packed, &pool});
  };
  int woken = 0;
  std::vector<Phase> words =
      measure(WordMeter(watched), [&](ThreadPool& pool) { woken = compute(pool); });
  // Copying the finished sums out writes as many words as forming them did.
  if (sums_in_parts) std::erase_if(words, [](const Phase& phase) { return phase.size() == 1; });

  // The best of a few runs for each task, since noise only adds time.
  auto last = std::chrono::steady_clock::now();
  const Meter clock = [&] {
    const auto earlier = std::exchange(last, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(last - earlier).count();
  };
  std::vector<Phase> times = measure(clock, compute);
  for (int round = 0; round < 2; ++round) {
    for (std::size_t i = 0; const Phase& again : measure(clock, compute)) {
      Phase& best = times[i++];
      std::ranges::transform(best, again, best.begin(), std::ranges::min);
    }
  }
  const std::vector shared_out(arrays[0].bytes().begin(), arrays[0].bytes().end());
  HostPool one(1, in_order);
  compute(one);
  EXPECT_EQ(std::memcmp(shared_out.data(), arrays[0].bytes().data(), shared_out.size()), 0)
      << "one thread gives other bits";
  return {woken, busy_threads(words, woken), busy_threads(times, woken)};
}

TEST(Balance, TheThreadsThatACallWakesStayBusy) {
  if (RANVIER_EMULATED) GTEST_SKIP() << "these sizes take minutes under QEMU";
  std::cout << std::fixed << std::setprecision(0);
  for (const auto& [name, problem, parts, sums_in_parts] : some_of(usual_problems())) {
    const auto [woken, by_words, by_time] = split_of(problem, sums_in_parts);
    std::cout << name << ": " << woken << " woken, " << by_words << " busy by words written, "
              << by_time << " by time\n";
    EXPECT_GT(woken, 1) << name;
    // Cuts follow the vectors and the caches, so this leaves room for other CPUs.
    EXPECT_GE(by_words, std::min(woken, parts) / 3.0) << name;
  }
}

TEST(Threads, PiecesOfAWeightsGradientHaveTheBitsOfTheWhole) {
  for (const Index groups : {1, 17, 68}) {
    Random random(1);
    const Dims shape{groups == 1 ? 2 : 32, 68, 13, 14};
    const Array gradient = random.channels_last(shape);
    const Array input = random.channels_last(shape);
    // Winograd leaves these tiles to plain sums, which only some pieces could tell by themselves.
    input.set({0, 50, 3, 3}, 1e6);
    gradient.set({1, 2, 9, 9}, std::numeric_limits<double>::infinity());
    const Case given{Operator::conv_backward_weights,
                     ConvBackwardOptions{.kernel_size = {3, 3}, .padding = 1, .groups = groups},
                     {gradient, input}};
    for_each_isa([&] {
      for_each_plan(given, [&](const Plan& plan) {
        if (groups > 1 && plan.candidate() != "lanewise") return;
        HostPool one(1, in_order);
        const Array expected = given.run(plan, {.pool = &one});
        for (const int threads : {2, 7, many}) {
          HostPool pool(threads, on_new_threads);
          EXPECT_TRUE(are_equal(given.run(plan, {.pool = &pool}).values(), expected.values()));
          EXPECT_GT(pool.take_most_tasks(), 1);
        }
      });
    });
  }
}

}  // namespace
}  // namespace ranvier::test::balance_test
