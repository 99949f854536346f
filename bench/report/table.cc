#include <cmath>
#include <iomanip>

#include "report/report.h"
#include "text.h"

namespace ranvier::bench {
namespace {

// With a space between them, the columns take 120 characters. Each peer takes the room for its own
// from the name and the shape.
constexpr std::size_t table_width = 120;
constexpr std::size_t heading_width = 23;
constexpr std::size_t candidate_width = 16;

/// A figure, right-aligned.
std::string cell(std::string_view text, int width) { return concat(" ", std::setw(width), text); }

/// `text` in exactly `width` characters. What is too long loses its middle.
std::string fit(std::string_view text, std::size_t width) {
  std::vector<std::size_t> starts;  // Of each UTF-8 character.
  for (std::size_t i = 0; i < text.size(); ++i) {
    if ((static_cast<unsigned char>(text[i]) & 0xC0U) != 0x80U) starts.push_back(i);
  }
  if (starts.size() <= width) return concat(text, std::string(width - starts.size(), ' '));
  const std::size_t tail = width / 2;
  return concat(text.substr(0, starts[width - tail - 1]), "~",
                text.substr(starts[starts.size() - tail]));
}

std::string fixed(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

std::string three_digits(double value) {
  return fixed(value, value < 10 ? 2 : value < 100 ? 1 : 0);
}

std::string duration(double seconds) {
  for (const char* unit : {" s", " ms", " us"}) {
    if (seconds >= 1) return three_digits(seconds) + unit;
    seconds *= 1000;
  }
  return three_digits(seconds) + " ns";
}

std::string ratio(double value) { return three_digits(value) + "x"; }

std::string counted(int count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

class Table final : public Report {
 public:
  Table(std::ostream& out, const Conditions& conditions)
      : out_(out), all_candidates_(conditions.method.all_candidates) {
    out_ << "Ranvier " << version();
    for (const auto& peer : conditions.peers)
      out_ << (&peer == conditions.peers.data() ? " beside " : " and ") << peer.name << " "
           << peer.version;
    if (conditions.peers.empty()) out_ << ", with no peer to compare with";
    out_ << "\n"
         << conditions.cpu << ", " << name(isa()) << ", " << counted(num_threads(), "thread")
         << ", measured float32 peak " << three_digits(conditions.peak_flops / 1e9) << " GFLOP/s"
         << (conditions.method.cache == Cache::cold ? ", weights out of cache" : "")
         << (backend() != Backend::automatic ? concat(", back end ", name(backend())) : "")
         << (tuning() == Tuning::on ? ", tuned" : "") << "\n";
  }

  void begin_suite(const std::string& title, const std::vector<std::string>& peers) override {
    peers_ = peers;
    std::string headings = cell("Ranvier", 8);
    for (const std::string& peer : peers_) headings += cell(peer, 8);
    if (!peers_.empty()) headings += cell("speed-up", 8);
    out_ << "\n" << title << "\n";
    row(fit("name", name_width() + 1) + "shape", "candidate",
        headings + cell("GFLOP/s", 7) + cell("limit", 5) + cell("error", 6));
    out_ << std::string(table_width, '-') << "\n" << std::flush;
  }

  void add(const Result& result) override {
    std::string label = label_of(result.subject);
    for (const Timing& timing : result.candidates) {
      row(label, timing.method, figures(result, timing));
      label = "";
      if (&timing == &result.ours() && result.candidates.size() > 1) {
        label = concat("  chosen: ", ratio(result.chosen_over_best()), " the best time");
      }
    }
    if (!result.timed()) row(label, "skipped", figures(result, {}));
    for (const auto& refusal : result.refusals) out_ << "  " << refusal << "\n";
    for (const auto& remark : result.remarks) out_ << "  " << remark << "\n";
    for (const Timing& timing : result.wrong()) {
      out_ << "  WRONG: " << timing.library << " (" << timing.method
           << "): " << timing.verdict.fault << "\n";
    }
    out_ << std::flush;
  }

  void add(const Summary& summary) override {
    out_ << std::string(table_width, '-') << "\n";
    line("Checked", concat(counted(summary.timed, "problem"), " against float64: ",
                           summary.wrong == 0 ? "none" : concat(summary.wrong), " wrong"));
    for (const Comparison& comparison : summary.by_peer) add(comparison, summary.timed);
    if (summary.by_peer.size() > 1 && summary.comparison) add(*summary.comparison, summary.timed);
    if (summary.by_peer.empty() && summary.timed > 0) line("Total time", duration(summary.seconds));
    if (all_candidates_) {
      line("Choice of candidate",
           concat("within 10% of the best on ", summary.well_chosen, " of ", summary.timed, " (",
                  fixed(100.0 * summary.well_chosen / summary.timed, 0), "%)"));
    }
    summarized_ = true;
  }

  void finish() override {
    if (!summarized_) return;
    out_ << "\n64>128: channels in and out; k kernel, s stride, d dilation, g groups, b batch; "
            "*N: counts N times in the total.\n"
            "limit: speed as a share of the arithmetic peak, or of a plain copy if that is slower. "
            "Winograd passes 100%\n"
            "because it multiplies less. error: the largest difference from float64, over the "
            "largest output.\n"
            "speed-up: over the faster peer.\n";
  }

 private:
  /// A problem with no name shows the text that reproduces it, on a line of its own if need be.
  std::string label_of(const Case& c) {
    if (!c.name.empty()) {
      const std::string count = c.repeats == 1 ? "" : concat(" *", c.repeats);
      return concat(fit(c.name + count, name_width()), " ", fit(c.shape, shape_width()));
    }
    if (c.text.size() <= label_width()) return c.text;
    out_ << c.text << "\n";
    return "";
  }

  std::size_t peer_columns() const { return peers_.empty() ? 0 : peers_.size() + 1; }
  std::size_t name_width() const { return 28 - 3 * peer_columns(); }
  std::size_t shape_width() const { return 44 - 6 * peer_columns(); }
  std::size_t label_width() const { return name_width() + 1 + shape_width(); }

  /// Dashes stand for whatever `timing` lacks.
  std::string figures(const Result& result, const Timing& timing) const {
    const double seconds = timing.seconds;
    const auto& [error, fault] = timing.verdict;
    std::string text = cell(seconds > 0 ? duration(seconds) : "-", 8);
    for (const std::string& library : peers_) {
      const Timing* const peer = result.peer(library);
      text += cell(peer != nullptr ? duration(peer->seconds) : "-", 8);
    }
    if (!peers_.empty()) {
      text += cell(result.peers.empty() ? "-" : ratio(result.best_peer().seconds / seconds), 8);
    }
    const bool has_limit = result.limit_seconds > 0;
    text +=
        cell(has_limit && result.flops > 0 ? three_digits(result.flops / seconds / 1e9) : "-", 7);
    text += cell(has_limit ? fixed(100 * result.limit_seconds / seconds, 0) + "%" : "-", 5);
    return text + cell(!fault.empty() ? "WRONG"
                       : !has_limit   ? "-"
                       : error == 0   ? "0"
                                      : concat(std::scientific, std::setprecision(0), error),
                       6);
  }

  void row(std::string_view label, std::string_view candidate, std::string_view cells) {
    out_ << fit(label, label_width()) << " " << fit(candidate, candidate_width) << cells << "\n";
  }

  void line(std::string_view heading, std::string_view text) {
    out_ << fit(heading, heading_width) << text << "\n";
  }

  void add(const Comparison& comparison, int timed) {
    const auto& [peer, problems, ours, theirs, mean, lowest_speedup, lowest, dense_3x3_mean,
                 with_room_mean, with_room] = comparison;
    line(concat("Beside ", peer),
         problems == timed ? "on all of them" : concat("on ", problems, " of them"));
    line("  Total time", concat("Ranvier ", duration(ours), ", ", peer, " ", duration(theirs), ": ",
                                ratio(theirs / ours), " as fast"));
    line("  Geometric mean",
         ratio(mean) + (dense_3x3_mean ? concat(", and ", ratio(*dense_3x3_mean),
                                                " on dense 3x3 convolutions of stride 1")
                                       : ""));
    if (with_room_mean) {
      line("  Where there is room", concat(ratio(*with_room_mean), " on the ", with_room,
                                           " where it takes over ", near_copy, "x a copy's time"));
    }
    line("  Lowest speed-up",
         concat(ratio(lowest_speedup), " on ",
                fit(lowest->name.empty() ? lowest->text : concat(lowest->name, ", ", lowest->shape),
                    84)));
  }

  std::ostream& out_;
  std::vector<std::string> peers_;
  bool all_candidates_;
  bool summarized_ = false;
};

}  // namespace

std::unique_ptr<Report> table_report(std::ostream& out, const Conditions& conditions) {
  return std::make_unique<Table>(out, conditions);
}

}  // namespace ranvier::bench
