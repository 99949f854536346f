#include "support/amx_model.h"

#ifdef __x86_64__

#include <atomic>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "kernels/amx_product.h"
#include "ranvier/settings.h"

namespace ranvier::test {
namespace {

struct TileRegister {
  std::size_t rows = 0;
  std::size_t row_bytes = 0;
  std::array<std::array<std::uint32_t, 16>, 16> words{};
};

thread_local std::array<TileRegister, 8> tile_registers;
std::atomic<Index> modelled_products;
std::atomic<Index> configured_threads;

void fault_unless(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "AMX would fault: %s\n", fault);
  std::abort();
}

TileRegister& configured(int number) {
  TileRegister& tile = tile_registers.at(number);
  fault_unless(tile.rows > 0 && tile.row_bytes % 4 == 0, "a register is not configured");
  return tile;
}

float flushed(float value) {
  return std::abs(value) < std::numeric_limits<float>::min() ? std::copysign(0.F, value) : value;
}

/// The even and the odd elements are summed apart, and then join the destination.
std::uint32_t dot_pairs(std::uint32_t sum, std::span<const std::uint32_t> a, const TileRegister& b,
                        std::size_t column) {
  std::array<float, 2> parts{};
  for (std::size_t k = 0; k < a.size(); ++k) {
    for (const unsigned half : {0U, 1U}) {
      const auto element = [&](std::uint32_t pair) {
        return flushed(std::bit_cast<float>(pair >> (16 * half) << 16U));
      };
      parts[half] = flushed(std::fma(element(a[k]), element(b.words[k][column]), parts[half]));
    }
  }
  return std::bit_cast<std::uint32_t>(
      flushed(flushed(std::bit_cast<float>(sum)) + flushed(parts[0] + parts[1])));
}

std::uint32_t dot_bytes(std::uint32_t sum, std::span<const std::uint32_t> a, const TileRegister& b,
                        std::size_t column) {
  for (std::size_t k = 0; k < a.size(); ++k) {
    for (unsigned shift = 0; shift < 32; shift += 8) {
      sum += static_cast<std::uint32_t>(static_cast<std::uint8_t>(a[k] >> shift) *
                                        static_cast<std::int8_t>(b.words[k][column] >> shift));
    }
  }
  return sum;
}

[[gnu::noinline]] void add_dots(decltype(dot_bytes) dot, int to, int first, int second) {
  fault_unless(to != first && to != second && first != second, "two operands are one register");
  TileRegister& sums = configured(to);
  const TileRegister& a = configured(first);
  const TileRegister& b = configured(second);
  fault_unless(sums.rows == a.rows && sums.row_bytes == b.row_bytes && a.row_bytes == 4 * b.rows,
               "the operands' shapes do not match");
  for (std::size_t m = 0; m < sums.rows; ++m) {
    for (std::size_t n = 0; n < sums.row_bytes / 4; ++n)
      sums.words[m][n] = dot(sums.words[m][n], {a.words[m].data(), b.rows}, b, n);
  }
  ++modelled_products;
}

struct ModelUnit {
  /// By the manual's offsets, not by the names that the library gives them.
  static void configure(const kernels::AmxConfiguration& configuration) {
    const auto bytes = std::bit_cast<std::array<std::uint8_t, 64>>(configuration);
    fault_unless(bytes[0] == 1, "the palette is not 1");
    for (std::size_t at = 1; at < bytes.size(); ++at) {
      const bool is_shape = (at >= 16 && at < 32) || (at >= 48 && at < 56);
      fault_unless(is_shape || bytes[at] == 0, "a reserved byte or the starting row is set");
    }
    for (std::size_t i = 0; i < tile_registers.size(); ++i) {
      const std::size_t rows = bytes[48 + i];
      const std::size_t row_bytes = bytes[16 + 2 * i] + std::size_t{256} * bytes[17 + 2 * i];
      fault_unless(rows <= 16 && row_bytes <= 64 && (rows == 0) == (row_bytes == 0),
                   "a shape is out of range");
      tile_registers[i] = {rows, row_bytes};
    }
    ++configured_threads;
  }

  static void release() {
    tile_registers = {};
    --configured_threads;
  }

  template <int Register>
  static void zero() {
    configured(Register).words = {};
  }

  template <int Register>
  static void load(const void* from, Index stride) {
    TileRegister& tile = configured(Register);
    tile.words = {};
    for (std::size_t row = 0; row < tile.rows; ++row) {
      std::memcpy(tile.words[row].data(),
                  static_cast<const std::byte*>(from) + static_cast<Index>(row) * stride,
                  tile.row_bytes);
    }
  }

  template <int Register>
  static void store(void* to, Index stride) {
    const TileRegister& tile = configured(Register);
    for (std::size_t row = 0; row < tile.rows; ++row) {
      std::memcpy(static_cast<std::byte*>(to) + static_cast<Index>(row) * stride,
                  tile.words[row].data(), tile.row_bytes);
    }
  }

  template <int Sums, int A, int B>
  static void add_pairs() {
    add_dots(dot_pairs, Sums, A, B);
  }

  template <int Sums, int A, int B>
  static void add_bytes() {
    add_dots(dot_bytes, Sums, A, B);
  }
};

/// A cached plan would keep the tile that it was made with.
void use_amx_kernels(const kernels::AmxKernels* kernels) {
  kernels::substitute_amx(kernels);
  const std::size_t bytes = cache_bytes();
  set_cache_bytes(0);
  set_cache_bytes(bytes);
}

}  // namespace

AmxModel::AmxModel() {
  modelled_products = 0;
  use_amx_kernels(&kernels::amx_kernels<ModelUnit>);
}

AmxModel::~AmxModel() { use_amx_kernels(nullptr); }

Index AmxModel::products() { return modelled_products; }
bool AmxModel::is_released() { return configured_threads == 0; }

}  // namespace ranvier::test

#endif
