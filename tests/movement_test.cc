#include "core/integer.h"
#include "support/draw/draw.h"
#include "support/quantized.h"
#include "support/samples.h"

namespace ranvier::test::movement_test {
namespace {

Array indices(Random& random, const TensorDesc& desc, Index lowest, Index end) {
  return Array(desc).converted(
      desc, [&](double) { return static_cast<double>(random.between(lowest, end - 1)); });
}

/// Sometimes with the output in a random layout.
void expect_as_reference(Random& random, Case given) {
  const TensorDesc inferred = given.inferred_output();
  if (random.chance(0.3)) given.output = Array(random.layout(inferred.type(), inferred.shape()));
  expect_exact(given);
}

TEST(Rearrange, RandomShapesAndLayouts) {
  for_each_drawn(250, draw_rearrangement, {Operator::pad}, expect_exact);
  for_each_drawn(450, draw_rearrangement, operators(Operator::channel_shuffle, Operator::roll),
                 expect_exact);
}

TEST(Rearrange, MoreAxesThanTheRankLimit) {
  Random random(1);
  const Array x = random.array(Dims::filled(7, 2));
  const Case given{Operator::tile, TileOptions{PerAxis(Dims::filled(7, 2))}, {x}};
  EXPECT_EQ(given.run().get({3, 2, 1, 0, 3, 2, 1}), x.get({1, 0, 1, 0, 1, 0, 1}));
  expect_as_reference(random, {Operator::pixel_shuffle,
                               ShuffleOptions{2},
                               {random.array({2, 2, 2, 2, 2, 2, 2, 2, 2, 4, 2, 2})}});
}

TEST(Rearrange, PixelShuffleOfManyChannelsLast) {
  Random random(1);
  for (const Index channels : {32, 45}) {
    const Array x = random.channels_last({2, 4 * channels, 3, 5});
    const Case given{Operator::pixel_shuffle, ShuffleOptions{2}, {x}};
    EXPECT_EQ(given.run("strided").values(), given.run("reference").values());
  }
}

TEST(Cat, RandomShapesTypesAndLayouts) {
  for_each_drawn(400, draw_cat, {Operator::cat}, expect_exact);
}

TEST(Movement, RowsOfLongSpans) {
  for (int seed = 0; seed < case_count(40) && !HasFailure(); ++seed) {
    Random random(seed);
    // The longest rows are cut between tasks.
    const Index width = seed == 0 ? 20000 : random.between(48, 100);
    const auto image = [&](Index columns) {
      const Dims shape{2, 3, columns};
      return random.chance(0.7) ? random.array(shape)
                                : random.array(random.layout(DataType::float32, shape));
    };
    PadOptions options{{random.between(-2, 4), random.between(0, 4), 2, 1},
                       static_cast<PadMode>(seed % 4)};
    if (options.mode == PadMode::constant) options.value = 7;
    expect_as_reference(random, {Operator::pad, options, {image(width)}});
    expect_as_reference(
        random,
        {Operator::cat, DimOptions{-1}, {image(width), image(random.between(1, 4)), image(17)}});
  }
}

TEST(Cat, ThousandsOfTensors) {
  Random random(1);
  const Array parts[] = {random.array({40, 1}), random.array({40, 0}), random.array({40, 3}),
                         Array(TensorDesc(DataType::float32, {0}))};
  Case given{Operator::cat, DimOptions{-1}};
  for (int i = 0; i < 3000; ++i) given.inputs.push_back(parts[random.between(0, 3)]);
  expect_as_reference(random, given);
}

TEST(Movement, StaysInsideShortTensors) {
  Random random(1);
  for (Index count = 1; count <= 65; ++count) {
    for (const auto guard : {Array::Guard::after, Array::Guard::before}) {
      const Array x(TensorDesc(DataType::float32, {count, 1}), guard);
      x.assign(random.array({count}).values());
      expect_as_reference(random, {Operator::cat, DimOptions{1}, {x, x}});
      expect_as_reference(random, {Operator::pad, PadOptions{{1, 1}}, {x}});
      const Array row(TensorDesc(DataType::float32, {1, count}), guard);
      row.assign(x.values());
      const Array zeros = indices(random, {DataType::int64, {3}}, 0, 1);
      expect_as_reference(random, {Operator::embedding, IndexOptions{}, {zeros, row}});
    }
  }
}

TEST(Movement, RowsMoreThanTwoToThe31Apart) {
  const Array x(TensorDesc(DataType::float32, {3, 2}, {(Index{1} << 31) + 5, 1}));
  x.assign({1, 2, 3, 4, 5, 6});
  const Array index(TensorDesc(DataType::int64, {2}));
  index.assign({2, 0});
  expect_values({Operator::roll, RollOptions{1, 0}, {x}}, {5, 6, 1, 2, 3, 4});
  expect_values({Operator::cat, DimOptions{1}, {x, x}}, {1, 2, 1, 2, 3, 4, 3, 4, 5, 6, 5, 6});
  expect_values({Operator::embedding, IndexOptions{}, {index, x}}, {5, 6, 1, 2});
  run(Operator::index_copy, IndexOptions{}, {x, index, Array({2, 2}, {7, 8, 9, 10})}, {x});
  EXPECT_TRUE(are_equal(x.values(), {9, 10, 3, 4, 7, 8}));
}

TEST(Indexing, RandomShapesTypesAndLayouts) {
  for_each_drawn(
      400, draw_lookup, operators(Operator::gather, Operator::index_copy), [](const Case& given) {
        expect_exact(given);
        if (given.inputs.size() < 3) return;
        const Array x = given.inputs[0].clone();
        run(given.op, given.options, {x, given.inputs[1], given.inputs[2]}, {x});
        EXPECT_TRUE(are_equal(x.values(), given.run("reference").values())) << "in place";
      });
}

TEST(Indexing, EveryBadIndexIsFoundAndNothingIsWritten) {
  Random random(1);
  const Array x = random.array({5, 3});
  const std::vector<double> before = x.values();
  for (Index place = 0; place < 19; ++place) {
    const Array index = indices(random, random.layout(DataType::int64, {19}), 0, 5);
    const Array source = random.array({19, 3});
    const auto bad = random.pick<Index>({5, -1, Index{1} << 32, INT64_MIN, INT64_MAX});
    static_cast<Index*>(View(index).data)[index.desc().offset({place})] = bad;
    for_each_isa([&] {
      EXPECT_TRUE(
          fails_with([&] { run(Operator::index_copy, IndexOptions{}, {x, index, source}, {x}); },
                     {"index_copy", "index holds " + std::to_string(bad), "from 0 to 4"}));
    });
  }
  EXPECT_TRUE(are_equal(x.values(), before));
}

TEST(Indexing, AnUpdateInPlaceCostsOnlyTheUpdate) {
  // A copy of this cache would take 16 GiB.
  const Array cache(TensorDesc(DataType::float32, {Index{1} << 26, 64}));
  const Array index(TensorDesc(DataType::int64, {1}));
  index.assign({60'000'000});
  const Case given{Operator::index_copy, IndexOptions{}, {cache, index, Array({1, 64}, {3})}};
  const Plan plan(given.problem());
  EXPECT_EQ(plan.scratch_bytes(), 0U);
  plan.run(given.views(), {cache});
  EXPECT_EQ(cache.get({60'000'000, 63}), 3);
}

void add_samples(Random& random, std::vector<Case>& cases) {
  const Array image = random.channels_last({2, 12, 61, 67});
  const Array table = random.array({90, 1100});
  const Array each = indices(random, {DataType::int64, table.shape()}, 0, 90);
  const Array blocked =
      random.array(TensorDesc::from_tag(DataType::float32, image.shape(), "nChw8c"));
  cases.push_back({Operator::cat, DimOptions{1}, {image, random.channels_last({2, 3, 61, 67})}});
  cases.push_back({Operator::pad, PadOptions{{2, 1, 1, 3}, PadMode::reflect}, {image}});
  cases.push_back({Operator::pad, PadOptions{{2, 1, 1, 3}, PadMode::reflect}, {table}});
  cases.push_back({Operator::pixel_shuffle, ShuffleOptions{2}, {image}});
  cases.push_back({Operator::channel_shuffle, ShuffleOptions{3}, {blocked}});
  cases.push_back({Operator::embedding,
                   IndexOptions{},
                   {indices(random, {DataType::int64, {170}}, 0, 90), table}});
  cases.push_back({Operator::gather, IndexOptions{1}, {table, each}});
  cases.push_back({Operator::scatter, IndexOptions{0}, {table, each, table}});
  cases.push_back({Operator::scatter_add, IndexOptions{1}, {table, each, table}});
}

const MoreSamples movement_samples(add_samples);

}  // namespace
}  // namespace ranvier::test::movement_test
