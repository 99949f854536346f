#include <nlohmann/json.hpp>

#include "report/report.h"

namespace ranvier::bench {
namespace {

using Json = nlohmann::ordered_json;

Json timings_json(const std::vector<Timing>& timings) {
  Json list = Json::array();
  for (const auto& [library, method, seconds, verdict] : timings) {
    list.push_back({{"library", library},
                    {"method", method},
                    {"seconds", seconds},
                    {"error", verdict.error},
                    {"fault", verdict.fault.empty() ? Json() : Json(verdict.fault)}});
  }
  return list;
}

Json comparison_json(const Comparison& comparison) {
  Json entry = {{"compared", comparison.problems},
                {"total_speedup", comparison.peer_seconds / comparison.our_seconds},
                {"geometric_mean", comparison.geometric_mean}};
  if (comparison.dense_3x3_mean) entry["dense_3x3_mean"] = *comparison.dense_3x3_mean;
  if (comparison.with_room_mean) {
    entry["with_room"] = {{"compared", comparison.with_room},
                          {"geometric_mean", *comparison.with_room_mean}};
  }
  entry["worst"] = {{"name", comparison.lowest->name},
                    {"problem", comparison.lowest->text},
                    {"speedup", comparison.lowest_speedup}};
  return entry;
}

class JsonReport final : public Report {
 public:
  JsonReport(std::ostream& out, const Conditions& conditions)
      : out_(out), all_candidates_(conditions.method.all_candidates) {
    root_ = {{"version", version()},
             {"cpu", conditions.cpu},
             {"isa", name(isa())},
             {"threads", num_threads()},
             {"backend", name(backend())},
             {"tuned", tuning() == Tuning::on},
             {"cold", conditions.method.cache == Cache::cold},
             {"peak_gflops", conditions.peak_flops / 1e9},
             {"peers", Json::object()},
             {"suites", Json::array()}};
    for (const auto& peer : conditions.peers) root_["peers"][peer.name] = peer.version;
  }

  void begin_suite(const std::string& title, const std::vector<std::string>& /*peers*/) override {
    root_["suites"].push_back({{"title", title}, {"results", Json::array()}});
  }

  void add(const Result& result) override {
    const Case& c = result.subject;
    Json entry = {{"name", c.name},
                  {"repeats", c.repeats},
                  {"kind", c.kind->name},
                  {"problem", c.text},
                  {"shape", c.shape},
                  {"flops", result.flops},
                  {"limit_seconds", result.limit_seconds},
                  {"candidates", timings_json(result.candidates)},
                  {"peers", timings_json(result.peers)},
                  {"refusals", result.refusals},
                  {"remarks", result.remarks}};
    if (!result.peers.empty()) entry["speedup"] = result.speedup();
    for (const Timing& peer : result.peers)
      entry["speedups"][peer.library] = peer.seconds / result.ours().seconds;
    if (all_candidates_) entry["chosen_over_best"] = result.chosen_over_best();
    root_["suites"].back()["results"].push_back(entry);
  }

  void add(const Summary& summary) override {
    Json entry = {{"timed", summary.timed}, {"wrong", summary.wrong}, {"seconds", summary.seconds}};
    if (summary.comparison) entry.update(comparison_json(*summary.comparison));
    for (const Comparison& comparison : summary.by_peer)
      entry["peers"][comparison.peer] = comparison_json(comparison);
    if (all_candidates_) entry["within_10_percent"] = summary.well_chosen;
    root_["suites"].back()["summary"] = entry;
  }

  void finish() override {
    out_ << root_.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) << "\n";
  }

 private:
  std::ostream& out_;
  bool all_candidates_;
  Json root_;
};

}  // namespace

std::unique_ptr<Report> json_report(std::ostream& out, const Conditions& conditions) {
  return std::make_unique<JsonReport>(out, conditions);
}

}  // namespace ranvier::bench
