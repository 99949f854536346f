#include "backends/cuda/kernels/arithmetic.cuh"
#include "backends/cuda/kernels/map.h"
#include "backends/cuda/kernels/packs.cuh"

namespace ranvier::backends::cuda {
namespace {

constexpr int per_thread = map_tile / map_threads;
using Values = float[per_thread];

/// Too long to repeat for each value.
__device__ __noinline__ float long_action(Action action, float x, float y) {
  if (action == Action::pow) return math::precise::power(x, y);
  if (action == Action::div_trunc) return truncf(x / y);
  const float rest = fmodf(x, y);
  if (action == Action::remainder) return math::precise::floored_rest(rest, y);
  return action == Action::fmod ? rest : math::precise::floored_quotient(x, y, rest);
}

RANVIER_DEVICE void combine(const Instruction& instruction, Values& x, const Values& y,
                            unsigned& marks) {
  const auto each = [&](const auto& function) {
    unrolled<per_thread>([&](int i) { x[i] = function(x[i], y[i]); });
  };
  const float scale = instruction.scale;
  const float keep = instruction.keep;
  switch (instruction.action) {
    case Action::load: each([&](float, float b) { return b * scale; }); break;
    case Action::add: each([&](float a, float b) { return fmaf(b, scale, a * keep); }); break;
    case Action::mul: each([](float a, float b) { return a * b; }); break;
    case Action::div: each([](float a, float b) { return a / b; }); break;
    case Action::minimum: each(math::precise::minimum); break;
    case Action::maximum: each(math::precise::maximum); break;
    case Action::eq: each([](float a, float b) { return a == b; }); break;
    case Action::ne: each([](float a, float b) { return a != b; }); break;
    case Action::lt: each([](float a, float b) { return a < b; }); break;
    case Action::le: each([](float a, float b) { return a <= b; }); break;
    case Action::prelu: each(math::precise::leaky_relu); break;
    case Action::mark:
      marks = 0;
      unrolled<per_thread>([&](int i) { marks |= (y[i] != 0 ? 1U : 0U) << i; });
      break;
    case Action::select:
      unrolled<per_thread>([&](int i) { x[i] = (marks >> i & 1) != 0 ? x[i] : y[i]; });
      break;
    default: each([&](float a, float b) { return long_action(instruction.action, a, b); });
  }
}

template <bool Narrow>
RANVIER_DEVICE void transform(const Instruction& instruction, Values& x) {
  if (instruction.action != Action::activate) {
    const bool seeks_nan = instruction.action == Action::isnan;
    unrolled<per_thread>([&](int i) { x[i] = seeks_nan ? isnan(x[i]) : isinf(x[i]); });
    return;
  }
  const ActivationFn function = instruction.activation;
  const auto apply = [&](auto formula) {
    unrolled<per_thread>([&](int i) { x[i] = formula.apply(x[i], function.alpha, function.beta); });
  };
  if constexpr (Narrow) {
    math::quick::with_formula(function, apply);
  } else {
    math::precise::with_formula(function, apply);
  }
}

/// Asks L2 for all that a block will read of its dense operands. The program then loads them one
/// after another, and its registers alone could not keep the memory busy.
RANVIER_DEVICE void fetch_ahead([[maybe_unused]] const MapArguments& arguments,
                                [[maybe_unused]] Index first, [[maybe_unused]] Index end) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x != 0) return;
  for (int index = 0; index < arguments.instruction_count; ++index) {
    const Instruction& instruction = arguments.instructions[index];
    if (instruction.operand < 0 || instruction.action == Action::store) continue;
    const Strided& operand = arguments.operands[instruction.operand];
    if (operand.at.access != Access::vector || !operand.at.is_linear()) continue;
    const int size = with_type(operand.type, [](auto element) -> int { return sizeof(element); });
    const int bytes = static_cast<int>(end - first) * size & -vector_bytes;
    if (bytes == 0) continue;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                     static_cast<const char*>(operand.data) + first * size),
                 "r"(bytes));
  }
#endif
}

template <bool Narrow>
__global__ __launch_bounds__(map_threads) void map_kernel(
    const __grid_constant__ MapArguments arguments) {
  constexpr int size = Narrow ? 8 : 4;
  const Index first = blockIdx.x * arguments.per_block();
  const Index end = min(first + arguments.per_block(), arguments.count);
  fetch_ahead(arguments, first, end);

  for (Index start = first + Index{threadIdx.x} * size; start < end; start += map_tile) {
    Packs<size, per_thread / size> packs{.limit = arguments.count};
    unrolled<per_thread / size>(
        [&](int i) { packs.first[i] = start + Index{i} * size * map_threads; });
    Values x{};
    unsigned marks = 0;
    for (int index = 0; index < arguments.instruction_count; ++index) {
      const Instruction& instruction = arguments.instructions[index];
      if (instruction.operand < 0) {
        transform<Narrow>(instruction, x);
      } else if (instruction.action == Action::store) {
        packs.store(arguments.operands[instruction.operand], x);
      } else {
        Values y;
        packs.load(arguments.operands[instruction.operand], y);
        if (instruction.rounding != DataType::float32) {
          with_type(instruction.rounding, [&]<class T>(T) {
            unrolled<per_thread>([&](int i) { y[i] = widen(narrow<T>(y[i])); });
          });
        }
        combine(instruction, x, y, marks);
      }
    }
  }
}

}  // namespace

cudaError_t launch(const MapArguments& arguments, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(ceil_div(arguments.count, arguments.per_block()));
  (arguments.narrow ? map_kernel<true>
                    : map_kernel<false>)<<<blocks, map_threads, 0, stream>>>(arguments);
  return cudaGetLastError();
}

}  // namespace ranvier::backends::cuda
