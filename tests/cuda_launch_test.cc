// How the CUDA back end finds elements and deals out work. None of this needs a GPU.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "backends/cuda/launches.h"
#include "core/layout.h"

namespace ranvier::backends::cuda {
namespace {

constexpr Gpu a100{.processors = 108, .shared_bytes = 163 << 10, .max_cluster = 1};
constexpr Gpu h100{.processors = 132, .shared_bytes = 227 << 10, .max_cluster = 16};
constexpr Gpu l4{.processors = 58, .shared_bytes = 99 << 10, .max_cluster = 1};

class Draws {
 public:
  explicit Draws(unsigned seed) : engine_(seed) {}

  Index between(Index low, Index high) { return std::uniform_int_distribution(low, high)(engine_); }
  /// From 1 to 2^bits, with each magnitude as likely as any other.
  Index size(int bits) { return between(1, Index{1} << between(0, bits)); }
  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

TEST(CudaLaunch, DivisionIsExact) {
  Draws draws(1);
  constexpr Index largest = std::numeric_limits<Index>::max();
  for (int round = 0; round < 20'000; ++round) {
    const Index divisor = round < 57 ? Index{1} << round : draws.size(56);
    const Index multiple = draws.size(62) / divisor * divisor;
    const Index last = largest / divisor * divisor;
    for (const Index dividend :
         {Index{0}, multiple, multiple + divisor - 1, last - 1, last, largest})
      ASSERT_EQ(Divisor(divisor).divide(dividend), dividend / divisor)
          << dividend << " / " << divisor;
  }
}

TEST(CudaLaunch, AddressingFindsEveryElementAndPack) {
  Draws draws(2);
  int vectors = 0;
  for (int round = 0; round < 2000; ++round) {
    Dims shape;
    for (Index rank = draws.between(0, 4); rank > 0; --rank)
      shape.push_back(draws.pick({1, 2, 3, 4, 8}));
    Dims strides = TensorDesc(DataType::float32, shape).strides();
    for (Index& stride : strides)
      stride = draws.pick({stride, stride, stride, -stride, stride + 1, Index{0}});
    const Addressing at(shape, strides, all_dims(shape.size()), 4);
    vectors += at.access == Access::vector ? 1 : 0;
    Index position = 0;
    for_each_index(shape, [&](const Dims& index) {
      const Index offset = dot(index, strides);
      const Index within = position % 4;
      ASSERT_EQ(at.offset(position), offset);
      const Index start = at.offset(position++ - within);
      ASSERT_TRUE(at.access != Access::vector || (start % 4 == 0 && offset == start + within));
      ASSERT_TRUE(at.access != Access::uniform || offset == start);
    });
  }
  EXPECT_GT(vectors, 200);
  // The second row would not be aligned.
  EXPECT_EQ(Addressing({2, 8}, {9, 1}, {1}, 4).access, Access::scattered);
}

RowArguments rows_of(RowKind kind, DataType type, Index rows, Index length, int inputs = 1) {
  return {.kind = kind,
          .type = type,
          .parameter_type = type,
          .rows = rows,
          .length = static_cast<int>(length),
          .input_count = inputs,
          .output = {.stride = length}};
}

void expect_sound(const RowArguments& arguments, const Gpu& gpu) {
  const RowLaunch& launch = arguments.launch;
  const Index size = vector_bytes / size_of(arguments.type);
  EXPECT_LE(launch.threads, max_row_threads);
  EXPECT_EQ(launch.threads % warp_size, 0);
  EXPECT_LE(launch.cluster, gpu.max_cluster);
  EXPECT_EQ(launch.blocks % launch.cluster, 0);
  EXPECT_TRUE(launch.team <= warp_size
                  ? std::has_single_bit<unsigned>(launch.team) && launch.cluster == 1
                  : launch.team == launch.threads * launch.cluster);
  EXPECT_LE(launch.slots, max_row_slots(arguments.kind, size_of(arguments.type),
                                        size_of(arguments.parameter_type)));
  EXPECT_LE(launch.shared_bytes(arguments.input_count), gpu.shared_bytes);
  EXPECT_TRUE(launch.depth >= 1 && launch.depth <= 8);
  for (Index row = 0; row < size; ++row)
    EXPECT_GE(launch.team * size * launch.slots,
              row * arguments.output.stride % size + arguments.length);

  // Each row has a team, which keeps its alignment and its weights from turn to turn.
  EXPECT_EQ(launch.teams() % launch.step, 0);
  EXPECT_GE(launch.teams() * launch.turns, arguments.rows);
  EXPECT_LT((launch.teams() - launch.step) * launch.turns, arguments.rows);
  if (launch.turns > 1) {
    EXPECT_EQ(launch.step * arguments.output.stride % size, 0);
    EXPECT_EQ(launch.step % arguments.groups, 0);
  }
}

TEST(CudaLaunch, TeamsHoldTheirRowsAndFitTheGpu) {
  Draws draws(3);
  for (int round = 0; round < 20'000 && !HasFailure(); ++round) {
    const Gpu gpu = draws.pick({a100, h100, l4});
    const RowKind kind = draws.pick({RowKind::norm, RowKind::norm_backward, RowKind::softmax});
    const bool backward = kind == RowKind::norm_backward;
    RowArguments arguments =
        rows_of(kind, draws.pick({DataType::float32, DataType::bfloat16}), draws.size(24),
                draws.size(18), static_cast<int>(draws.between(1, backward ? 4 : 2)));
    arguments.output.stride += draws.pick({0, 0, 3});
    if (kind != RowKind::softmax)
      arguments.parameter_type = draws.pick({arguments.type, DataType::float32});
    if (kind == RowKind::norm) arguments.groups = draws.pick({1, 3, 32});
    const std::optional<RowLaunch> launch = choose_team(arguments, gpu);
    ASSERT_TRUE(launch || arguments.length > 4096);
    if (!launch) continue;
    arguments.launch = *launch;
    SCOPED_TRACE(testing::Message() << arguments.rows << " rows of " << arguments.length);
    if (backward) {
      deal_rows_among(arguments, static_cast<int>(draws.size(10)));
    } else {
      deal_rows(arguments, gpu);
    }
    expect_sound(arguments, gpu);
  }
}

TEST(CudaLaunch, LongerRowsTakeAWarpThenABlockThenACluster) {
  const auto team = [](Index length, const Gpu& gpu) {
    return choose_team(rows_of(RowKind::norm, DataType::float32, 1000, length), gpu)
        .value_or(RowLaunch{.team = 0});
  };
  EXPECT_EQ(team(256, h100).team, 16);
  EXPECT_EQ(team(2048, h100).team, team(2048, h100).threads);
  EXPECT_GT(team(65'537, h100).cluster, 1);
  EXPECT_EQ(team(65'537, a100).team, 0);
  EXPECT_EQ(team(1 << 20, h100).team, 0);
}

TEST(CudaLaunch, FoldsCoverTheirLines) {
  Draws draws(4);
  for (int round = 0; round < 20'000 && !HasFailure(); ++round) {
    const Index length = draws.size(33) - 1;
    const bool across = draws.pick({true, false});
    const FoldLaunch launch =
        choose_fold_launch(draws.size(24), length, draws.pick({1, 40, 5000}), across, h100);
    for (const int team : {launch.team, launch.merging_team}) EXPECT_EQ(fold_threads % team, 0);
    EXPECT_TRUE(across || launch.team <= warp_size || launch.team == fold_threads);
    EXPECT_TRUE(launch.merging_team <= warp_size || launch.merging_team == fold_threads);
    EXPECT_EQ(launch.part_length % FoldLaunch::along_pack, 0);
    EXPECT_GE(launch.parts * launch.part_length, length);
    EXPECT_LT((launch.parts - 1) * launch.part_length, std::max<Index>(length, 1));
    EXPECT_LE(launch.parts, 65'535);
  }
}

TEST(CudaLaunch, OneLongLineFillsTheGpu) {
  for (const bool across : {true, false})
    EXPECT_GE(choose_fold_launch(1, 100'000'000, 1, across, h100).parts, 4 * h100.processors);
}

}  // namespace
}  // namespace ranvier::backends::cuda
