#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "common/util/mutex.h"
#include "tests/chaos/cluster.h"

namespace tenure::chaos {

struct ChaosOptions {
  std::uint64_t seed = 1;
  int kills = 10'000;
  int kills_per_node_death = 500;
  int kills_per_cluster_pause = 1000;
  // More than twice the default death timeout.
  int cluster_pause_seconds = 12;
  int threads = 3;
  std::size_t max_processes = 64;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  std::uint64_t max_process_mib = 1024;  // shadow memory and quarantined blocks count too
#else
  std::uint64_t max_process_mib = 64;
#endif
};

// The exit statuses of a transient job.
enum TransientJobStatus : std::uint8_t { kJobSucceeded, kJobFailed, kJobLostValue };

// Runs the round that `seed` selects, in a job that has joined the cluster.
TransientJobStatus RunTransientJob(std::uint64_t seed);

// Counts the faults of one kind, and tells whether one overlapped an operation. Thread-safe.
class FaultCounter {
 public:
  void BeginFault() { ++begun_; }
  void EndFault() { ++ended_; }

  // The number of faults that have ended.
  [[nodiscard]] int count() const { return ended_; }
  // Whether a fault was in progress at any time since `count()` returned `earlier_count`.
  [[nodiscard]] bool HasFaultSince(int earlier_count) const { return begun_ != earlier_count; }

 private:
  std::atomic<int> begun_ = 0;
  std::atomic<int> ended_ = 0;
};

// Runs workloads, transient jobs and `tenure` commands concurrently while it injects faults, and
// checks the resource bounds. The calling process must be a driver on the cluster's head.
class ChaosRunner {
 public:
  ChaosRunner(const ChaosOptions& options, Cluster& cluster)
      : options_(options), cluster_(cluster) {}

  // Prints the counts, and returns the first failure, or an empty string.
  std::string Run();

 private:
  using Random = std::mt19937_64;

  // The bodies of the threads. Each returns once `finished_` is set, and throws on failure.
  void RunWorkloads(Random& random);
  void RunTransientJobs(Random& random);
  void RunCommands(Random& random);
  void CheckResourceBounds(Random& random);
  void InjectFaults(Random& random);

  void RunThread(void (ChaosRunner::*body)(Random&), std::uint64_t stream);
  // Runs a program and returns its exit status. Returns nullopt if it killed the program, which
  // it does after `kill_after` if that is set.
  std::optional<int> RunProgram(const std::vector<std::string>& arguments,
                                std::optional<std::chrono::milliseconds> kill_after,
                                int error_fd) const;
  void KillOrPauseProcess(Random& random);

  const ChaosOptions& options_;
  Cluster& cluster_;
  std::atomic<bool> finished_ = false;
  FaultCounter node_deaths_;
  FaultCounter cluster_pauses_;
  std::atomic<int> rounds_ = 0;
  std::atomic<int> lost_rounds_ = 0;

  // Each is written by one thread, and read after that thread has been joined.
  int kills_ = 0;
  int process_pauses_ = 0;
  int jobs_ = 0;
  int killed_jobs_ = 0;
  int commands_ = 0;
  std::size_t peak_process_count_ = 0;
  std::uint64_t peak_process_bytes_ = 0;

  Mutex mutex_;
  std::string failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tenure::chaos
