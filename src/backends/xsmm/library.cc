#include "backends/xsmm/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <csignal>

#include "runtime/float_mode.h"
#include "runtime/lazy.h"

namespace ranvier::backends::xsmm {
namespace {

/// The address of the shared object that holds `address`, or null.
const void* object_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

/// One of the host's signal handlers, as it was before LIBXSMM was loaded.
class SavedHandler {
 public:
  explicit SavedHandler(int signal) : signal_(signal) { sigaction(signal, nullptr, &action_); }

  /// What was saved is LIBXSMM's own if another thread was loading it just then.
  void restore_unless_in(const void* object) const {
    if (object_of(reinterpret_cast<const void*>(action_.sa_handler)) != object)
      sigaction(signal_, &action_, nullptr);
  }

 private:
  int signal_;
  struct sigaction action_{};
};

template <class Function>
Function* find(void* handle, const char* name) {
  return reinterpret_cast<Function*>(dlsym(handle, name));
}

#define RANVIER_FIND(handle, function) find<decltype(function)>(handle, #function)

constinit runtime::Lazy<Library> the_library;

}  // namespace

Library::Library() {
  const runtime::BorrowedMode mode(FE_DFL_MODE);
  const SavedHandler handlers[] = {SavedHandler(SIGABRT), SavedHandler(SIGSEGV)};
  // By name, as the dynamic linker would, and else where the build found it.
  void* handle = dlopen(RANVIER_XSMM_NAME, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) handle = dlopen(RANVIER_XSMM_PATH, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return;

  const auto get_target = RANVIER_FIND(handle, libxsmm_get_target_archid);
  const auto get_cpu = RANVIER_FIND(handle, libxsmm_cpuid);
  describe = RANVIER_FIND(handle, libxsmm_gemm_descriptor_init_brgemm);
  if (get_target == nullptr || get_cpu == nullptr || describe == nullptr) return;
  generate = RANVIER_FIND(handle, libxsmm_generator_gemm_kernel);
  // The first follows LIBXSMM_TARGET. The second also asks Linux for the use of AMX.
  best_target = std::min(get_target(), get_cpu(nullptr));
  for (const SavedHandler& handler : handlers)
    handler.restore_unless_in(object_of(reinterpret_cast<const void*>(get_target)));
}

int Library::target(Isa isa) const {
  if (isa < Isa::avx2 || best_target < LIBXSMM_X86_AVX2) return 0;
  if (base_of(isa) == Isa::avx2 || best_target < LIBXSMM_X86_AVX512_SKX) return LIBXSMM_X86_AVX2;
  if (base_of(isa) == Isa::avx512) return LIBXSMM_X86_AVX512_SKX;
  return isa == Isa::amx ? best_target : std::min<int>(best_target, LIBXSMM_X86_AVX512_CPX);
}

const Library& library() { return the_library.get(); }

}  // namespace ranvier::backends::xsmm
