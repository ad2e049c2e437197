#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

namespace tenure::scenarios {

using Command = std::vector<std::string>;

// Makes this process the parent of orphans, such as daemons and the workers of a killed raylet, so
// that ListDescendants finds them.
void BecomeSubreaper();
// Returns the live processes that `ancestor` started, directly or indirectly.
std::vector<pid_t> ListDescendants(pid_t ancestor);
std::vector<pid_t> ListDescendants();
// Returns the descendants of this process whose executable's file name is `name`.
std::vector<pid_t> ListDescendantsNamed(const std::string& name);
bool IsAlive(pid_t pid);
Command GetCommandLine(pid_t pid);
std::size_t CountOpenDescriptors(pid_t pid);

// Signals a descendant of this process. Throws for any other, so a wrong ID can do no harm.
void SignalProcess(pid_t pid, int signal);
// These return once the signal has taken effect.
void KillProcess(pid_t pid);
void PauseProcess(pid_t pid);
void ResumeProcess(pid_t pid);
// Kills and reaps all descendants.
void KillDescendants();

std::string ReadFile(const std::filesystem::path& path);

struct CommandResult {
  int status;  // as a shell gives it: 128 + N for signal N
  std::string out;
  std::string err;
};

// A child process, with its output in files of the running test.
class ChildProcess {
 public:
  explicit ChildProcess(const Command& command);

  [[nodiscard]] pid_t pid() const { return pid_; }
  // These return the output so far.
  [[nodiscard]] std::string ReadStdout() const { return ReadFile(output_ + ".out"); }
  [[nodiscard]] std::string ReadStderr() const { return ReadFile(output_ + ".err"); }
  // Throws if the process does not exit within kTestTimeout.
  CommandResult Wait() const;

 private:
  pid_t pid_ = 0;
  std::string output_;
};

inline CommandResult RunCommand(const Command& command) { return ChildProcess(command).Wait(); }
// Throws unless the command succeeds.
std::string GetCommandOutput(const Command& command);

// The path of a program in the build's bin/.
std::string GetProgramPath(const std::string& name);
// The command that runs `subcommand` of tests/support/programs/scenario_driver.cc.
Command MakeDriverCommand(const std::string& subcommand);
// `first` followed by `second`.
Command ConcatCommands(Command first, const Command& second);

}  // namespace tenure::scenarios
