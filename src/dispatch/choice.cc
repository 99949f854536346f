#include "dispatch/choice.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include "dispatch/arguments.h"
#include "dispatch/tuning.h"
#include "runtime/log.h"

namespace ranvier {
namespace dispatch {
namespace {

/// No estimate is off by this much, so tuning does not wait for such a candidate.
constexpr double hopeless_ratio = 4;

/// A fast path may stage all that its windows step over, which an absurd stride makes absurd.
bool dwarfs_tensors(const ops::Needs& needs, const Problem& problem) {
  constexpr Index harmless_bytes = Index{64} << 20;
  constexpr Index bytes_per_element = 1024;
  if (needs.worker_bytes <= harmless_bytes) return false;
  const auto is_dwarfed = [&](const TensorDesc& desc) {
    return desc.element_count() < needs.worker_bytes / bytes_per_element;
  };
  return std::ranges::all_of(problem.inputs, is_dwarfed) &&
         std::ranges::all_of(problem.outputs, is_dwarfed);
}

ops::Offer ask(const ops::Candidate& candidate, const Problem& problem, const runtime::Cpu& cpu) {
  ops::Offer offer = candidate.plan(problem, cpu);
  if (offer.computation && candidate.backend != Backend::reference &&
      dwarfs_tensors(offer.computation->needs(), problem))
    return ops::refuse("its scratch memory would dwarf the tensors");
  return offer;
}

Choice choose_by_name(const Problem& problem, std::string_view wanted, const runtime::Cpu& cpu) {
  const Candidates all = candidates_of(problem.op, problem.device);
  std::vector<std::string_view> names;
  for (const ops::Candidate& each : all) names.push_back(each.name);
  const ops::Candidate& found =
      all[static_cast<int>(detail::index_of_name(names, wanted, "candidate"))];
  ops::Offer offer = ask(found, problem, cpu);
  if (!offer.computation) fail("the candidate \"", wanted, "\" refuses: ", offer.refusal);
  return {found.name, std::move(offer)};
}

Algorithm wanted_algorithm(const Problem& problem, const Preferences& preferences) {
  return std::visit(
      [&](const auto& options) {
        if constexpr (requires { options.algorithm; }) {
          return options.algorithm == Algorithm::automatic ? preferences.algorithm
                                                           : options.algorithm;
        }
        return Algorithm::automatic;
      },
      problem.options);
}

bool is_eligible(const ops::Candidate& candidate, const Problem& problem, const runtime::Cpu& cpu,
                 const Preferences& preferences) {
  if (candidate.backend == Backend::native || candidate.backend == preferences.backend) return true;
  if (candidate.backend == Backend::reference || preferences.backend != Backend::automatic)
    return false;
  return preferences.tuning == Tuning::on ||
         (candidate.wins != nullptr && candidate.wins(problem, cpu));
}

void log_offer(const Problem& problem, std::string_view candidate, const ops::Offer& offer) {
  if (offer.computation && !problem.device.is_cpu()) {
    runtime::log("plan ", problem.op, ": ", candidate, " accepts");
  } else if (offer.computation) {
    runtime::log("plan ", problem.op, ": ", candidate, " expects ",
                 static_cast<float>(offer.computation->needs().cycles), " cycles");
  } else {
    runtime::log("plan ", problem.op, ": ", candidate, " refuses: ", offer.refusal);
  }
}

/// A GPU's candidates are listed from the fastest to the most general.
Choice first_to_accept(const Problem& problem, const runtime::Cpu& cpu) {
  std::string_view refusal;
  for (const ops::Candidate& each : candidates_of(problem.op, problem.device)) {
    ops::Offer offer = each.plan(problem, cpu);
    if (verbose() == Verbosity::plans) log_offer(problem, each.name, offer);
    if (offer.computation) return {each.name, std::move(offer)};
    refusal = offer.refusal;
  }
  fail("the tensors are on ", problem.device, ", where ", refusal, ": ", problem);
}

/// An offer, and what it is ranked by: the lower, the better.
struct Ranked {
  Choice choice;
  /// How far it is from what was asked for. The algorithm counts most: a direct candidate always
  /// exists, so asking for one is a guarantee.
  int distance;
  /// Another library is eligible only where it was asked for, or is known to win.
  bool native;

