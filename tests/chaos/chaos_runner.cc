#include "tests/chaos/chaos_runner.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <tenure/tenure.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <thread>

#include "common/text/sizes.h"
#include "tests/chaos/process_tree.h"
#include "tests/chaos/workloads.h"

namespace tenure::chaos {
namespace {

using std::chrono::milliseconds;

// On a slow machine, faults must not be so frequent that no round finishes.
constexpr int kMaxKillsPerRound = 3;
// Longer than the timeout of a round, which fails with a more specific message.
constexpr std::chrono::seconds kProgramTimeout{180};
constexpr milliseconds kResourceSampleInterval{100};

// Returns false if the round lost a value that its workload cannot reconstruct. Throws on any other
// error.
bool RunRound(std::uint64_t seed) {
  const Workload& workload = GetWorkloads()[seed % GetWorkloads().size()];
  try {
    workload.run(seed >> 8);
    return true;
  } catch (const std::exception& error) {
    const bool is_lost = dynamic_cast<const ObjectLostError*>(&error) != nullptr;
    if (is_lost && workload.can_lose_values) return false;
    throw std::runtime_error(absl::StrCat(workload.name, " with seed ", seed, ": ", error.what()));
  }
}

// Returns a random worker of `raylet`, from any job, or 0 if it has none.
pid_t PickWorker(pid_t raylet, std::uint64_t random_value) {
  std::vector<pid_t> workers = ListChildren(raylet);
  std::erase_if(workers, [](pid_t child) {
    const std::string command_line = ReadCommandLine(child);
    return !command_line.starts_with(program_invocation_name) &&
           !command_line.starts_with(program_invocation_short_name);
  });
  return workers.empty() ? 0 : workers[random_value % workers.size()];
}

bool IsClusterEmpty() {
  const MemoryStats memory = ClusterMemory();
  return memory.objects + memory.store_bytes + memory.spilled_bytes == 0;
}

}  // namespace

TransientJobStatus RunTransientJob(std::uint64_t seed) {
  return RunRound(seed) ? kJobSucceeded : kJobLostValue;
}

std::string ChaosRunner::Run() {
  {
    std::vector<void (ChaosRunner::*)(Random&)> bodies{
        &ChaosRunner::InjectFaults, &ChaosRunner::RunTransientJobs, &ChaosRunner::RunCommands,
        &ChaosRunner::CheckResourceBounds};
    bodies.insert(bodies.end(), options_.threads, &ChaosRunner::RunWorkloads);
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < bodies.size(); ++i) {
      threads.emplace_back(&ChaosRunner::RunThread, this, bodies[i], i);
    }
  }
  std::cout << kills_ << " kills (" << node_deaths_.count() << " of nodes), " << process_pauses_
            << " process pauses, " << cluster_pauses_.count() << " cluster pauses\n"
            << rounds_ << " rounds checked, " << lost_rounds_ << " lost with a node\n"
            << jobs_ << " jobs (" << killed_jobs_ << " killed), " << commands_ << " commands\n"
            << "at most " << peak_process_count_ << " processes, and "
            << FormatSize(peak_process_bytes_) << " of private memory in one process\n";

  const MutexLock lock(mutex_);
  if (failure_.empty() && !WaitUntil(IsClusterEmpty)) {
    const MemoryStats memory = ClusterMemory();
    failure_ = absl::StrCat("leaked ", memory.objects, " objects, ", memory.store_bytes,
                            " store bytes and ", memory.spilled_bytes, " spilled bytes");
  }
  return failure_;
}

void ChaosRunner::RunThread(void (ChaosRunner::*body)(Random&), std::uint64_t stream) {
  Random random((options_.seed * 1000) + stream);
  try {
    (this->*body)(random);
  } catch (const std::exception& error) {
    const MutexLock lock(mutex_);
    if (failure_.empty()) failure_ = error.what();
  }
  finished_ = true;
}

void ChaosRunner::RunWorkloads(Random& random) {
  while (!finished_) {
    const std::uint64_t seed = random();
    const int node_deaths_before = node_deaths_.count();
    if (RunRound(seed)) {
      ++rounds_;
    } else if (node_deaths_.HasFaultSince(node_deaths_before)) {
      ++lost_rounds_;
    } else {
      throw std::runtime_error(absl::StrCat("seed ", seed, " lost a value, but no node died"));
    }
  }
}

std::optional<int> ChaosRunner::RunProgram(const std::vector<std::string>& arguments,
                                           std::optional<milliseconds> kill_after,
                                           int error_fd) const {
  const Process child = SpawnProgram(arguments, error_fd);
  const milliseconds timeout =
      kProgramTimeout + std::chrono::seconds(options_.cluster_pause_seconds);
  if (child.WaitForExit(kill_after.value_or(timeout))) return ReapChild(child);
  child.SendSignal(SIGKILL);
  ReapChild(child);
  if (kill_after) return std::nullopt;
  throw std::runtime_error(absl::StrJoin(arguments, " ") + " did not exit in time");
}

