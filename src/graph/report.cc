// A profile as text.

#include <iomanip>
#include <locale>
#include <sstream>

#include "core/message.h"
#include "core/steps.h"
#include "ranvier/graph.h"

namespace ranvier {
namespace {

/// A user's label, with no character that could break a line or steer a terminal.
std::string printable(std::string text) {
  for (char& each : text)
    each = static_cast<unsigned char>(each) < ' ' || each == '\x7F' ? ' ' : each;
  return text;
}

std::ostringstream plain_stream() {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::fixed;
  return out;
}

double percent(double part, double whole) { return whole > 0 ? 100 * part / whole : 0; }

}  // namespace

std::string NodeProfile::fused_name() const {
  std::string text(name(problem.op));
  Steps(problem.options).for_each(0, [&](const Step& step, int) {
    text += concatenate(
        "+", step.kind == StepKind::activation ? name(step.activation.kind) : name(step.kind));
  });
  return text;
}

std::string to_table(List<NodeProfile> profile) {
  double total = 0;
  double limit = 0;
  for (const NodeProfile& node : profile) {
    total += node.seconds;
    limit += node.limit_seconds;
  }
  std::ostringstream out = plain_stream();
  const auto start_row = [&](double seconds, double own_limit) {
    out << std::right << std::setprecision(1) << std::setw(10) << 1e6 * seconds << std::setw(6)
        << percent(seconds, total) << "%" << std::setprecision(0) << std::setw(6)
        << percent(own_limit, seconds) << "%  " << std::left;
  };
  out << "        us  share  limit  operator                      kernel          output           "
         "     node\n";
  for (const NodeProfile& node : profile) {
    start_row(node.seconds, node.limit_seconds);
    out << std::setw(29) << node.fused_name() << " " << std::setw(15) << node.candidate << " "
        << std::setw(21) << to_string(node.problem.outputs[0].shape()) << " "
        << printable(node.label) << "\n";
  }
  start_row(total, limit);
  out << "in " << profile.size() << " nodes\n";
  return out.str();
}

std::string to_trace(List<NodeProfile> profile) {
  std::ostringstream out = plain_stream();
  out << std::setprecision(3) << R"({"traceEvents": [)";
  for (const NodeProfile& node : profile) {
    out << (&node == profile.data() ? "\n" : ",\n") << R"({"ph": "X", "pid": 1, "tid": 1, "name": )"
        << std::quoted(node.fused_name()) << R"(, "ts": )" << 1e6 * node.start_seconds
        << R"(, "dur": )" << 1e6 * node.seconds << R"(, "args": {"node": )"
        << std::quoted(printable(node.label)) << R"(, "kernel": )" << std::quoted(node.candidate)
        << R"(, "percent of the limit": )" << percent(node.limit_seconds, node.seconds)
        << R"(, "problem": )" << std::quoted(to_string(node.problem)) << "}}";
  }
  out << "\n]}\n";
  return out.str();
}

}  // namespace ranvier
