#include <cmath>

#include "support/draw/draw.h"

namespace ranvier::test::elementwise_test {
namespace {

TEST(Elementwise, RandomStepsAndLayouts) {
  for_each_drawn(300, draw_elementwise, {Operator::elementwise}, expect_accurate);
}

TEST(Elementwise, StepsRunInOrder) {
  const ElementwiseOptions options{
      .epilogue = {Step::mul(), Step::apply(Activation::abs), Step::accumulate(2), Step::add()},
      .activation = Activation::relu};
  expect_values({Operator::elementwise,
                 options,
                 {Array({2, 2}, {1, -2, 3, -4}), Array({2, 1}, {2, -1}), Array({2}, {100, -100})},
                 Array({2, 2}, {1, 2, 3, 60})},
                {104, 0, 109, 24});
}

TEST(Elementwise, StaysInsideShortTensors) {
  for (Index count = 1; count <= 65; ++count) {
    for (const auto guard : {Array::Guard::after, Array::Guard::before}) {
      for (const DataType type : {DataType::float32, DataType::bfloat16, DataType::float16}) {
        const Array x(TensorDesc(type, {count}), guard);
        for_each_isa([&] {
          x.assign(std::vector(count, -3.0));
          run(Operator::elementwise,
              ElementwiseOptions{{Step::apply(Activation::abs), Step::mul()}}, {x, x}, {x});
          EXPECT_TRUE(are_equal(x.values(), std::vector(count, -9.0)));
        });
      }
    }
  }
}

template <class T>
void expect_float32_activations_rounded() {
  std::vector<double> every_value;
  for (unsigned bits = 0; bits <= 0xFFFF; ++bits) {
    every_value.push_back(T{static_cast<std::uint16_t>(bits)}.to_float());
  }
  const auto expect_rounded = [](const ActivationFn& function, const std::vector<double>& values) {
    const Dims shape{std::ssize(values)};
    const Array narrow(TensorDesc(data_type_of<T>, shape), Array::Guard::after);
    const Array wide(shape, values);
    narrow.assign(values);
    for (const Array* x : {&narrow, &wide}) {
      run(Operator::elementwise, ElementwiseOptions{.activation = function}, {*x}, {*x});
    }
    EXPECT_TRUE(are_equal(narrow.values(), wide.converted(narrow.desc()).values()));
  };
  for_each_isa([&] {
    expect_rounded(Activation::gelu, every_value);
    expect_rounded(Activation::relu, every_value);
    expect_rounded({Activation::clip, -0.1F, 6.01F}, every_value);
    expect_rounded({Activation::linear, 1.5, -3}, every_value);
    for (Index count = 1; count <= 65; ++count) {
      expect_rounded(Activation::log,
                     {every_value.begin() + 0x3000, every_value.begin() + 0x3000 + count});
    }
  });
}

TEST(Elementwise, NarrowActivationsAreTheFloat32OnesRounded) {
  expect_float32_activations_rounded<BFloat16>();
  expect_float32_activations_rounded<Float16>();
}

TEST(Elementwise, FusedClampsKeepNaN) {
  for (const ActivationFn activation :
       {ActivationFn(Activation::relu), ActivationFn(Activation::clip, 0, 6)}) {
    expect_values({Operator::matmul,
                   MatmulOptions{.activation = activation},
                   {Array({3, 1}, {NAN, -1, 2}), Array({1, 1}, {1})}},
                  {NAN, 0, 2});
  }
}

TEST(Elementwise, TooManyStepsAreRefused) {
  const Array x({3}, {1});
  ElementwiseOptions options{Epilogue(max_epilogue_steps, Step::apply({Activation::linear, 1, 1}))};
  expect_values({Operator::elementwise, options, {x}}, {33, 33, 33});
  options.activation = Activation::relu;
  EXPECT_TRUE(fails_with([&] { run(Operator::elementwise, options, {x}); }, {"33 steps", "32"}));
}

}  // namespace
}  // namespace ranvier::test::elementwise_test
