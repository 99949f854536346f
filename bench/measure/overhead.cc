#include "measure/overhead.h"

#include <utility>

#include "input/reader.h"
#include "measure/ranvier_contender.h"
#include "ranvier/plan.h"
#include "text.h"

namespace ranvier::bench {
namespace {

/// A family of problems. Each number that stands in for N gives a new one.
struct Family {
  const Kind* kind;
  std::string_view descriptor;
};

Case member(const Family& family, int number) {
  std::string descriptor(family.descriptor);
  descriptor.replace(descriptor.find('N'), 1, std::to_string(number));
  Modifiers modifiers;
  modifiers.kind = family.kind;
  return parse_case(descriptor, modifiers);
}

/// Each library plans the same shapes, taking turns, and sees each of them once.
Result time_planning(const Family& family, const Peers& peers) {
  constexpr int rounds = 9;
  constexpr int shapes_in_round = 8;
  std::vector<std::vector<double>> times(1 + peers.size());
  std::string candidate;
  for (int round = 0; round < rounds; ++round) {
    std::vector<Case> cases;
    cases.reserve(shapes_in_round);
    for (int i = 0; i < shapes_in_round; ++i) {
      cases.push_back(member(family, 20 + round * shapes_in_round + i));
    }
    for (const Case& c : cases) {
      Problem problem = planned_problem(c);
      const Stopwatch watch;
      const Plan plan(std::move(problem));
      times.front().push_back(watch.seconds());
      candidate = plan.candidate();
    }
    for (std::size_t peer = 0; peer < peers.size(); ++peer) {
      for (const Case& c : cases) {
        if (!peers[peer]->covers(c)) continue;
        if (const auto seconds = peers[peer]->time_planning(c)) times[1 + peer].push_back(*seconds);
      }
    }
  }

  Result result{.subject = member(family, 20)};
  result.subject.name = concat("new plan: ", family.kind->name);
  result.subject.text = result.subject.shape = family.descriptor;
  result.candidates = {{"Ranvier", candidate, median(times.front())}};
  for (std::size_t peer = 0; peer < peers.size(); ++peer) {
    if (times[1 + peer].empty()) continue;
    result.peers.push_back({peers[peer]->name(), "", median(times[1 + peer])});
  }
  return result;
}

Result time_tiny_run(const Family& family, Call call, std::string_view label, Runner& runner) {
  Case c = member(family, 1);
  c.call = call;
  c.name = concat(label, ": ", family.kind->name);
  Result result = runner.run(c);
  result.flops = result.limit_seconds = 0;
  return result;
}

}  // namespace

std::vector<Result> measure_overheads(Runner& runner) {
  std::vector<Result> results;
  for (const Family& family :
       {Family{&conv_kind, "mb1ic64ihNoc64kh3ph1"}, Family{&matmul_kind, "Nx768:768x768"},
        Family{&pool_kind, "mb1ic64ihNkh3sh2ph1"}, Family{&eltwise_kind, "1x64xNx56"}}) {
    results.push_back(time_planning(family, runner.peers()));
  }
  const Family conv{&conv_kind, "mbNic1ih1oc1kh1"};
  const Family matmul{&matmul_kind, "Nx1:1x1"};
  for (const Family& family : {conv, matmul, Family{&eltwise_kind, "N"}}) {
    results.push_back(time_tiny_run(family, Call::plan, "run a plan", runner));
  }
  for (const Family& family : {conv, matmul}) {
    results.push_back(time_tiny_run(family, Call::layer, "run a layer", runner));
    results.push_back(time_tiny_run(family, Call::one_call, "one call", runner));
  }
  return results;
}

}  // namespace ranvier::bench
