#include "backends/cuda/kernels/arithmetic.cuh"
#include "backends/cuda/kernels/row_exchange.cuh"
#include "backends/cuda/kernels/row_summaries.cuh"

namespace ranvier::backends::cuda {
namespace {

template <RowKind Kind, class T, class P>
using ShareOf = RowShare<T, max_row_slots(Kind, sizeof(T), sizeof(P))>;

/// The input plus the skip.
template <class Share>
RANVIER_DEVICE void read_sum(const RowArguments& arguments, const Share& share,
                             typename Share::Values& x) {
  share.read(0, [&](int i, float value) { x[i] = value; });
  if (arguments.skip != 0) share.read(arguments.skip, [&](int i, float value) { x[i] += value; });
}

/// What turns a row into one of mean 0 and variance 1.
template <int Count>
struct Standardizer {
  Sums<Count> total;  // Of the values and of their squares, and then the caller's.
  float mean;
  float inverse;  // Of the deviation.
  float factor;   // What the row has been multiplied by.

  RANVIER_DEVICE float operator()(float x) const { return fmaf(x, inverse, -mean * inverse); }
};

/// Measures a row, with `measure(sums, i)` for any sums beyond its moments. Plain sums do for most
/// rows. One whose variance would cancel is first moved by its mean, and one whose squares would
/// leave float32's range is scaled.
template <int Count, class Share, class Measure>
RANVIER_DEVICE Standardizer<Count> measure_row(const RowArguments& arguments, const Share& share,
                                               RowExchange<Sums<Count>>& exchange,
                                               typename Share::Values& x, const Measure& measure) {
  constexpr float most_cancelled = 8;
  constexpr float shrink = 0x1p-80F;
  constexpr float enlarge = 0x1p80F;
  constexpr int most_rounds = 5;  // To shrink, move twice, enlarge, and be done.
  auto eps = static_cast<float>(arguments.eps);
  float factor = 1;
  for (int round = 1;; ++round) {
    Sums<Count> own{};
    share.pad(x, 0);
    share.each([&](int i) {
      own.values[0] += x[i];
      own.values[1] = fmaf(x[i], x[i], own.values[1]);
      measure(own.values + 2, i);
    });
    const Sums<Count> total = exchange(own);
    const float mean = arguments.centered ? total.values[0] * arguments.per_element : 0;
    const float mean_square = total.values[1] * arguments.per_element;
    const float spread = fmaxf(fmaf(-mean, mean, mean_square), 0) + eps;

    const bool overflows = factor == 1 && mean_square == INFINITY;
    const bool vanishes = factor <= 1 && mean_square + eps < shrink;
    const bool cancels = mean * mean > most_cancelled * spread;
    const bool again = (overflows || vanishes || cancels) && share.has_row();
    if (round == most_rounds || !__any_sync(whole_warp, again))
      return {total, mean, isnan(mean_square) ? NAN : rsqrtf(spread), factor};

    const float scale = overflows ? shrink : (vanishes ? enlarge : 1);
    // A true division, so that a second move takes equal values to zero exactly.
    const float shift =
        cancels && scale == 1 ? total.values[0] / static_cast<float>(arguments.length) : 0;
    share.each([&](int i) { x[i] = (x[i] - shift) * scale; });
    factor *= scale;
    eps = static_cast<float>(arguments.eps * factor * factor);
  }
}

template <class T, class P>
__global__ __launch_bounds__(max_row_threads,
                             1) void norm_kernel(const __grid_constant__ RowArguments arguments) {
  using Share = ShareOf<RowKind::norm, T, P>;
  Share share(arguments);
  auto weight = share.template parameters<P>(arguments.weight, 1);
  auto bias = share.template parameters<P>(arguments.bias, -0.0F);
  RowExchange<Sums<2>> exchange(arguments.launch);
  share.for_each_row([&] {
    typename Share::Values x{};
    read_sum(arguments, share, x);
    share.release();
    if (arguments.sum.data != nullptr) share.write(arguments.sum, x);
    const auto standard = measure_row(arguments, share, exchange, x, [](float*, int) {});
    weight.keep_packed();
    bias.keep_packed();
    share.each([&](int i) { x[i] = fmaf(standard(x[i]), weight[i], bias[i]); });
    if (arguments.activation == Activation::relu) {
      share.each([&](int i) { x[i] = math::precise::relu(x[i]); });
    } else if (arguments.activation == Activation::silu) {
      share.each([&](int i) {
        x[i] = sizeof(T) == 2 ? math::quick::silu(x[i]) : math::precise::silu(x[i]);
      });
    }
    share.write(arguments.output, x);
  });
}

template <class T, class P>
__global__ __launch_bounds__(max_row_threads, 1) void norm_backward_kernel(
    const __grid_constant__ RowArguments arguments) {
  using Share = ShareOf<RowKind::norm_backward, T, P>;
  Share share(arguments);
  auto weight = share.template parameters<P>(arguments.weight, 1);
  RowExchange<Sums<4>> exchange(arguments.launch);
  typename Share::Values grad_weight{};
  typename Share::Values grad_bias{};
  share.for_each_row([&] {
    typename Share::Values x{};
    typename Share::Values grad;
    read_sum(arguments, share, x);
    share.read(arguments.grad_output, [&](int i, float value) { grad[i] = value; });
    if (arguments.grad_sum == 0) share.release();
    share.pad(grad, 0);
    weight.keep_packed();
    const auto standard = measure_row(arguments, share, exchange, x, [&](float* sums, int i) {
      const float weighted = grad[i] * weight[i];
      sums[0] += weighted;
      sums[1] = fmaf(weighted, x[i], sums[1]);
    });

    const float mean_grad = standard.total.values[2] * arguments.per_element;
    const float mean_product = standard.total.values[3] * arguments.per_element;
    const float shift = arguments.centered ? mean_grad : 0;
    const float slope = fmaf(-mean_grad, standard.mean, mean_product) * standard.inverse;
    const float inverse = standard.inverse * standard.factor;
    share.each([&](int i) { x[i] = standard(x[i]); });
    if (share.has_row()) {
      share.each([&](int i) {
        grad_weight[i] = fmaf(grad[i], x[i], grad_weight[i]);
        grad_bias[i] += grad[i];
      });
    }
    share.each(
        [&](int i) { x[i] = fmaf(-slope, x[i], fmaf(grad[i], weight[i], -shift)) * inverse; });
    if (arguments.grad_sum != 0) {
      share.read(arguments.grad_sum, [&](int i, float value) { x[i] += value; });
      share.release();
    }
    share.write(arguments.output, x);
  });

  if (arguments.shares == nullptr) return;
  float* const own = arguments.shares + Index{share.team()} * 2 * arguments.length;
  share.each_inside([&](int i, int column) {
    own[column] = grad_weight[i];
    own[arguments.length + column] = grad_bias[i];
  });
}

template <class T>
__global__ __launch_bounds__(max_row_threads, 2) void softmax_kernel(
    const __grid_constant__ RowArguments arguments) {
  using Share = ShareOf<RowKind::softmax, T, T>;
  Share share(arguments);
  RowExchange<Exponentials> exchange(arguments.launch);
  share.for_each_row([&] {
    typename Share::Values x{};
    share.read(0, [&](int i, float value) { x[i] = value; });
    share.release();
    share.pad(x, -INFINITY);
    Exponentials own{Exponentials::lowest_peak, 0};
    share.each([&](int i) { own.peak = fmaxf(own.peak, x[i]); });
    if (arguments.kind == RowKind::softmax) {
      share.each([&](int i) { own.sum += x[i] = __expf(x[i] - own.peak); });
    } else {
      share.each([&](int i) { own.sum += __expf(x[i] - own.peak); });
    }
    const Exponentials total = exchange(own);
    if (arguments.kind == RowKind::softmax) {
      const float factor = __expf(own.peak - total.peak) / total.sum;
      share.each([&](int i) { x[i] *= factor; });
    } else {
      const float log_sum = logf(total.sum);
      share.each([&](int i) { x[i] = x[i] - total.peak - log_sum; });
    }
    share.write(arguments.output, x);
  });
}

using Kernel = void (*)(RowArguments);

Kernel kernel_for(const RowArguments& arguments) {
  return with_floating(arguments.type, [&]<class T>(T) -> Kernel {
    const bool wide = arguments.parameter_type == DataType::float32;
    if (arguments.kind == RowKind::norm) return wide ? norm_kernel<T, float> : norm_kernel<T, T>;
    if (arguments.kind == RowKind::norm_backward)
      return wide ? norm_backward_kernel<T, float> : norm_backward_kernel<T, T>;
    return softmax_kernel<T>;
  });
}

/// Calls `use(kernel, configuration)`, once the kernel has been allowed what that asks for.
template <class Use>
cudaError_t configured(const RowArguments& arguments, cudaStream_t stream, const Use& use) {
  constexpr int default_shared_bytes = 48 * 1024;
  constexpr int portable_cluster = 8;
  const RowLaunch& launch = arguments.launch;
  const Kernel kernel = kernel_for(arguments);
  const int shared_bytes = launch.shared_bytes(arguments.input_count);
  if (shared_bytes > default_shared_bytes) {
    // Always the most, so that plans on other threads cannot lower it.
    int gpu = 0;
    int most = 0;
    cudaGetDevice(&gpu);
    cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
  }
  if (launch.cluster > portable_cluster)
    cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1};
  if (cudaPeekAtLastError() == cudaSuccess) {
    use(kernel, cudaLaunchConfig_t{.gridDim = launch.blocks,
                                   .blockDim = static_cast<unsigned>(launch.threads),
                                   .dynamicSmemBytes = static_cast<std::size_t>(shared_bytes),
                                   .stream = stream,
                                   .attrs = &cluster,
                                   .numAttrs = launch.cluster > 1 ? 1U : 0U});
  }
  return cudaGetLastError();
}

}  // namespace

