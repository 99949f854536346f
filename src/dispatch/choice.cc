#include "dispatch/choice.h"

#include <utility>

#include "dispatch/arguments.h"
#include "runtime/log.h"

namespace ranvier {
namespace dispatch {
namespace {

Choice choose_by_name(const Problem& problem, std::string_view wanted, const runtime::Cpu& cpu) {
  const auto entries = look_up(problem.op).candidates;
  std::vector<std::string_view> names;
  for (const CandidateEntry& entry : entries) names.push_back(entry.name);
  const CandidateEntry& entry = entries[detail::index_of_name(names, wanted, "candidate")];
  ops::Offer offer = entry.plan(problem, cpu);
  if (!offer.computation) fail("the candidate \"", wanted, "\" refuses: ", offer.refusal);
  return {entry.name, std::move(offer)};
}

Algorithm wanted_algorithm(const Problem& problem, const Preferences& preferences) {
  const auto* options = std::get_if<ConvOptions>(&problem.options);
  if (options == nullptr) return Algorithm::automatic;
  return options->algorithm == Algorithm::automatic ? preferences.algorithm : options->algorithm;
}

void log_offer(const Problem& problem, std::string_view candidate, const ops::Offer& offer) {
  if (offer.computation) {
    runtime::log("plan ", problem.op, ": ", candidate, " expects ",
                 static_cast<float>(offer.computation->needs().cycles), " cycles");
  } else {
    runtime::log("plan ", problem.op, ": ", candidate, " refuses: ", offer.refusal);
  }
}

}  // namespace

Choice choose(const Problem& problem, std::string_view forced, const Preferences& preferences) {
  const runtime::Cpu cpu = runtime::detect_cpu(preferences.isa);
  if (forced.empty() && preferences.backend == Backend::reference) forced = "reference";
  if (!forced.empty()) return choose_by_name(problem, forced, cpu);

  const Algorithm wanted = wanted_algorithm(problem, preferences);
  const auto entries = look_up(problem.op).candidates;
  Choice best;
  std::pair<bool, double> best_rank;
  for (const CandidateEntry& entry : entries.first(entries.size() - 1)) {
    ops::Offer offer = entry.plan(problem, cpu);
    if (verbose() == Verbosity::plans) log_offer(problem, entry.name, offer);
    if (!offer.computation) continue;
    // A direct candidate always exists, so asking for one is a guarantee.
    const bool unwanted = wanted != Algorithm::automatic && entry.algorithm != wanted;
    const std::pair rank(unwanted, offer.computation->needs().cycles);
    if (!best.offer.computation || rank < best_rank) {
      best = {entry.name, std::move(offer)};
      best_rank = rank;
    }
  }
  if (!best.offer.computation) fail("no candidate computes ", problem);
  return best;
}

}  // namespace dispatch

std::vector<Candidate> candidates(const Problem& problem) {
  return dispatch::naming(problem.op, [&] {
    const dispatch::OperatorEntry found = dispatch::look_up(problem.op);
    Problem completed = problem;
    dispatch::complete(completed, *found.family);
    const bool empty = completed.outputs[0].element_count() == 0;
    const runtime::Cpu cpu = runtime::detect_cpu(isa());
    std::vector<Candidate> result;
    for (const dispatch::CandidateEntry& entry : found.candidates) {
      result.push_back({entry.name, std::string(empty ? "" : entry.plan(completed, cpu).refusal)});
    }
    return result;
  });
}

}  // namespace ranvier