void ChaosRunner::RunTransientJobs(Random& random) {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe").filename();
  while (!finished_) {
    std::this_thread::sleep_for(milliseconds(random() % 200));
    const std::vector<std::string> arguments{program, "--transient-job", std::to_string(random())};
    std::optional<milliseconds> kill_after;
    if (random() % 3 == 0) kill_after = milliseconds(random() % 100);
    const int node_deaths_before = node_deaths_.count();
    const std::optional<int> status = RunProgram(arguments, kill_after, STDERR_FILENO);
    ++jobs_;
    if (!status) {
      ++killed_jobs_;
    } else if (status != kJobSucceeded &&
               (status != kJobLostValue || !node_deaths_.HasFaultSince(node_deaths_before))) {
      throw std::runtime_error(
          absl::StrCat(absl::StrJoin(arguments, " "), " exited with status ", *status));
    }
  }
}

void ChaosRunner::RunCommands(Random& random) {
  const std::vector<std::string> subcommands{"status", "memory", "metrics", "kept", "events"};
  const std::filesystem::path log_path = cluster_.directory() / "commands.log";
  const Fd log(open(log_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!log) throw std::runtime_error("cannot create " + log_path.string());
  while (!finished_) {
    std::this_thread::sleep_for(milliseconds(random() % 200));
    const std::string& subcommand = subcommands[random() % subcommands.size()];
    std::optional<milliseconds> kill_after;
    if (subcommand == "events") {
      kill_after = milliseconds(random() % 500);  // it never exits by itself
    } else if (random() % 4 == 0) {
      kill_after = milliseconds(random() % 30);
    }
    const int pauses_before = cluster_pauses_.count();
    const int node_deaths_before = node_deaths_.count();
    const int status = RunProgram({"tenure", subcommand}, kill_after, log.get()).value_or(0);
    ++commands_;
    // A command may report a timeout across a cluster pause, or the death of its own node.
    const bool may_fail = cluster_pauses_.HasFaultSince(pauses_before) ||
                          node_deaths_.HasFaultSince(node_deaths_before);
    const bool has_crashed = status > 128;
    if (has_crashed || (status != 0 && !may_fail)) {
      throw std::runtime_error(absl::StrCat("tenure ", subcommand, " exited with status ", status,
                                            "; see ", log_path.string()));
    }
  }
}

void ChaosRunner::CheckResourceBounds(Random& /*random*/) {
  while (!finished_) {
    std::vector<pid_t> processes = ListDescendants();
    processes.push_back(getpid());
    std::size_t live_count = 0;
    for (const pid_t pid : processes) {
      const std::uint64_t bytes = ReadAnonymousBytes(pid);
      if (bytes != 0) ++live_count;
      peak_process_bytes_ = std::max(peak_process_bytes_, bytes);
      if (bytes > options_.max_process_mib << 20) {
        throw std::runtime_error(absl::StrCat(
            "process ", pid, " (", ReadCommandLine(pid), ") has ", FormatSize(bytes),
            " of private memory, and --max-process-mib is ", options_.max_process_mib));
      }
    }
    peak_process_count_ = std::max(peak_process_count_, live_count);
    if (live_count > options_.max_processes) {
      throw std::runtime_error(absl::StrCat(
          live_count, " processes are alive, and --max-processes is ", options_.max_processes));
    }
    std::this_thread::sleep_for(kResourceSampleInterval);
  }
}

void ChaosRunner::InjectFaults(Random& random) {
  while (!finished_ && kills_ < options_.kills) {
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
    for (const Process& raylet : cluster_.raylets()) {
      if (raylet.WaitForExit(milliseconds(0))) {
        throw std::runtime_error(
            absl::StrCat("raylet ", raylet.pid(), " exited but was not killed"));
      }
    }
    if (kills_ > kMaxKillsPerRound * (rounds_ + 1)) continue;
    if (kills_ / options_.kills_per_node_death > node_deaths_.count()) {
      ++kills_;
      node_deaths_.BeginFault();
      cluster_.ReplaceNode(1 + (random() % (cluster_.raylets().size() - 1)));
      node_deaths_.EndFault();
    } else if (kills_ / options_.kills_per_cluster_pause > cluster_pauses_.count()) {
      cluster_pauses_.BeginFault();
      PauseDescendants(std::chrono::seconds(options_.cluster_pause_seconds));
      cluster_pauses_.EndFault();
    } else {
      KillOrPauseProcess(random);
    }
  }
}

void ChaosRunner::KillOrPauseProcess(Random& random) {
  const pid_t raylet = cluster_.raylets()[random() % cluster_.raylets().size()].pid();
  const bool is_pause = random() % 8 == 0;
  const bool targets_raylet = is_pause && random() % 4 == 0;
  const auto target = Process::Open(targets_raylet ? raylet : PickWorker(raylet, random()));
  if (!target.ok()) return;
  if (is_pause) {
    ++process_pauses_;
    target->SendSignal(SIGSTOP);
    std::this_thread::sleep_for(milliseconds(random() % 50));
    target->SendSignal(SIGCONT);
  } else {
    ++kills_;
    target->SendSignal(SIGKILL);
  }
}

}  // namespace tenure::chaos
