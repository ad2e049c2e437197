#include "common/os/process.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <string_view>

#include "common/os/files.h"
#include "common/util/active_clock.h"

namespace tenure {
namespace {

namespace fs = std::filesystem;

// P_PIDFD, which glibc names only from 2.36.
constexpr auto kIdTypePidfd = static_cast<idtype_t>(3);
using std::chrono::milliseconds;

// Built before vfork: the child shares the parent's memory, so it must not allocate.
struct SpawnContext {
  const Command& command;
  std::vector<const char*> argv;
  std::vector<const char*> envp;
  std::vector<int> descriptors;
  pid_t parent_pid = getpid();
  volatile int error = 0;
};

std::vector<const char*> BuildEnvironment(const std::vector<std::string>& overrides) {
  const auto get_name = [](std::string_view entry) { return entry.substr(0, entry.find('=')); };
  std::map<std::string_view, const char*> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    variables.emplace(get_name(*entry), *entry);
  }
  for (const std::string& assignment : overrides) {
    variables.erase(get_name(assignment));
    if (get_name(assignment) != assignment) {
      variables.emplace(get_name(assignment), assignment.c_str());
    }
  }
  std::vector<const char*> envp;
  envp.reserve(variables.size() + 1);
  for (const auto& [name, entry] : variables) envp.push_back(entry);
  envp.push_back(nullptr);
  return envp;
}

bool RemapDescriptors(std::span<int> sources) {
  const auto count = static_cast<int>(sources.size());
  // Move the sources above the targets first, because one source may be another's target.
  for (int& source : sources) {
    if (source == kNullDevice) source = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (source >= 0 && source < count) source = fcntl(source, F_DUPFD_CLOEXEC, count);
    if (source < 0) return false;
  }
  for (int target = 0; target < count; ++target) {
    if (dup2(sources[static_cast<std::size_t>(target)], target) < 0) return false;
  }
  closefrom(count);
  return true;
}

[[noreturn]] void ExecChild(SpawnContext& context) {
  const Command& command = context.command;
  const struct sigaction default_action{};
  for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, &default_action, nullptr);
  if (command.detach == Command::DetachMode::kSession) setsid();
  if (command.detach == Command::DetachMode::kProcessGroup) setpgid(0, 0);
  if (command.kill_on_parent_thread_exit) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != context.parent_pid) _exit(127);
  }
  [[maybe_unused]] const int chdir_result = chdir(command.working_directory.c_str());
  if (RemapDescriptors(context.descriptors)) {
    for (const auto& [resource, soft_limit] : command.soft_limits) {
      rlimit limit{};
      if (getrlimit(resource, &limit) != 0) continue;
      limit.rlim_cur = std::min(soft_limit, limit.rlim_max);
      setrlimit(resource, &limit);
    }
    sigset_t empty_mask;
    sigemptyset(&empty_mask);
    pthread_sigmask(SIG_SETMASK, &empty_mask, nullptr);
    execve(command.executable.c_str(), const_cast<char* const*>(context.argv.data()),
           const_cast<char* const*>(context.envp.data()));
  }
  context.error = errno;
  _exit(127);
}

// posix_spawn cannot set a parent-death signal, and fork would copy the page tables.
[[gnu::noinline]] pid_t VforkChild(SpawnContext& context) {
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions): see above
  if (pid == 0) ExecChild(context);
  return pid;
}

bool IsExecutableFile(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0;
}

// Returns whether any of `poll_fds` became readable within `timeout`.
bool WaitUntilReadable(std::span<pollfd> poll_fds, milliseconds timeout) {
  return WaitWithActiveTimeout(timeout, [poll_fds](Time deadline) {
    return TEMP_FAILURE_RETRY(poll(poll_fds.data(), poll_fds.size(), ToPollTimeout(deadline))) > 0;
  });
}

