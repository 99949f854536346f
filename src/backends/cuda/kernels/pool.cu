#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/pool.h"

namespace ranvier::backends::cuda {
namespace {

constexpr int pool_threads = 128;

template <class Sum>
struct Average {
  Sum sum = 0;

  RANVIER_DEVICE explicit Average(Index /*first*/ = 0) {}
  RANVIER_DEVICE void add(float x, Index /*position*/) { sum += x; }
  RANVIER_DEVICE float value(float divisor) const { return static_cast<float>(sum) / divisor; }
};

/// As in PyTorch: the last NaN, or else the first of the greatest.
template <bool Indexed>
struct Maximum {
  float best = -INFINITY;
  Index position;

  RANVIER_DEVICE explicit Maximum(Index first = 0) : position(first) {}
  RANVIER_DEVICE void add(float x, Index at) {
    if (x > best || isnan(x)) {
      best = x;
      if constexpr (Indexed) position = at;
    }
  }
  RANVIER_DEVICE float value(float /*divisor*/) const { return best; }
};

template <class T, class Reduction>
__global__ __launch_bounds__(pool_threads) void pool_kernel(
    const __grid_constant__ PoolArguments arguments) {
  constexpr int size = vector_bytes / sizeof(T);
  const Index thread = Index{blockIdx.x} * pool_threads + threadIdx.x;
  if (thread >= arguments.threads) return;
  Index at[5];
  unrolled<5>([&](int dim) {
    const auto& [inner, outer, count] = arguments.coordinates[dim];
    at[dim] = count == 1 ? 0 : inner.divide(thread) - outer.divide(thread) * count;
  });
  at[1] *= size;
  const int channels = static_cast<int>(min(arguments.channels - at[1], Index{size}));

  const auto& axes = arguments.axes;
  const auto depth = axes[0].reach(at[2], arguments.counts_padding);
  const auto height = axes[1].reach(at[3], arguments.counts_padding);
  const auto width = axes[2].reach(at[4], arguments.counts_padding);
  const bool empty = depth.count == 0 || height.count == 0 || width.count == 0;
  const auto position_of = [&](Index z, Index y) {
    return (z * axes[1].input + y) * axes[2].input + width.first;
  };
  Reduction results[size];
  unrolled<size>(
      [&](int i) { results[i] = Reduction(empty ? -1 : position_of(depth.first, height.first)); });

  const auto& strides = arguments.input.strides;
  const T* const image = static_cast<const T*>(arguments.input.data) + at[0] * strides[0] +
                         at[1] * strides[1] + width.first * strides[4];
  const auto sweep = [&](const auto& load) {
    for (Index z = depth.first, slices = depth.count; slices > 0; --slices, z += axes[0].dilation) {
      for (Index y = height.first, rows = height.count; rows > 0; --rows, y += axes[1].dilation) {
        const T* tap = image + z * strides[2] + y * strides[3];
        Index position = position_of(z, y);
#pragma unroll 1
        for (Index left = width.count; left > 0; --left) {
          const auto values = load(tap);
          unrolled<size>([&](int i) { results[i].add(values(i), position); });
          tap += axes[2].dilation * strides[4];
          position += axes[2].dilation;
        }
      }
    }
  };
  if (arguments.input.vectors) {
    sweep(
        [](const T* tap) { return [pack = Pack<T, size>::load(tap)](int i) { return pack[i]; }; });
  } else {
    sweep([&](const T* tap) {
      return [&, tap](int i) { return widen(tap[min(i, channels - 1) * strides[1]]); };
    });
  }

  const auto offset_in = [&](const PoolArguments::Image& tensor) {
    Index offset = 0;
    unrolled<5>([&](int dim) { offset += at[dim] * tensor.strides[dim]; });
    return offset;
  };
  const Index divisor =
      arguments.divisor != 0 ? arguments.divisor : depth.counted * height.counted * width.counted;
  float values[size];
  unrolled<size>(
      [&](int i) { values[i] = results[i].value(empty ? 1 : static_cast<float>(divisor)); });
  const auto pack = Pack<T, size>::rounded(values);
  T* const output = static_cast<T*>(arguments.output.data) + offset_in(arguments.output);
  if (arguments.output.vectors) {
    pack.store(output);
  } else {
    unrolled<size>([&](int i) {
      if (i < channels) output[i * arguments.output.strides[1]] = pack.element(i);
    });
  }
  if constexpr (std::is_same_v<Reduction, Maximum<true>>) {
    Index* const indices =
        static_cast<Index*>(arguments.indices.data) + offset_in(arguments.indices);
    unrolled<size>([&](int i) {
      if (i < channels) indices[i * arguments.indices.strides[1]] = results[i].position;
    });
  }
}

}  // namespace

cudaError_t launch(const PoolArguments& arguments, cudaStream_t stream) {
  const auto kernel = with_floating(arguments.type, [&]<class T>(T) {
    if (arguments.long_sums) return pool_kernel<T, Average<double>>;
    if (arguments.averages) return pool_kernel<T, Average<float>>;
    return arguments.indices.data == nullptr ? pool_kernel<T, Maximum<false>>
                                             : pool_kernel<T, Maximum<true>>;
  });
  const auto blocks = static_cast<unsigned>(ceil_div(arguments.threads, pool_threads));
  kernel<<<blocks, pool_threads, 0, stream>>>(arguments);
  return cudaGetLastError();
}

}  // namespace ranvier::backends::cuda
