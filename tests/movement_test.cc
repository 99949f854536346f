#include "core/integer.h"
#include "support/samples.h"

namespace ranvier::test::movement_test {
namespace {

DataType any_type(Random& random) {
  return random.pick({DataType::float32, DataType::float32, DataType::float32, DataType::bfloat16,
                      DataType::float16, DataType::int64, DataType::boolean});
}

Dims any_shape(Random& random, Index lowest_rank, Index most = 24) {
  Dims shape;
  const Index rank = random.between(lowest_rank, 4);
  for (Index dim = 0; dim < rank; ++dim)
    shape.push_back(random.chance(0.02) ? 0 : random.between(1, random.chance(0.4) ? most : 4));
  return shape;
}

int any_dim(Random& random, const Dims& shape) {
  return static_cast<int>(random.between(0, shape.size() - 1));
}

Array indices(Random& random, const TensorDesc& desc, Index lowest, Index end) {
  return Array(desc).converted(
      desc, [&](double) { return static_cast<double>(random.between(lowest, end - 1)); });
}

/// Sometimes with the output in a random layout.
void expect_as_reference(Random& random, Case given) {
  const TensorDesc inferred = infer_outputs(given.op, given.options, given.problem().inputs)[0];
  if (random.chance(0.3)) given.output = Array(random.layout(inferred.type(), inferred.shape()));
  const std::vector<double> expected = given.run("reference").values();
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_equal(result.values(), expected));
  });
}

Options any_options(Random& random, Operator op, Dims& shape) {
  const Index factor = random.between(1, 4);
  const int last = shape.size() - 1;
  Dims counts;
  Dims dims;
  switch (op) {
    case Operator::channel_shuffle: shape[1] *= factor; return ShuffleOptions{factor};
    case Operator::pixel_shuffle: shape[last - 2] *= factor * factor; return ShuffleOptions{factor};
    case Operator::pixel_unshuffle:
      shape[last - 1] *= factor;
      shape[last] *= factor;
      return ShuffleOptions{factor};
    case Operator::tile:
      for (Index i = random.between(0, 4); i > 0; --i) counts.push_back(random.pick({1, 1, 2, 3}));
      return TileOptions{PerAxis(counts)};
    case Operator::roll:
      if (shape.empty() || random.chance(0.2)) return RollOptions{random.between(-99, 99)};
      for (Index i = 0; i < factor; ++i) {
        counts.push_back(random.between(-30, 30));
        dims.push_back(any_dim(random, shape));
      }
      return RollOptions{PerAxis(counts), PerAxis(dims)};
    default: break;
  }
  PadOptions options{.mode = static_cast<PadMode>(random.between(0, 3))};
  if (options.mode == PadMode::constant) options.value = 7;
  for (int dim = last; dim >= 0 && random.chance(0.8); --dim) {
    const Index half = shape[dim] / 2 - (shape[dim] > 1 ? 1 : 0);
    for (int side = 0; side < 2; ++side) options.pad.push_back(random.between(-half / 2, half));
  }
  return options;
}

TEST(Rearrange, RandomShapesAndLayouts) {
  for (int seed = 0; seed < case_count(700) && !HasFailure(); ++seed) {
    Random random(seed);
    const Operator op = random.pick({Operator::pad, Operator::pad, Operator::pad,
                                     Operator::channel_shuffle, Operator::pixel_shuffle,
                                     Operator::pixel_unshuffle, Operator::tile, Operator::roll});
    const bool shuffles = op != Operator::pad && op != Operator::tile && op != Operator::roll;
    Dims shape = shuffles ? any_shape(random, 3, 10) : any_shape(random, 0, 18);
    const Options options = any_options(random, op, shape);
    expect_as_reference(random,
                        {op, options, {random.array(random.layout(any_type(random), shape))}});
  }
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
  for (int seed = 0; seed < case_count(400) && !HasFailure(); ++seed) {
    Random random(seed);
    Dims shape = any_shape(random, 1, 18);
    const int dim = random.chance(0.4) ? shape.size() - 1 : any_dim(random, shape);
    const DataType type = any_type(random);
    const bool alike = random.chance(0.5);
    Case given{Operator::cat, DimOptions{dim}};
    for (Index count = random.between(1, 4); count > 0; --count) {
      shape[dim] = random.between(0, random.pick({3, 20}));
      const DataType own = random.chance(0.9) ? type : any_type(random);
      given.inputs.push_back(
          random.array(alike ? TensorDesc(own, shape) : random.layout(own, shape)));
    }
    expect_as_reference(random, given);
  }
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

Case any_lookup(Random& random) {
  const Operator op = random.pick({Operator::gather, Operator::index_select, Operator::scatter,
                                   Operator::scatter_add, Operator::index_copy});
  const DataType type = any_type(random);
  // Small integers, so that sums are exact.
  const auto values = [&](const Dims& shape) {
    return indices(random, random.layout(type, shape), -3, 4);
  };
  Dims shape = any_shape(random, 1, 18);
  const int dim = any_dim(random, shape);
  shape[dim] += 1;
  if (random.chance(0.2)) shape.back() += 60;
  const IndexOptions options{dim, random.chance(0.3)};

  Dims positions = shape;
  positions[dim] = random.between(0, 12);
  TensorDesc index = random.layout(DataType::int64, {positions[dim]});
  if (op == Operator::index_select && random.chance(0.5)) {
    index = random.layout(DataType::int64, random.chance(0.3) ? Dims{} : Dims{2, 3});
  } else if (op != Operator::index_select && op != Operator::index_copy) {
    for (Index& size : positions) size -= random.chance(0.2) ? size / 2 : 0;
    Dims strides = TensorDesc(type, positions).strides();
    for (Index& stride : strides) stride = random.chance(0.5) ? 0 : stride;
    index = random.chance(0.5) ? TensorDesc(DataType::int64, positions, strides)
                               : random.layout(DataType::int64, positions);
  }
  const Index lowest = options.negative_indices ? -shape[dim] : 0;
  Case given{op, options, {values(shape), indices(random, index, lowest, shape[dim])}};
  if (op != Operator::gather && op != Operator::index_select)
    given.inputs.push_back(values(positions));
  return given;
}

TEST(Indexing, RandomShapesTypesAndLayouts) {
  for (int seed = 0; seed < case_count(400) && !HasFailure(); ++seed) {
    Random random(seed);
    const Case given = any_lookup(random);
    expect_as_reference(random, given);
    if (given.inputs.size() < 3) continue;
    const Array x = given.inputs[0].clone();
    run(given.op, given.options, {x, given.inputs[1], given.inputs[2]}, {x});
    EXPECT_TRUE(are_equal(x.values(), given.run("reference").values())) << "in place";
  }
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