absl::Status WaitForStartReport(const Process& service, const std::string& name, const Fd& ready,
                                milliseconds timeout) {
  std::array poll_fds = {pollfd{.fd = ready.get(), .events = POLLIN},
                         pollfd{.fd = service.pidfd().get(), .events = POLLIN}};
  if (!WaitUntilReadable(poll_fds, timeout)) {
    return absl::DeadlineExceededError(
        absl::StrCat(name, " was not ready after ", timeout.count() / 1000, " s"));
  }
  std::array<char, 8192> report{};  // a status code, then its message
  const ssize_t size = recv(ready.get(), report.data(), report.size(), MSG_DONTWAIT);
  if (size > 0) {
    return {static_cast<absl::StatusCode>(report[0]),
            absl::string_view(&report[1], static_cast<std::size_t>(size) - 1)};
  }
  const auto exit = service.WaitForExit(milliseconds(1000)) ? service.Reap() : std::nullopt;
  return absl::UnavailableError(
      absl::StrCat(name, " ", exit ? DescribeExit(*exit) : "ended", " before it was ready"));
}

}  // namespace

absl::StatusOr<pid_t> SpawnProcess(const Command& command) {
  const std::string error_prefix = "cannot run " + command.executable.string();
  if (access(command.executable.c_str(), X_OK) != 0) return SystemError(error_prefix);
  SpawnContext context{.command = command,
                       .envp = BuildEnvironment(command.environment),
                       .descriptors = command.descriptors};
  for (const std::string& argument : command.arguments) context.argv.push_back(argument.c_str());
  context.argv.push_back(nullptr);

  // The parent's signal handlers must not run in the child.
  sigset_t full_mask;
  sigset_t previous_mask;
  sigfillset(&full_mask);
  pthread_sigmask(SIG_SETMASK, &full_mask, &previous_mask);
  const pid_t pid = VforkChild(context);
  const int error = pid < 0 ? errno : context.error;
  if (pid > 0 && error != 0) waitpid(pid, nullptr, 0);
  pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
  if (error != 0) return absl::ErrnoToStatus(error, error_prefix);
  return pid;
}

// Probes instead of comparing versions, because distributions backport these calls.
absl::Status CheckKernelSupport() {
  const Fd pidfd(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  const char* failed_call = "pidfd_open";
  if (pidfd) {
    failed_call = "waitid(P_PIDFD)";
    siginfo_t unused{};
    // A kernel that knows P_PIDFD reports ECHILD, since a process is not its own child.
    waitid(kIdTypePidfd, static_cast<id_t>(pidfd.get()), &unused, WEXITED | WNOHANG);
  }
  const int error = errno;
  if (error != ENOSYS && error != EINVAL && error != EPERM) return absl::OkStatus();
  utsname system{};
  uname(&system);
  return absl::FailedPreconditionError(absl::StrCat(
      "Tenure requires Linux 5.4 or later, and a seccomp policy that allows the pidfd system "
      "calls: ",
      failed_call, " failed on Linux ", system.release, ": ", std::strerror(error)));
}

absl::StatusOr<fs::path> FindExecutable(const std::string& name, const fs::path& directory,
                                        const std::string& search_path) {
  if (name.find('/') != std::string::npos) {
    if (IsExecutableFile(directory / name)) return directory / name;
    return absl::NotFoundError("'" + name + "' is not an executable file");
  }
  const std::vector<std::string> search_directories = absl::StrSplit(search_path, ':');
  for (const std::string& search_directory : search_directories) {
    fs::path path = directory / search_directory / name;
    if (IsExecutableFile(path)) return path;
  }
  return absl::NotFoundError("there is no program '" + name + "' on the PATH");
}

std::string GetSearchPath() {
  const char* path = std::getenv("PATH");
  return path != nullptr ? path : "/usr/local/bin:/usr/bin:/bin";
}

absl::StatusOr<SocketPair> MakeSocketPair() {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    return SystemError("cannot create a socket pair");
  }
  return SocketPair{Fd(fds[0]), Fd(fds[1])};
}

