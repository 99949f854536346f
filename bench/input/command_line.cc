#include "input/command_line.h"

#include <CLI/CLI.hpp>

#include "text.h"

namespace ranvier::bench {
namespace {

void add_problem_options(CLI::App& app, Modifiers& modifiers) {
  const std::string group = "Problems (these may also stand in a file)";
  std::vector<CLI::Option*> earlier_kinds;
  for (const Kind* kind : kind_list()) {
    const auto select = [&modifiers, kind] { modifiers.kind = kind; };
    auto* flag = app.add_flag_callback(concat("--", kind->name), select, std::string(kind->help));
    for (auto* other : earlier_kinds) flag->excludes(other);
    earlier_kinds.push_back(flag->group(group)->option_text(" "));
  }
  for (const auto& [name, value, help] : modifier_list()) {
    const std::string names = concat("--", name, name == "stag" ? ",--tag" : "");
    app.add_option(names, modifiers.*value, std::string(help))->group(group);
  }
}

}  // namespace

std::optional<Request> parse_command_line(int argc, const char* const* argv) {
  Request request;
  Method& method = request.method;
  CLI::App app("Checks Ranvier's results, and times it beside other libraries.", "ranvier-bench");
  app.footer("Example: ranvier-bench bench/suites/conv/resnet18.txt 128x768:768x3072");
  app.set_version_flag("--version", std::string(version()));

  auto* problems =
      app.add_option("problems", request.problems, "benchdnn's problem strings, and files of them");
  auto* random = app.add_option("--random", request.random_count, "Draw this many problems")
                     ->check(CLI::Range(1, 1'000'000));
  app.add_option("--seed", request.seed, "The seed for --random")->needs(random);
  app.add_flag("--json", request.json, "Print JSON instead of a table");
  app.add_option("--threads", request.restrictions.threads, "The threads of every library")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.add_option_function<std::string>(
      "--isa",
      [&](const std::string& text) { request.restrictions.max_isa = parse<Isa>(text, "--isa"); },
      "Hold every library to an instruction set, such as avx2");
  app.add_flag_callback(
      "--cold", [&] { method.cache = Cache::cold; }, "Keep weights out of cache, as in a model");
  auto* candidate = app.add_option("--candidate", method.candidate, "Force one of Ranvier's");
  app.add_flag("--candidates", method.all_candidates, "Time all of Ranvier's side by side")
      ->excludes(candidate);
  app.add_option_function<std::string>(
         "--backend",
         [&](const std::string& text) { request.backend = parse<Backend>(text, "--backend"); },
         "Have Ranvier use a back end where it can, such as xsmm")
      ->excludes(candidate);
  app.add_flag("--tune", request.tune, "Have Ranvier choose by timing its candidates")
      ->excludes(candidate);
  app.add_flag("--overhead", request.overhead, "Time planning, and runs of one element")
      ->excludes(candidate);
  auto* rounds = app.add_option("--rounds", method.schedule.rounds, "The least number of rounds")
                     ->check(CLI::Range(7, 10'000))
                     ->capture_default_str();
  auto* seconds =
      app.add_option("--seconds", method.schedule.seconds, "The least time to spend on a problem")
          ->check(CLI::Range(0.0, 3600.0))
          ->capture_default_str();
  app.add_flag_callback(
         "--quick", [&] { method.schedule = {.rounds = 3, .seconds = 0.015}; },
         "Three short rounds: a rough figure, for tuning")
      ->excludes(rounds, seconds);
  app.add_option("--match", request.match, "Only the problems with this in their name or options");
  app.add_option("--torch", request.restrictions.python, "A Python that has PyTorch, or none");
  add_problem_options(app, request.modifiers);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return {};
  }
  if (problems->empty() && random->empty() && !request.overhead) {
    fail("nothing to do: give a problem, a file of them, --random or --overhead (see --help)");
  }
  method.schedule.threaded = request.restrictions.threads > 1;
  return request;
}

}  // namespace ranvier::bench
