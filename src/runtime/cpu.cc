#include "runtime/cpu.h"

#include <unistd.h>

#include <fstream>
#include <vector>

#include "core/message.h"
#include "ranvier/settings.h"
#include "runtime/amx.h"
#include "runtime/lazy.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#include <sys/prctl.h>
#endif

namespace ranvier {

#ifdef __x86_64__
namespace {

struct CpuidLeaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

  CpuidLeaf(unsigned leaf, unsigned subleaf) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }
};

// Clang 17 has no names for these. CPUID is slow in a virtual machine, so it is asked once.
struct UnnamedFeatures {
  bool f16c = (CpuidLeaf(1, 0).ecx & bit_F16C) != 0;
  bool avx_vnni = (CpuidLeaf(7, 1).eax & bit_AVXVNNI) != 0;
  bool vaes = (CpuidLeaf(7, 0).ecx & bit_VAES) != 0;
};

constinit runtime::Lazy<UnnamedFeatures> unnamed_features;

}  // namespace
#endif

// Each level checks the features that Highway lets the compiler use for it.
std::vector<Isa> supported_isas() {
#ifdef __x86_64__
#define HAS(feature) (__builtin_cpu_supports(feature) != 0)
  __builtin_cpu_init();
  std::vector isas = {Isa::baseline};
  const bool avx2 = HAS("avx2") && HAS("fma") && unnamed_features.get().f16c && HAS("bmi") &&
                    HAS("bmi2") && HAS("aes") && HAS("pclmul");
  if (!avx2) return isas;
  isas.push_back(Isa::avx2);
  if (unnamed_features.get().avx_vnni) isas.push_back(Isa::avx2_vnni);
  const bool avx512 =
      HAS("avx512f") && HAS("avx512vl") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512cd");
  if (!avx512) return isas;
  isas.push_back(Isa::avx512);
  if (!HAS("avx512vnni")) return isas;
  isas.push_back(Isa::avx512_vnni);
  if (HAS("avx512bf16") && HAS("avx512vbmi") && HAS("avx512vbmi2") && HAS("avx512bitalg") &&
      HAS("avx512vpopcntdq") && HAS("gfni") && HAS("vpclmulqdq") && unnamed_features.get().vaes) {
    isas.push_back(Isa::avx512_bf16);
    if (runtime::has_amx()) isas.push_back(Isa::amx);
  }
  return isas;
#undef HAS
#elif defined(__aarch64__)
  std::vector isas = {Isa::neon};
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    isas.push_back(Isa::neon_dot);
    constexpr unsigned long i8mm = 1U << 13U;  // HWCAP2_I8MM, which older headers lack.
    if ((getauxval(AT_HWCAP2) & i8mm) != 0) isas.push_back(Isa::neon_i8mm);
  }
  if ((getauxval(AT_HWCAP) & HWCAP_SVE) != 0) isas.push_back(Isa::sve);
  return isas;
#else
#error "Ranvier runs on x86-64 and AArch64."
#endif
}

namespace runtime {
namespace {

/// The C library reads these from CPUID on x86, and reports none on AArch64.
Index cache_size(int level, Index usual) {
  const Index reported = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? reported : listed_cache_bytes(level).value_or(usual);
}

struct Caches {
  Index l1_bytes = cache_size(1, Index{64} << 10);
  Index l2_bytes = cache_size(2, Index{1} << 20);
};

constinit Lazy<Caches> caches;

}  // namespace

std::optional<Index> listed_cache_bytes(int level, const std::string& root) {
  for (int index = 0;; ++index) {
    const std::string folder = concatenate(root, "/sys/devices/system/cpu/cpu0/cache/index", index);
    int found = 0;
    std::string type;
    int kibibytes = 0;
    if (!(std::ifstream(folder + "/level") >> found)) return std::nullopt;
    std::ifstream(folder + "/type") >> type;
    std::ifstream(folder + "/size") >> kibibytes;
    if (found == level && type != "Instruction" && kibibytes > 0) return Index{kibibytes} << 10;
  }
}

Isa default_isa() {
  const std::vector<Isa> isas = supported_isas();
#ifdef __aarch64__
  // At the same width, the two share their pipes, and NEON has the better loads.
  if (isas.back() == Isa::sve && (prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK) == 16)
    return isas[isas.size() - 2];
#endif
  return isas.back();
}

Isa best_isa(Isa cap) {
  const std::vector<Isa> isas = supported_isas();
  const auto is_arm = [](Isa each) { return each >= Isa::neon; };
  if (cap != Isa::baseline && is_arm(cap) != is_arm(isas.front())) return default_isa();
  Isa best = isas.front();
  for (const Isa each : isas) best = each <= cap ? each : best;
  return best;
}

Cpu detect_cpu(Isa isa) { return {isa, caches.get().l1_bytes, caches.get().l2_bytes}; }

}  // namespace runtime
}  // namespace ranvier