fs::path GetExecutableDirectory() {
  std::error_code error;
  return fs::read_symlink("/proc/self/exe", error).parent_path();
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::uint64_t GetDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

std::vector<pid_t> ListProcessIds() {
  std::vector<pid_t> pids;
  const auto close_directory = [](DIR* stream) { closedir(stream); };
  const std::unique_ptr<DIR, decltype(close_directory)> directory(opendir("/proc"));
  if (!directory) return pids;
  while (const dirent* entry = readdir(directory.get())) {
    if (pid_t pid = 0; absl::SimpleAtoi(entry->d_name, &pid)) pids.push_back(pid);
  }
  return pids;
}

std::optional<std::uint64_t> ReadProcStatField(pid_t pid, ProcStatField field) {
  const std::string stat = ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  // The second field is a name in parentheses, which may contain any character.
  const std::vector<std::string> fields_after_name =
      absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
  const std::size_t index = static_cast<std::size_t>(field) - 3;
  std::uint64_t value = 0;
  if (index < fields_after_name.size() && absl::SimpleAtoi(fields_after_name[index], &value)) {
    return value;
  }
  return std::nullopt;
}

std::string DescribeExit(const siginfo_t& exit) {
  if (exit.si_code == CLD_EXITED) return absl::StrCat("exited with status ", exit.si_status);
  const char* name = sigabbrev_np(exit.si_status);
  return name != nullptr ? absl::StrCat("was killed by SIG", name)
                         : absl::StrCat("was killed by signal ", exit.si_status);
}

absl::StatusOr<Process> Process::Open(pid_t pid) {
  Fd pidfd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (pidfd) return Process(pid, std::move(pidfd));
  absl::Status error = SystemError(absl::StrCat("cannot open a pidfd for process ", pid));
  TENURE_RETURN_IF_ERROR(CheckKernelSupport());
  return error;
}

void Process::SendSignal(int signal) const {
  syscall(SYS_pidfd_send_signal, pidfd_.get(), signal, nullptr, 0);
}

bool Process::WaitForExit(milliseconds timeout) const {
  std::array poll_fds = {pollfd{.fd = pidfd_.get(), .events = POLLIN}};
  return WaitUntilReadable(poll_fds, timeout);
}

std::optional<siginfo_t> Process::Reap() const {
  siginfo_t exit{};
  while (waitid(kIdTypePidfd, static_cast<id_t>(pidfd_.get()), &exit, WEXITED) != 0) {
    if (errno != EINTR) return std::nullopt;
  }
  return exit;
}

absl::StatusOr<Process> StartService(Command command, milliseconds timeout) {
  TENURE_RETURN_IF_ERROR(CheckKernelSupport());
  TENURE_ASSIGN_OR_RETURN(ready, MakeSocketPair());
  command.arguments.insert(command.arguments.end(),
                           {"--ready-fd", std::to_string(command.descriptors.size())});
  command.descriptors.push_back(ready.child_end.get());
  TENURE_ASSIGN_OR_RETURN(pid, SpawnProcess(command));
  ready.child_end = Fd();

  absl::StatusOr<Process> service = Process::Open(pid);
  if (!service.ok()) {
    if (!absl::IsNotFound(service.status())) kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    return service;
  }
  absl::Status report = WaitForStartReport(*service, command.executable, ready.parent_end, timeout);
  if (report.ok()) return service;
  // A service that reported an error is already exiting, and a signal could orphan its children.
  if (!service->WaitForExit(milliseconds(500))) service->SendSignal(SIGTERM);
  if (!service->WaitForExit(milliseconds(2000))) service->SendSignal(SIGKILL);
  service->Reap();
  return report;
}

void ReportServiceStart(Fd ready, const absl::Status& status) {
  const std::string report = static_cast<char>(status.code()) + std::string(status.message());
  send(ready.get(), report.data(), report.size(), MSG_NOSIGNAL);
}

int ReportServiceExit(const char* service, Fd ready, const absl::Status& status) {
  if (status.ok()) return EXIT_SUCCESS;
  if (ready) {
    ReportServiceStart(std::move(ready), status);
  } else {
    WriteAll(STDERR_FILENO, absl::StrCat(service, ": ", status.message(), "\n")).IgnoreError();
  }
  return EXIT_FAILURE;
}

}  // namespace tenure
