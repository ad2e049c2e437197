#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>

#include "tests/sim/process.h"

namespace tenure::sim {

// The user code of a run: drivers, tasks and actors that make random API calls. It is independent
// of the injected faults, and each of its waits must end whatever those are.
class Workload {
 public:
  enum class Action : std::uint8_t {
    kPut,
    kSubmit,
    kBurst,  // of short tasks, which are pipelined
    kStream,
    kUseGroup,
    kRunGang,
    kCreateActor,
    kCallActor,
    kGet,
    kWait,
    kDrop,
    kCancel,
    kKill,
    kService,  // StopActor, ExitActor or LoadTaskLibrary
    kPublish,
    kFind,
    kUnpublish,
    kGetMemoryStats,
    kPrint,
    kCount,
  };

  explicit Workload(SimulatedCluster& cluster);

  // The driver starts a job, runs random actions, and then reads and drops every remaining ref.
  void StartDriver(Process& driver);
  static Co<> StartJob(Process& driver);
  // False once the driver has finished.
  [[nodiscard]] bool IsDriver(ProcessId process) const { return drivers_.contains(process); }
  // Repeatedly unpublishes all objects and kills all detached actors.
  Co<> RunCleanupDriver(Process& driver);
  // The body of a normal task, an actor task or a constructor. Sets the results or error of `task`.
  Co<> RunTask(Process& worker, RunningTask& task, Label label, ValueContents& arguments);

  // Whether all drivers have finished or died.
  [[nodiscard]] bool is_finished() const;
  [[nodiscard]] bool uses_placement_groups() const {
    return GetWeight(Action::kUseGroup) + GetWeight(Action::kRunGang) != 0;
  }
  [[nodiscard]] bool has_used_names() const { return !names_.empty(); }

 private:
  friend class ActionGenerator;

  Co<> RunDriver(Process& driver);
  Action DrawAction();
  [[nodiscard]] std::uint32_t GetWeight(Action action) const {
    return weights_[static_cast<std::size_t>(action)];
  }

  SimulatedCluster& cluster_;
  std::array<std::uint32_t, static_cast<std::size_t>(Action::kCount)> weights_{};
  // Each of these is an argument for Random::OneIn.
  std::uint32_t large_odds_;       // that a value has an array
  std::uint32_t throw_odds_;       // that a task throws
  std::uint32_t zone_odds_;        // that a task or an actor requires a zone
  std::uint32_t move_odds_;        // that a ref is moved into a value, leaving no copy
  std::uint32_t scratch_odds_;     // that a normal task first allocates temporary arrays
  std::uint32_t concurrent_odds_;  // that a task is async, or an actor async or threaded
  std::uint32_t option_odds_;      // that a call has options, or a method has retries
  int actions_left_;               // for all tasks together
  TopologicalRange range_{.next = 0, .step = std::uint64_t{1} << 40};
  std::set<ProcessId> drivers_;  // that have not finished
  std::set<std::string> names_;  // that the keeper may own
};

}  // namespace tenure::sim
