#include "ranvier/settings.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>

#include "core/message.h"
#include "runtime/cache.h"
#include "runtime/cpu.h"
#include "runtime/cpu_count.h"
#include "runtime/lazy.h"

namespace ranvier {
namespace {

constexpr int max_threads = 4096;

/// An empty variable counts as unset.
template <class T>
T from_environment(const char* variable, T fallback) {
  const char* const found = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  const std::string_view text = found == nullptr ? "" : found;
  if (text.empty()) return fallback;
  if constexpr (NamedEnum<T>) {
    return parse<T>(text, variable);
  } else {
    T value{};
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(found, end, value);
    if (error != std::errc() || stop != end) {
      fail(variable, " is \"", text, "\", which is not a whole number in range");
    }
    return value;
  }
}

int resolve_threads(int count, std::string_view argument) {
  if (count < 0 || count > max_threads) {
    fail(argument, " is ", count, ", but must be from 1 to ", max_threads,
         ", or 0 for the default");
  }
  return count == 0 ? runtime::share_of(runtime::usable_cpu_count()) : count;
}

Backend checked(Backend backend, std::string_view argument) {
  const std::vector<Backend> available = available_backends();
  if (std::ranges::find(available, backend) != available.end()) return backend;
  std::string names;
  for (const Backend each : available) names += concatenate(names.empty() ? "" : ", ", each);
  fail(argument, " is \"", backend, "\", which this build lacks; it has ", names);
}

struct Settings {
  std::atomic<int> threads =
      resolve_threads(from_environment("RANVIER_NUM_THREADS", 0), "RANVIER_NUM_THREADS");
  std::atomic<Isa> isa =
      runtime::best_isa(from_environment("RANVIER_MAX_ISA", runtime::default_isa()));
  std::atomic<Backend> backend =
      checked(from_environment("RANVIER_BACKEND", Backend::automatic), "RANVIER_BACKEND");
  std::atomic<Tuning> tuning = from_environment("RANVIER_TUNING", Tuning::off);
  std::atomic<Algorithm> algorithm = from_environment("RANVIER_ALGORITHM", Algorithm::automatic);
  std::atomic<std::size_t> cache_bytes =
      from_environment("RANVIER_CACHE_BYTES", std::size_t{16} << 20);
  std::atomic<Verbosity> verbosity = from_environment("RANVIER_VERBOSE", Verbosity::off);
};

constinit runtime::Lazy<Settings> settings;

}  // namespace

std::string_view version() { return RANVIER_VERSION; }

void set_num_threads(int count) {
  settings.get().threads = resolve_threads(count, "set_num_threads: count");
}
int num_threads() { return settings.get().threads; }

void set_max_isa(Isa cap) { settings.get().isa = runtime::best_isa(cap); }
Isa isa() { return settings.get().isa; }

std::vector<Backend> available_backends() {
  return {
      Backend::automatic, Backend::native, Backend::reference,
#ifdef RANVIER_WITH_ACL
      Backend::acl,
#endif
#ifdef RANVIER_WITH_XSMM
      Backend::xsmm,
#endif
  };
}
void set_backend(Backend backend) {
  settings.get().backend = checked(backend, "set_backend: backend");
}
Backend backend() { return settings.get().backend; }

void set_tuning(Tuning tuning) { settings.get().tuning = tuning; }
Tuning tuning() { return settings.get().tuning; }

void set_algorithm(Algorithm algorithm) { settings.get().algorithm = algorithm; }
Algorithm algorithm() { return settings.get().algorithm; }

void set_cache_bytes(std::size_t bytes) {
  settings.get().cache_bytes = bytes;
  runtime::plan_cache().shrink_to(bytes);
}
std::size_t cache_bytes() { return settings.get().cache_bytes; }
std::size_t cache_bytes_used() { return runtime::plan_cache().bytes(); }

void set_verbose(Verbosity verbosity) { settings.get().verbosity = verbosity; }
Verbosity verbose() { return settings.get().verbosity; }

}  // namespace ranvier
