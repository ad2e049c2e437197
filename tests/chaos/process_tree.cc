#include "tests/chaos/process_tree.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <thread>

#include "common/os/files.h"

namespace tenure::chaos {
namespace {

std::string ReadProcFile(pid_t pid, const char* name) {
  return ReadFile(absl::StrCat("/proc/", pid, "/", name)).value_or("");
}

}  // namespace

std::vector<pid_t> ListChildren(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code error;  // the process may exit at any time
  for (std::filesystem::directory_iterator thread(absl::StrCat("/proc/", parent, "/task"), error);
       thread != std::filesystem::directory_iterator(); thread.increment(error)) {
    const std::string child_list = ReadFile(thread->path() / "children").value_or("");
    for (const auto field : absl::StrSplit(child_list, ' ', absl::SkipEmpty())) {
      if (pid_t child = 0; absl::SimpleAtoi(field, &child)) children.push_back(child);
    }
  }
  return children;
}

std::vector<pid_t> ListDescendants() {
  std::vector<pid_t> descendants = ListChildren(getpid());
  for (std::size_t i = 0; i < descendants.size(); ++i) {  // NOLINT(*-loop-convert): it grows
    const std::vector<pid_t> children = ListChildren(descendants[i]);
    descendants.insert(descendants.end(), children.begin(), children.end());
  }
  return descendants;
}

std::string ReadCommandLine(pid_t pid) {
  std::string command_line = ReadProcFile(pid, "cmdline");
  std::ranges::replace(command_line, '\0', ' ');
  return command_line;
}

std::uint64_t ReadAnonymousBytes(pid_t pid) {
  constexpr std::string_view kField = "RssAnon:";
  const std::string status = ReadProcFile(pid, "status");
  const std::size_t offset = status.find(kField);
  if (offset == std::string::npos) return 0;
  return std::strtoull(&status[offset + kField.size()], nullptr, 10) * 1024;
}

Process SpawnProgram(const std::vector<std::string>& arguments, int error_fd) {
  const absl::StatusOr<pid_t> pid =
      SpawnProcess({.executable = GetExecutableDirectory() / arguments.at(0),
                    .arguments = arguments,
                    .descriptors = {kNullDevice, kNullDevice, error_fd}});
  if (!pid.ok()) throw std::runtime_error(std::string(pid.status().message()));
  return Process::Open(*pid).value();
}

int ReapChild(const Process& child) {
  const siginfo_t exit = child.Reap().value();
  return exit.si_code == CLD_EXITED ? exit.si_status : 128 + exit.si_status;
}

void PauseDescendants(std::chrono::milliseconds duration) {
  std::map<pid_t, Process> paused;
  // Repeated, because a process may start another before it is stopped.
  for (bool has_new_process = true; has_new_process;) {
    has_new_process = false;
    for (const pid_t pid : ListDescendants()) {
      if (paused.contains(pid)) continue;
      absl::StatusOr<Process> process = Process::Open(pid);
      if (!process.ok()) continue;
      process->SendSignal(SIGSTOP);
      paused.emplace(pid, *std::move(process));
      has_new_process = true;
    }
  }
  std::this_thread::sleep_for(duration);
  for (const auto& [pid, process] : paused) process.SendSignal(SIGCONT);
}

}  // namespace tenure::chaos
