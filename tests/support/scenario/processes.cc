#include "tests/support/scenario/processes.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <csignal>
#include <fstream>
#include <map>
#include <sstream>
#include <system_error>

#include "tests/support/scenario/wait_utils.h"
#include "tests/support/tasks/file_barrier.h"

namespace tenure::scenarios {
namespace {

namespace fs = std::filesystem;

fs::path GetProcPath(pid_t pid) { return fs::path("/proc") / std::to_string(pid); }

struct ProcessStat {
  char state = 'X';
  pid_t parent = 0;

  [[nodiscard]] bool alive() const { return state != 'X' && state != 'Z'; }
};

ProcessStat ReadProcessStat(pid_t pid) {
  ProcessStat stat;
  const std::string text = ReadFile(GetProcPath(pid) / "stat");
  const std::size_t name_end = text.rfind(')');
  if (name_end != std::string::npos) {
    std::istringstream(text.substr(name_end + 1)) >> stat.state >> stat.parent;
  }
  return stat;
}

void CheckProcess(bool condition, const std::string& what, pid_t pid) {
  if (!condition) throw std::runtime_error("process " + std::to_string(pid) + " " + what);
}

}  // namespace

void BecomeSubreaper() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

std::vector<pid_t> ListDescendants(pid_t ancestor) {
  std::multimap<pid_t, pid_t> children;
  for (const auto& entry : fs::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (std::isdigit(name.front()) == 0) continue;
    children.emplace(ReadProcessStat(std::stoi(name)).parent, std::stoi(name));
  }
  std::vector<pid_t> found{ancestor};
  for (std::size_t next = 0; next < found.size(); ++next) {
    const auto [first, last] = children.equal_range(found[next]);
    for (auto child = first; child != last; ++child) found.push_back(child->second);
  }
  std::erase_if(found, [&](pid_t pid) { return pid == ancestor || !IsAlive(pid); });
  return found;
}

std::vector<pid_t> ListDescendants() { return ListDescendants(getpid()); }

std::vector<pid_t> ListDescendantsNamed(const std::string& name) {
  std::vector<pid_t> found = ListDescendants();
  std::erase_if(found, [&](pid_t pid) {
    std::error_code ignored_error;
    return fs::read_symlink(GetProcPath(pid) / "exe", ignored_error).filename() != name;
  });
  return found;
}

bool IsAlive(pid_t pid) { return ReadProcessStat(pid).alive(); }

Command GetCommandLine(pid_t pid) {
  std::istringstream text(ReadFile(GetProcPath(pid) / "cmdline"));
  Command command;
  for (std::string argument; std::getline(text, argument, '\0');) command.push_back(argument);
  return command;
}

std::size_t CountOpenDescriptors(pid_t pid) {
  return std::distance(fs::directory_iterator(GetProcPath(pid) / "fd"), {});
}

void SignalProcess(pid_t pid, int signal) {
  pid_t ancestor = ReadProcessStat(pid).parent;
  while (ancestor > 0 && ancestor != getpid()) ancestor = ReadProcessStat(ancestor).parent;
  CheckProcess(ancestor == getpid(), "has exited, or was not started by this test", pid);
  kill(pid, signal);
}

void KillProcess(pid_t pid) {
  SignalProcess(pid, SIGKILL);
  CheckProcess(WaitUntil([&] { return !IsAlive(pid); }), "did not die", pid);
}

void PauseProcess(pid_t pid) {
  SignalProcess(pid, SIGSTOP);
  const auto all_stopped = [&] {
    return std::ranges::all_of(
        fs::directory_iterator(GetProcPath(pid) / "task"), [](const auto& thread) {
          const ProcessStat stat = ReadProcessStat(std::stoi(thread.path().filename()));
          return stat.state == 'T' || !stat.alive();
        });
  };
  CheckProcess(WaitUntil(all_stopped), "did not stop", pid);
}

void ResumeProcess(pid_t pid) { SignalProcess(pid, SIGCONT); }

void KillDescendants() {
  WaitUntil([] {
    for (pid_t pid : ListDescendants()) kill(pid, SIGKILL);
    pid_t reaped = 0;
    do reaped = waitpid(-1, nullptr, WNOHANG);
    while (reaped > 0);
    return reaped < 0;
  });
}

std::string ReadFile(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

ChildProcess::ChildProcess(const Command& command) : output_(FileBarrier::Create().path) {
  std::vector<char*> argv;
  for (const std::string& argument : command) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, (output_ + ".out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, 2, (output_ + ".err").c_str(), O_WRONLY | O_CREAT, 0600);
  // A shell's background job inherits an ignored SIGINT, and the child must not.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawnp(&pid_, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::system_error(error, std::generic_category(), command.front());
}

CommandResult ChildProcess::Wait() const {
  int status = 0;
  const bool has_exited = WaitUntil([&] { return waitpid(pid_, &status, WNOHANG) == pid_; });
  const std::string err = ReadStderr();
  CheckProcess(has_exited, "did not exit; its standard error: " + err, pid_);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), ReadStdout(), err};
}

std::string GetCommandOutput(const Command& command) {
  const CommandResult result = RunCommand(command);
  if (result.status == 0) return result.out;
  std::string command_line;
  for (const std::string& argument : command) command_line += argument + " ";
  throw std::runtime_error(command_line + "failed: " + result.err);
}

std::string GetProgramPath(const std::string& name) { return fs::path(TENURE_BIN_DIR) / name; }

Command MakeDriverCommand(const std::string& subcommand) {
  return {fs::read_symlink("/proc/self/exe").parent_path() / "scenario_driver", subcommand};
}

Command ConcatCommands(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace tenure::scenarios
