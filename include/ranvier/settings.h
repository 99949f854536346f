#pragma once

// Process-wide settings. Each starts from its environment variable, and can be changed from any
// thread at any time. A plan that exists keeps the instruction set and algorithm it was made with.

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ranvier/algorithm.h"
#include "ranvier/export.h"
#include "ranvier/isa.h"
#include "ranvier/names.h"
#include "ranvier/thread_pool.h"

namespace ranvier {

RANVIER_API std::string_view version();

/// RANVIER_NUM_THREADS. The default respects CPU affinity and cgroup quotas; zero restores it.
RANVIER_API void set_num_threads(int count);
RANVIER_API int num_threads();

/// Runs all later calls on `pool`, which must outlive them. Null restores Ranvier's own threads,
/// as does `fork` in the child.
RANVIER_API void set_thread_pool(ThreadPool* pool);

/// The instruction sets that this CPU runs, lowest first. On AArch64, NEON is the baseline.
RANVIER_API std::vector<Isa> supported_isas();
/// RANVIER_MAX_ISA. A cap above what the CPU has changes nothing.
RANVIER_API void set_max_isa(Isa cap);
/// The one in use.
RANVIER_API Isa isa();

enum class Backend : std::uint8_t {
  automatic,
  native,     ///< Ranvier's own kernels.
  reference,  ///< Plain float64 loops: slow, for finding faults.
  acl,        ///< Arm Compute Library wherever it accepts a problem, and ours elsewhere.
  xsmm,       ///< The same for LIBXSMM.
};

template <>
struct Names<Backend> {
  static constexpr std::string_view values[] = {"auto", "native", "reference", "acl", "xsmm"};
};

/// Those that this build has.
RANVIER_API std::vector<Backend> available_backends();
/// RANVIER_BACKEND. One that this build lacks is an error.
RANVIER_API void set_backend(Backend backend);
RANVIER_API Backend backend();

enum class Tuning : std::uint8_t {
  off,  ///< A rule of the problem and the CPU chooses among the candidates.
  on,   ///< They are timed once for each problem, so results may differ in bits between processes.
};

template <>
struct Names<Tuning> {
  static constexpr std::string_view values[] = {"off", "on"};
};

/// RANVIER_TUNING.
RANVIER_API void set_tuning(Tuning tuning);
RANVIER_API Tuning tuning();

/// RANVIER_ALGORITHM. It applies to convolutions whose own option is `automatic`.
RANVIER_API void set_algorithm(Algorithm algorithm);
RANVIER_API Algorithm algorithm();

/// RANVIER_CACHE_BYTES: the most that cached plans may hold. The default is 16 MiB; zero is off.
RANVIER_API void set_cache_bytes(std::size_t bytes);
RANVIER_API std::size_t cache_bytes();
/// What they hold now.
RANVIER_API std::size_t cache_bytes_used();

enum class Verbosity : std::uint8_t {
  off,
  runs,   ///< A line on standard error for each run: what ran, and how long it took.
  plans,  ///< Also a line for each candidate of a new plan: its cost, or why it refused.
};

template <>
struct Names<Verbosity> {
  static constexpr std::string_view values[] = {"0", "1", "2"};
};

/// RANVIER_VERBOSE.
RANVIER_API void set_verbose(Verbosity verbosity);
RANVIER_API Verbosity verbose();

}  // namespace ranvier