cudaError_t launch(const RowArguments& arguments, cudaStream_t stream) {
  return configured(arguments, stream, [&](Kernel kernel, const cudaLaunchConfig_t& configuration) {
    cudaLaunchKernelEx(&configuration, kernel, arguments);
  });
}

cudaError_t find_max_cluster(int& blocks) {
  const Kernel kernel = norm_backward_kernel<float, float>;
  cudaFuncAttributes attributes{};
  blocks = 1;
  if (cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess && attributes.ptxVersion >= 90) {
    cudaLaunchConfig_t configuration{};
    configuration.gridDim = 16;
    configuration.blockDim = max_row_threads;
    cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    cudaOccupancyMaxPotentialClusterSize(&blocks, kernel, &configuration);
  }
  return cudaGetLastError();
}

cudaError_t count_resident(const RowArguments& arguments, int& clusters) {
  return configured(arguments, nullptr, [&](Kernel kernel, cudaLaunchConfig_t configuration) {
    configuration.gridDim = arguments.launch.cluster;
    if (arguments.launch.cluster > 1) {
      cudaOccupancyMaxActiveClusters(&clusters, kernel, &configuration);
      return;
    }
    int gpu = 0;
    int processors = 0;
    cudaGetDevice(&gpu);
    cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, gpu);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&clusters, kernel, arguments.launch.threads,
                                                  configuration.dynamicSmemBytes);
    clusters *= processors;
  });
}

}  // namespace ranvier::backends::cuda
