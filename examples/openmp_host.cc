// Replaces the middle layer of a oneDNN network. Ranvier reads and writes oneDNN's nChw16c memory
// in place and runs on the same OpenMP threads, so there is no reorder and no second pool.

#include <omp.h>
#include <ranvier/ranvier.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <oneapi/dnnl/dnnl.hpp>
#include <random>
#include <span>

namespace {

class OpenMpPool final : public ranvier::ThreadPool {
 public:
  int size() const override { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

  void run(int count, Task task, void* context) override {
#pragma omp parallel for schedule(static, 1)
    for (int index = 0; index < count; ++index) task(context, index);
  }
};

using Tag = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;
constexpr std::int64_t channels = 64;
constexpr std::int64_t side = 28;

std::span<float> values_of(const dnnl::memory& memory) {
  return {static_cast<float*>(memory.get_data_handle()),
          memory.get_desc().get_size() / sizeof(float)};
}

/// The host: 3x3 convolutions, each followed by a ReLU.
class Network {
 public:
  dnnl::memory random_image() { return random(image_); }
  dnnl::memory random_weights() { return random({{channels, channels, 3, 3}, f32, Tag::oihw}); }
  dnnl::memory blank_image() const { return {image_, engine_}; }

  dnnl::memory convolve(const dnnl::memory& input, dnnl::memory weights) {
    dnnl::post_ops relu;
    relu.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(relu);
    const dnnl::convolution_forward::primitive_desc layer(
        engine_, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, image_,
        {weights.get_desc().get_dims(), f32, Tag::any}, image_, {1, 1}, {1, 1}, {1, 1}, attributes);
    dnnl::memory packed(layer.weights_desc(), engine_);
    dnnl::reorder(weights, packed).execute(stream_, weights, packed);
    dnnl::memory output = blank_image();
    dnnl::convolution_forward(layer).execute(
        stream_, {{DNNL_ARG_SRC, input}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, output}});
    stream_.wait();
    return output;
  }

 private:
  dnnl::memory random(const dnnl::memory::desc& desc) {
    dnnl::memory memory(desc, engine_);
    std::normal_distribution<float> normal;
    for (float& value : values_of(memory)) value = normal(generator_);
    return memory;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::memory::desc image_{{1, channels, side, side}, f32, Tag::nChw16c};
  std::mt19937 generator_{1};  // NOLINT(*-random-generator-seed)
};

ranvier::View view_of(const dnnl::memory& memory, std::string_view tag) {
  const dnnl::memory::dims shape = memory.get_desc().get_dims();
  return {
      memory.get_data_handle(),
      ranvier::TensorDesc::from_tag(ranvier::DataType::float32, {shape.begin(), shape.end()}, tag)};
}

/// The largest difference, as a part of the largest expected value. A NaN gives NaN.
float relative_error(std::span<const float> result, std::span<const float> expected) {
  float error = 0;
  for (std::size_t i = 0; i < expected.size() && !std::isnan(error); ++i) {
    error = std::max(std::abs(result[i] - expected[i]), error);
  }
  return error / std::ranges::max(expected);
}

}  // namespace

int main() try {
  Network network;
  const dnnl::memory middle_weights = network.random_weights();
  const dnnl::memory last_weights = network.random_weights();
  const dnnl::memory first = network.convolve(network.random_image(), network.random_weights());

  OpenMpPool pool;
  ranvier::set_thread_pool(&pool);
  const ranvier::Conv2d layer(view_of(middle_weights, "oihw"), /*bias=*/{},
                              {.padding = 1, .activation = ranvier::Activation::relu});
  const dnnl::memory middle = network.blank_image();
  layer(view_of(first, "nChw16c"), view_of(middle, "nChw16c"));

  const dnnl::memory result = network.convolve(middle, last_weights);
  const dnnl::memory expected =
      network.convolve(network.convolve(first, middle_weights), last_weights);
  const float error = relative_error(values_of(result), values_of(expected));
  std::cout << "On " << pool.size() << " OpenMP threads, the result is within " << error
            << " of oneDNN's own\n";
  return error <= 1e-5F ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
