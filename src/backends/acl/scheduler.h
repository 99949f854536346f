#pragma once

#include "runtime/team.h"

namespace ranvier::backends::acl {

/// While this lives, the work that this thread gives ACL runs on `team`. If the host has set a
/// scheduler of its own, that one stays, and runs the work instead.
class OnTeam {
 public:
  explicit OnTeam(const runtime::Team* team);
  OnTeam(const OnTeam&) = delete;
  OnTeam& operator=(const OnTeam&) = delete;
  ~OnTeam();

 private:
  const runtime::Team* outer_;
};

/// The threads that ACL now sizes its workspaces for.
int scheduler_threads();

}  // namespace ranvier::backends::acl
