#pragma once

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "measure/runner.h"
#include "report/summary.h"

namespace ranvier::bench {

/// What the figures were measured on, and how.
struct Conditions {
  struct Library {
    std::string name;
    std::string version;
  };

  std::string cpu;
  double peak_flops = 0;  ///< In float32.
  std::vector<Library> peers;
  Method method;
};

/// Takes results as they come.
class Report {
 public:
  Report() = default;
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  virtual ~Report() = default;

  /// `peers` are those that take part in it.
  virtual void begin_suite(const std::string& title, const std::vector<std::string>& peers) = 0;
  virtual void add(const Result& result) = 0;
  /// Sums up the results since `begin_suite`, where that means something.
  virtual void add(const Summary& summary) = 0;
  virtual void finish() = 0;
};

std::unique_ptr<Report> table_report(std::ostream& out, const Conditions& conditions);
std::unique_ptr<Report> json_report(std::ostream& out, const Conditions& conditions);

}  // namespace ranvier::bench
