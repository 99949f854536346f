#pragma once

#include <cstdint>
#include <istream>
#include <string>
#include <string_view>
#include <vector>

#include "case.h"
#include "input/modifiers.h"

namespace ranvier::bench {

/// One descriptor, with its name if it has one. The modifiers hold no lists.
Case parse_case(std::string_view token, const Modifiers& modifiers = {});

/// The problems of one file. An error starts with `title` and the line's number.
Suite read_suite(std::istream& lines, const std::string& title, const Modifiers& initial = {});

/// A suite for each file among `arguments`, and one for each run of problem strings.
std::vector<Suite> read_arguments(const std::vector<std::string>& arguments,
                                  const Modifiers& modifiers);

/// Random problems of the modifiers' kind, or else convolutions.
Suite draw_suite(int count, std::uint64_t seed, Modifiers modifiers);

/// Drops the cases that have `text` neither in their name nor in the text that reproduces them.
void keep_matches(std::vector<Suite>& suites, const std::string& text);

}  // namespace ranvier::bench
