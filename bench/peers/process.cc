#include "peers/process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>
#include <utility>

#include "text.h"

namespace ranvier::bench {
namespace {

constexpr int memory_file = 3;

std::string cause(int error) { return std::generic_category().message(error); }

/// Repeats `move`, which is `pread` or `pwrite`, until it has moved all the bytes.
void move_all(auto move, const File& file, std::size_t offset, auto bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        move(file.number(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count <= 0) fail("a tensor could not be shared: ", cause(count < 0 ? errno : EIO));
    offset += static_cast<std::size_t>(count);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

}  // namespace

File::File(int number) : number_(number) {
  if (number < 0) fail("a file could not be opened: ", cause(errno));
}

File::~File() { close(number_); }

Coprocess::Coprocess(std::string label, std::vector<std::string> command, int patience)
    : label_(std::move(label)), patience_(patience), memory_(memfd_create("tensors", MFD_CLOEXEC)) {
  // Unlike a pipe, a socket can be written with no signal if its reader has gone.
  std::array ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  socket_.emplace(ends[0]);
  const File their_end(ends[1]);

  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, their_end.number(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, their_end.number(), STDOUT_FILENO);
  // An old C library leaves a file marked to close if it is copied onto its own number.
  const int spare = their_end.number() + memory_file;
  posix_spawn_file_actions_adddup2(&actions, memory_.number(), spare);
  posix_spawn_file_actions_adddup2(&actions, spare, memory_file);
  const int error = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(label_, " could not be started: ", cause(error));
}

Coprocess::~Coprocess() { stop(); }

int Coprocess::stop() {
  int status = 0;
  if (const pid_t running = std::exchange(id_, 0); running != 0) {
    kill(running, SIGKILL);
    waitpid(running, &status, 0);
  }
  return status;
}

std::string Coprocess::ask(std::string line) {
  if (id_ == 0 || !socket_) fail(label_, " has ended");
  const int socket = socket_->number();
  line += '\n';
  send(socket, line.data(), line.size(), MSG_NOSIGNAL);  // If this fails, so does the answer.

  constexpr std::size_t longest_answer = 1 << 20;
  std::string answer;
  while (!answer.ends_with('\n') && answer.size() < longest_answer) {
    pollfd waiting{.fd = socket, .events = POLLIN, .revents = 0};
    if (poll(&waiting, 1, patience_ * 1000) == 0) {
      stop();
      fail(label_, " gave no answer in ", patience_, " s");
    }
    std::array<char, 4096> buffer{};
    const ssize_t count = recv(socket, buffer.data(), buffer.size(), 0);
    if (count <= 0) {
      const int status = stop();
      if (WIFSIGNALED(status)) fail(label_, " was ended by signal ", WTERMSIG(status));
      fail(label_, " ended with status ", WEXITSTATUS(status));
    }
    answer.append(buffer.data(), static_cast<std::size_t>(count));
  }
  answer.pop_back();
  return answer;
}

void Coprocess::write(std::size_t offset, std::span<const std::byte> bytes) const {
  move_all(pwrite, memory_, offset, bytes);
}

void Coprocess::read(std::size_t offset, std::span<std::byte> bytes) const {
  move_all(pread, memory_, offset, bytes);
}

}  // namespace ranvier::bench
