#pragma once

#include <string_view>

#include "dispatch/catalog.h"
#include "dispatch/program.h"

namespace ranvier::dispatch {

struct Choice {
  std::string_view candidate;
  ops::Offer offer;
};

/// The candidate called `forced`, or if that is empty the best that the preferences allow.
/// The problem is complete and its output is not empty.
Choice choose(const Problem& problem, std::string_view forced, const Preferences& preferences);

}  // namespace ranvier::dispatch
