#include "ranvier/settings.h"

#include <memory>
#include <string>

#include "handles.h"
#include "status.h"

namespace ranvier::c {
namespace {

template <NamedEnum Enum>
ranvier_status set_by_name(const char* function, void (*set)(Enum), const char* name) {
  return guarded(function, [&] { set(parse<Enum>(text_of(name, "name"), "name")); });
}

}  // namespace

extern "C" {

ranvier_status ranvier_pool_create(int size, ranvier_parallel_for parallel_for, void* context,
                                   ranvier_pool** pool) {
  return create(__func__, pool, [&] {
    if (size < 0) refuse("size", "is " + std::to_string(size) + ", but must be at least 0");
    return std::make_unique<ranvier_pool>(size, required(parallel_for, "parallel_for"), context);
  });
}

void ranvier_pool_destroy(ranvier_pool* pool) { delete pool; }

ranvier_status ranvier_set_thread_pool(ranvier_pool* pool) {
  return guarded(__func__, [&] { set_thread_pool(pool); });
}

ranvier_status ranvier_set_num_threads(int count) {
  return guarded(__func__, [&] { set_num_threads(count); });
}

ranvier_status ranvier_set_max_isa(const char* name) {
  return set_by_name(__func__, set_max_isa, name);
}

ranvier_status ranvier_set_backend(const char* name) {
  return set_by_name(__func__, set_backend, name);
}

ranvier_status ranvier_set_algorithm(const char* name) {
  return set_by_name(__func__, set_algorithm, name);
}

ranvier_status ranvier_set_tuning(const char* name) {
  return set_by_name(__func__, set_tuning, name);
}

ranvier_status ranvier_set_cache_bytes(size_t bytes) {
  return guarded(__func__, [&] { set_cache_bytes(bytes); });
}

ranvier_status ranvier_set_verbose(int level) {
  return guarded(__func__, [&] { set_verbose(parse<Verbosity>(std::to_string(level), "level")); });
}

ranvier_status ranvier_get_num_threads(int* count) {
  return guarded(__func__, [&] { required(count, "count") = num_threads(); });
}

// NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): both are literals.

ranvier_status ranvier_get_isa(const char** name) {
  return guarded(__func__, [&] { required(name, "name") = ranvier::name(isa()).data(); });
}

const char* ranvier_version() { return version().data(); }

// NOLINTEND(bugprone-suspicious-stringview-data-usage)

}  // extern "C"
}  // namespace ranvier::c