  double cycles() const { return choice.offer.computation->needs().cycles; }
  auto rank() const { return std::tuple(distance, native, cycles()); }
};

std::vector<Ranked> collect_offers(const Problem& problem, const runtime::Cpu& cpu,
                                   const Preferences& preferences) {
  const Algorithm wanted = wanted_algorithm(problem, preferences);
  const Candidates all = candidates_of(problem.op, problem.device);
  std::vector<Ranked> offers;
  offers.reserve(static_cast<std::size_t>(all.size()));
  for (const ops::Candidate& each : all) {
    if (!is_eligible(each, problem, cpu, preferences)) continue;
    ops::Offer offer = ask(each, problem, cpu);
    if (verbose() == Verbosity::plans) log_offer(problem, each.name, offer);
    if (!offer.computation) continue;
    const bool other_algorithm = wanted != Algorithm::automatic && each.algorithm != wanted;
    const bool other_backend =
        preferences.backend != Backend::automatic && each.backend != preferences.backend;
    offers.push_back({{each.name, std::move(offer)},
                      (other_algorithm ? 2 : 0) + (other_backend ? 1 : 0),
                      each.backend == Backend::native});
  }
  return offers;
}

/// The offers that are as welcome as `best`, and might be faster.
std::vector<std::string_view> rivals_of(const Ranked& best, const std::vector<Ranked>& offers) {
  double cheapest = std::numeric_limits<double>::max();
  for (const Ranked& each : offers) {
    if (each.native && each.distance == best.distance) cheapest = std::min(cheapest, each.cycles());
  }
  std::vector<std::string_view> names;
  for (const Ranked& each : offers) {
    const bool hopeless = each.native && each.cycles() > hopeless_ratio * cheapest;
    if (each.distance == best.distance && !hopeless) names.push_back(each.choice.candidate);
  }
  return names;
}

}  // namespace

Choice choose(const Problem& problem, std::string_view forced, const Preferences& preferences) {
  const runtime::Cpu cpu = runtime::detect_cpu(preferences.isa);
  if (!forced.empty()) return choose_by_name(problem, forced, cpu);
  if (!problem.device.is_cpu()) return first_to_accept(problem, cpu);
  if (preferences.backend == Backend::reference) return choose_by_name(problem, "reference", cpu);

  std::vector<Ranked> offers = collect_offers(problem, cpu, preferences);
  if (offers.empty()) return choose_by_name(problem, "reference", cpu);
  auto best = std::ranges::min_element(offers, {}, &Ranked::rank);
  if (preferences.tuning == Tuning::on) {
    best = std::ranges::find(offers, fastest(problem, rivals_of(*best, offers), preferences),
                             [](const Ranked& each) { return each.choice.candidate; });
  }
  return std::move(best->choice);
}

}  // namespace dispatch

std::vector<Candidate> candidates(const Problem& problem) {
  return dispatch::naming(problem.op, [&] {
    Problem completed = problem;
    dispatch::complete(completed, dispatch::family_of(problem.op));
    const bool empty = dispatch::has_nothing_to_write(completed, dispatch::family_of(problem.op));
    const runtime::Cpu cpu = runtime::detect_cpu(isa());
    std::vector<Candidate> result;
    for (const ops::Candidate& each : dispatch::candidates_of(problem.op, problem.device)) {
      result.push_back(
          {each.name, std::string(empty ? "" : dispatch::ask(each, completed, cpu).refusal)});
    }
    return result;
  });
}

}  // namespace ranvier
