#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "input/command_line.h"
#include "input/reader.h"
#include "measure/overhead.h"
#include "report/report.h"
#include "text.h"

namespace ranvier::bench {
namespace {

enum ExitStatus : std::uint8_t { all_right = 0, wrong_result = 1, could_not_run = 2 };

/// A line on the terminal that says what is running, for as long as it lives.
class Progress {
 public:
  explicit Progress(const std::string& text) { show(text); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { show(""); }

 private:
  static void show(const std::string& text) {
    if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\033[K" << text.substr(0, 79);
  }
};

std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
  }
  return "unnamed CPU";
}

Conditions conditions_of(Runner& runner) {
  Conditions conditions{cpu_name(), runner.peak_flops(DataType::float32), {}, runner.method()};
  for (const auto& peer : runner.peers())
    conditions.peers.push_back({peer->name(), peer->version()});
  return conditions;
}

/// Applies the restrictions to Ranvier, and gives those that the peers must match.
Restrictions restrict_ranvier(Restrictions restrictions) {
  set_num_threads(restrictions.threads);
  if (const auto cap = restrictions.max_isa) {
    if (std::ranges::count(supported_isas(), *cap) == 0)
      fail("--isa: this CPU has no ", name(*cap));
    set_max_isa(*cap);
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
  if (restrictions.max_isa || std::getenv("RANVIER_MAX_ISA") != nullptr)
    restrictions.max_isa = isa();
  if (isa() == supported_isas().back()) restrictions.max_isa.reset();
  return restrictions;
}

std::vector<std::string> peers_for(const Suite& suite, const Peers& peers) {
  std::vector<std::string> names;
  for (const auto& peer : peers) {
    if (std::ranges::any_of(suite.cases, [&](const Case& c) { return peer->covers(c); }))
      names.push_back(peer->name());
  }
  return names;
}

std::vector<Result> run_suite(const Suite& suite, Runner& runner, Report& report) {
  std::vector<Result> results;
  for (const Case& c : suite.cases) {
    {
      const Progress progress(
          concat("[", results.size() + 1, "/", suite.cases.size(), "] ", c.text));
      results.push_back(runner.run(c));
    }
    report.add(results.back());
  }
  return results;
}

ExitStatus benchmark(const Request& request) {
  const Restrictions restrictions = restrict_ranvier(request.restrictions);
  if (request.backend) set_backend(*request.backend);
  if (request.tune) set_tuning(Tuning::on);
  std::vector<Suite> suites = read_arguments(request.problems, request.modifiers);
  if (request.random_count > 0) {
    suites.push_back(draw_suite(request.random_count, request.seed, request.modifiers));
  }
  if (!request.match.empty()) keep_matches(suites, request.match);
  if (!request.method.candidate.empty()) check_candidate_name(request.method.candidate, suites);

  Peers peers = make_peers(restrictions);
  std::erase_if(peers, [&](const auto& peer) { return !peer->start(suites); });
  Runner runner(request.method, std::move(peers));
  const auto report = (request.json ? json_report : table_report)(std::cout, conditions_of(runner));
  int wrong = 0;
  for (const Suite& suite : suites) {
    report->begin_suite(suite.title, peers_for(suite, runner.peers()));
    const std::vector<Result> results = run_suite(suite, runner, *report);
    const Summary summary = summarize(results);
    report->add(summary);
    wrong += summary.wrong;
  }
  if (request.overhead) {
    const std::vector<Result> results = measure_overheads(runner);
    report->begin_suite("overhead", peers_in(results));
    for (const Result& result : results) report->add(result);
    wrong += summarize(results).wrong;
  }
  report->finish();

  if (wrong == 0) return all_right;
  std::cerr << "ranvier-bench: wrong results: " << wrong << "\n";
  return wrong_result;
}

}  // namespace
}  // namespace ranvier::bench

int main(int argc, char** argv) {
  using namespace ranvier::bench;
  try {
    const auto request = parse_command_line(argc, argv);
    return request ? benchmark(*request) : all_right;
  } catch (const std::exception& error) {
    std::cerr << "ranvier-bench: " << error.what() << "\n";
    return could_not_run;
  }
}
