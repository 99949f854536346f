#pragma once

namespace ranvier::runtime {

/// Whether the CPU has AMX for bfloat16 and bytes, and Linux can save its registers.
bool has_amx();

/// Asks Linux for AMX's registers. From then on it rejects alternate signal stacks too small for
/// them, so only a plan that would use them asks. The first answer stands, so that bits do not
/// depend on timing. A forked child inherits both it and the permission.
bool may_use_amx();

}  // namespace ranvier::runtime
