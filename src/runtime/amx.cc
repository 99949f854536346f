#include "runtime/amx.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

namespace ranvier::runtime {
namespace {

// From <asm/prctl.h> of Linux 5.16.
constexpr int get_supported_states = 0x1021;
constexpr int request_state = 0x1023;
constexpr unsigned long tile_data_state = 18;

enum class Permission : std::uint8_t { unasked, granted, refused };

constinit std::atomic<Permission> amx_permission = Permission::unasked;

}  // namespace

bool has_amx() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  constexpr unsigned bf16_tile_int8 = 1U << 22U | 1U << 24U | 1U << 25U;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0 ||
      (edx & bf16_tile_int8) != bf16_tile_int8)
    return false;
  // Linux lists the states that it enabled in XCR0. A version that knows no AMX fails the call.
  constexpr std::uint64_t configuration_and_data = std::uint64_t{3} << (tile_data_state - 1);
  std::uint64_t states = 0;
  return syscall(SYS_arch_prctl, get_supported_states, &states) == 0 &&
         (states & configuration_and_data) == configuration_and_data;
}

bool may_use_amx() {
  if (Permission known = amx_permission; known == Permission::unasked) {
    const bool granted = has_amx() && syscall(SYS_arch_prctl, request_state, tile_data_state) == 0;
    amx_permission.compare_exchange_strong(known,
                                           granted ? Permission::granted : Permission::refused);
  }
  return amx_permission == Permission::granted;
}

}  // namespace ranvier::runtime

#endif
