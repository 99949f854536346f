// Where tensors may lie, and what a run may allocate.

#include <cstring>
#include <limits>

#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::memory_test {
namespace {

constexpr auto float32 = DataType::float32;

std::vector<Array> new_outputs(const Plan& plan) {
  return {plan.problem().outputs.begin(), plan.problem().outputs.end()};
}

TEST(Memory, AlignmentChangesNoBit) {
  for_each_sample([](const Case& given, const Plan& plan) {
    const Array expected = given.run(plan);
    for (const Index shift : {0, 1, 6}) {
      std::vector<Buffer> buffers;
      const auto shifted = [&](const Array& array) {
        if (!array.desc().present()) return View();
        const Index offset = shift * size_of(array.desc().type());
        std::byte* data = buffers.emplace_back(array.bytes().size() + offset).data() + offset;
        std::memcpy(data, array.bytes().data(), array.bytes().size());
        return View(data, array.desc());
      };
      std::vector<ConstView> inputs;
      std::ranges::transform(given.inputs, std::back_inserter(inputs), shifted);
      std::vector<View> outputs;
      std::ranges::transform(new_outputs(plan), std::back_inserter(outputs), shifted);
      plan.run(inputs, outputs, {.packed = packed_weights(plan, inputs)});
      EXPECT_EQ(std::memcmp(outputs[0].data, expected.bytes().data(), expected.bytes().size()), 0)
          << "shifted by " << shift;
    }
  });
}

TEST(Memory, ARowOrAnImageDoesNotAffectTheOthers) {
  for (const Case& given : some_of(samples())) {
    SCOPED_TRACE(to_string(given.problem()));
    const Index images = given.inputs[0].shape()[0];
    if (!given.has_weights() || images == 1) continue;
    Case scaled = given;
    std::vector<double> values = given.inputs[0].values();
    for (double& value : std::span(values).first(values.size() / images)) value *= 1e6;
    scaled.inputs[0] = Array(given.inputs[0].desc());
    scaled.inputs[0].assign(values);
    const auto all_but_the_first = [&](const Array& result) {
      const std::vector<double> all = result.values();
      return std::vector(all.begin() + std::ssize(all) / images, all.end());
    };
    for_each_plan(given, [&](const Plan& plan) {
      EXPECT_TRUE(
          are_equal(all_but_the_first(scaled.run(plan)), all_but_the_first(given.run(plan))));
    });
  }
}

TEST(Memory, ARunWithOutputAndScratchAllocatesNothing) {
  const SavedSettings saved;
  set_num_threads(3);
  ASSERT_GT(allocations_during([] { const Buffer counted(1); }), 0);
  run_once(samples().front());  // Starts the workers.
  for_each_sample([](const Case& given, const Plan& plan) {
    const std::vector<ConstView> inputs = given.views();
    const std::vector<Array> arrays = new_outputs(plan);
    const std::vector<View> outputs(arrays.begin(), arrays.end());
    const Buffer packed = packed_weights(plan, inputs);
    const Buffer scratch(plan.scratch_bytes());
    const Resources resources{.scratch = scratch, .packed = packed};
    EXPECT_EQ(allocations_during([&] { plan.run(inputs, outputs, resources); }), 0);
  });
}

TEST(Memory, ASecondCallOrLayerCallAllocatesNothing) {
  const Case given = samples().front();
  const std::vector<ConstView> inputs = given.views();
  const Array output = run_once(given);
  EXPECT_EQ(allocations_during([&] { run(given.op, given.options, inputs, {output}); }), 0);
  const Layer layer(given.op, given.options, inputs[1], inputs[2]);
  const auto call = [&] { layer(inputs[0], output, {inputs[3]}); };
  call();
  EXPECT_EQ(allocations_during(call), 0);
}

TEST(Memory, ScratchDoesNotGrowWithTheBatchOrTheImage) {
  for (const Case& given : samples()) {
    if (given.op > Operator::reorder) continue;  // These have no image, or tests of their own.
    for_each_plan(given, [&](const Plan& plan) {
      // These refuse so large a problem. The tests of pooling check the bound of "widened".
      for (const std::string_view bounded : {"widened", "small", "scaled_rows"}) {
        if (plan.candidate() == bounded) return;
      }
      const auto scratch_at = [&](Index size) {
        Problem problem = plan.problem();
        const TensorDesc input = problem.inputs[0];
        Dims shape = input.shape();
        const bool is_product = std::holds_alternative<MatmulOptions>(given.options) ||
                                given.op == Operator::weight_only_linear;
        if (is_product) {
          shape[shape.size() - 2] = size;
        } else {
          shape[0] = size / 128;
          std::fill(shape.begin() + 2, shape.end(), size);
        }
        const bool channels_last = !is_product && input.stride(1) == 1;
        problem.inputs[0] = channels_last ? TensorDesc::channels_last(input.type(), shape)
                                          : TensorDesc(input.type(), shape);
        if (given.has_weights() && problem.inputs.size() == 4) problem.inputs[3] = {float32, {1}};
        problem.outputs = {};
        return Plan(problem, plan.candidate()).scratch_bytes(1);
      };
      // Blocks are cut evenly, so their sizes wander. The tensors grow at least 4 times.
      EXPECT_LE(scratch_at(8192), scratch_at(2048) * 5 / 4) << to_string(plan.problem());
      EXPECT_LE(scratch_at(8192), std::size_t{4} << 20) << to_string(plan.problem());
    });
  }
}

TEST(Overlap, AResidualMayBeTheOutput) {
  const SavedSettings saved;
  set_num_threads(3);
  for (Case given : some_of(samples())) {
    if (!given.has_weights() || given.inputs.size() != 4) continue;
    given.output = given.inputs[3];
    given.inputs.push_back(given.output);
    // The second operand is read after the first step has its result.
    given.change_steps([](Epilogue& epilogue, ActivationFn&) {
      epilogue = {Step::add(), Step::apply(Activation::tanh), Step::mul()};
    });
    for (const bool twice : {true, false}) {
      if (!twice) {
        given.inputs.pop_back();
        given.change_steps([](Epilogue& epilogue, ActivationFn&) { epilogue = {Step::add()}; });
      }
      SCOPED_TRACE(to_string(given.problem()));
      for_each_plan(given, [&](const Plan& plan) {
        const Array shared = given.output.clone();
        std::vector<ConstView> inputs = given.views();
        std::ranges::fill(std::span(inputs).subspan(3), shared);
        plan.run(inputs, {shared}, {.packed = packed_weights(plan, inputs)});
        EXPECT_TRUE(have_same_bits(shared, given.run(plan)));
      });
    }
  }
}

TEST(Overlap, ElementwiseWorksInPlace) {
  Random random(1);
  const Array x = random.channels_last({2, 35, 20, 21});
  const ElementwiseOptions options{.epilogue = {Step::apply(Activation::sigmoid), Step::mul()}};
  const Array expected = run_once({Operator::elementwise, options, {x, x}});
  run(Operator::elementwise, options, {x, x}, {x});
  EXPECT_TRUE(have_same_bits(x, expected));
}

TEST(Overlap, ChannelRangesOfOneBufferAreApart) {
  Random random(2);
  const Array both = random.channels_last({1, 40, 9, 9});
  const auto channels = [&](Index first) {
    return View(static_cast<float*>(View(both).data) + first, {1, 20, 9, 9}, both.desc().strides());
  };
  const Array input(channels(0).desc);
  reorder(channels(0), input);
  const Case given{Operator::conv2d,
                   ConvOptions{.padding = 1},
                   {input, random.array({20, 20, 3, 3})},
                   Array(input.desc())};
  for_each_plan(given, [&](const Plan& plan) {
    const std::vector<ConstView> inputs = {channels(0), given.inputs[1]};
    const Buffer packed = packed_weights(plan, inputs);
    plan.run(inputs, {channels(20)}, {.packed = packed});
    const Array result(input.desc());
    reorder(channels(20), result);
    EXPECT_TRUE(have_same_bits(result, given.run(plan)));
    EXPECT_TRUE(fails_with([&] { plan.run(inputs, {channels(19)}, {.packed = packed}); },
                           {"conv2d", "output overlaps input"}));
  });
}

TEST(Overlap, AnythingElseIsRefusedWithNothingWritten) {
  Random random(3);
  const Array memory = random.array({40});
  const Array before = memory.clone();
  const auto at = [&](Index first, const Dims& strides = {4, 1}) {
    return View(static_cast<float*>(View(memory).data) + first, {4, 4}, strides);
  };
  const Array apart = random.array({4, 4});
  const auto refused = [&](Operator op, const Options& options, List<ConstView> inputs,
                           const View& output, std::string_view words) {
    return fails_with([&] { run(op, options, inputs, {output}); }, {name(op), words});
  };
  const MatmulOptions residual{.epilogue = {Step::add()}};
  EXPECT_TRUE(refused(Operator::matmul, MatmulOptions{}, {at(0), apart}, at(0), "overlaps input"));
  EXPECT_TRUE(
      refused(Operator::linear, MatmulOptions{}, {apart, at(15)}, at(0), "overlaps weight"));
  EXPECT_TRUE(refused(Operator::linear, residual, {apart, apart, {}, at(1)}, at(0), "residual"));
  EXPECT_TRUE(refused(Operator::elementwise, ElementwiseOptions{}, {at(1)}, at(0), "not exactly"));
  EXPECT_TRUE(refused(Operator::reorder, ReorderOptions{}, {at(0, {1, 4})}, at(0), "overlaps"));
  EXPECT_TRUE(refused(Operator::reorder, ReorderOptions{}, {apart}, at(0, {3, 1}), "share memory"));
  EXPECT_TRUE(have_same_bits(memory, before));
}

TEST(Memory, BuffersAreAlignedAndRefuseImpossibleSizes) {
  for (const std::size_t bytes : {0, 1, 1000, 3 << 20}) {
    const Buffer buffer(bytes);
    EXPECT_EQ(buffer.size(), bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % memory_alignment, 0U);
    std::memset(buffer.data(), 1, bytes);
  }
  EXPECT_THROW(Buffer{std::numeric_limits<std::size_t>::max()}, std::bad_alloc);
  if (RANVIER_SANITIZED) GTEST_SKIP() << "a sanitizer aborts when memory runs out";
  EXPECT_THROW(Tensor({Index{1} << 50}), std::bad_alloc);
}

}  // namespace
}  // namespace ranvier::test::memory_test
