#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ranvier::bench {

/// An open file, which it closes.
class File {
 public:
  /// Throws the cause in `errno` if `number` is negative.
  explicit File(int number);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int number() const { return number_; }

 private:
  int number_;
};

/// A program that answers each line on its standard input with a line on its standard output. Its
/// file 3 is memory that both sides read and write.
class Coprocess {
 public:
  /// `label` stands for the program in errors. It is given `patience` seconds for each answer.
  Coprocess(std::string label, std::vector<std::string> command, int patience);
  Coprocess(const Coprocess&) = delete;
  Coprocess& operator=(const Coprocess&) = delete;
  ~Coprocess();

  pid_t id() const { return id_; }

  /// Throws if the program has ended or does not answer.
  std::string ask(std::string line);

  void write(std::size_t offset, std::span<const std::byte> bytes) const;
  void read(std::size_t offset, std::span<std::byte> bytes) const;

 private:
  /// Ends the program, and gives its status.
  int stop();

  std::string label_;
  int patience_;
  File memory_;
  std::optional<File> socket_;
  pid_t id_ = 0;
};

}  // namespace ranvier::bench
