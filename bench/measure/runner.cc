#include "measure/runner.h"

#include <set>
#include <utility>

#include "measure/limits.h"
#include "measure/ranvier_contender.h"
#include "measure/reference_checker.h"
#include "ranvier/plan.h"
#include "text.h"

namespace ranvier::bench {
namespace {

std::vector<double> time_contenders(const Contenders& contenders, const Schedule& schedule) {
  std::vector<Job> jobs;
  for (const auto& contender : contenders) {
    jobs.emplace_back([&one = *contender](Turn turn) { return one.time(turn); });
  }
  return median_seconds(jobs, schedule);
}

std::unique_ptr<Contender> fastest(Contenders setups, bool threaded) {
  if (setups.size() == 1) return std::move(setups.front());
  const auto times = time_contenders(setups, {.rounds = 3, .seconds = 0.02, .threaded = threaded});
  return std::move(*(setups.begin() + (std::ranges::min_element(times) - times.begin())));
}

/// Without VNNI, x86's fastest product of bytes saturates at 16 bits. Peers use it, and say so.
void excuse_saturation(Result& result) {
  const bool lacks_vnni = isa() == Isa::baseline || isa() == Isa::avx2 || isa() == Isa::avx512;
  if (!lacks_vnni || !result.subject.multiplies_integers()) return;
  for (Timing& peer : result.peers) {
    if (peer.verdict.fault.empty()) continue;
    result.remarks.push_back(
        concat(peer.library, " saturates without VNNI: ", std::exchange(peer.verdict.fault, {})));
  }
}

}  // namespace

Runner::Runner(Method method, Peers peers) : method_(std::move(method)), peers_(std::move(peers)) {}

double Runner::peak_flops(DataType type) {
  if (!peaks_.contains(type)) peaks_[type] = measure_peak_flops(type);
  return peaks_[type];
}

Contenders Runner::ranvier_contenders(const Data& data, Result& result) const {
  const Case& c = result.subject;
  Contenders contenders;
  const auto enter = [&](std::string_view candidate) {
    contenders.push_back(ranvier_contender(c, data, method_.cache, candidate));
    result.candidates.push_back({"Ranvier", contenders.back()->method()});
  };
  const Problem problem = planned_problem(c);
  const std::vector<Candidate> known = candidates(problem);

  if (method_.all_candidates) {
    const Plan chosen(problem);
    enter(chosen.candidate());
    for (const auto& [name, refusal] : known) {
      if (refusal.empty() && name != chosen.candidate() && name != "reference") enter(name);
    }
  } else if (method_.candidate.empty()) {
    enter({});
  } else {
    const auto forced = std::ranges::find(known, method_.candidate, &Candidate::name);
    const std::string refusal =
        forced != known.end() ? forced->refusal : "it is another operator's";
    if (refusal.empty()) {
      enter(method_.candidate);
    } else {
      result.refusals.push_back(concat(method_.candidate, " refuses: ", refusal));
    }
  }
  return contenders;
}

Contenders Runner::peer_contenders(const Data& data, Result& result) const {
  Contenders contenders;
  for (const auto& peer : peers_) {
    if (!peer->covers(result.subject)) continue;
    Contenders setups = peer->setups(result.subject, data, method_.cache);
    if (setups.empty()) {
      result.refusals.push_back(concat(peer->name(), " cannot compute this problem"));
      continue;
    }
    contenders.push_back(fastest(std::move(setups), method_.schedule.threaded));
    result.peers.push_back({peer->name(), contenders.back()->method()});
  }
  return contenders;
}

Result Runner::run(const Case& c) {
  Result result{.subject = c, .flops = flops(c)};
  const Data data(c);
  Contenders contenders = ranvier_contenders(data, result);
  if (contenders.empty()) return result;
  const std::size_t our_count = contenders.size();
  std::ranges::move(peer_contenders(data, result), std::back_inserter(contenders));
  const auto timing = [&](std::size_t i) -> Timing& {
    return i < our_count ? result.candidates[i] : result.peers[i - our_count];
  };

  std::vector<const Tensor*> outputs;
  for (const auto& contender : contenders) outputs.push_back(&contender->result());
  const auto judge_all = [&](auto checker) {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      timing(i).verdict = i < our_count
                              ? checker.judge(*outputs[i], *outputs.back(), Standard::contracts)
                              : checker.judge(*outputs[i], *outputs.front(), Standard::loose);
    }
  };
  if (c.kind->expect != nullptr) {
    judge_all(Checker(c, data));
  } else {
    judge_all(ReferenceChecker(c, data));
  }
  excuse_saturation(result);

  const std::vector<double> seconds = time_contenders(contenders, method_.schedule);
  for (std::size_t i = 0; i < seconds.size(); ++i) timing(i).seconds = seconds[i];
  contenders.clear();
  result.limit_seconds =
      std::max(result.flops / peak_flops(c.product_type()), measure_copy_seconds(bytes_moved(c)));
  return result;
}

void check_candidate_name(const std::string& candidate, const std::vector<Suite>& suites) {
  std::set<std::string_view> names;
  for (const Suite& suite : suites) {
    for (const Case& c : suite.cases) {
      for (const Candidate& known : candidates(c.problem)) names.insert(known.name);
    }
  }
  if (names.contains(candidate)) return;
  std::string list;
  for (const auto known : names) list += concat(" ", known);
  fail("--candidate: '", candidate, "' is unknown; these problems have:", list);
}

}  // namespace ranvier::bench
