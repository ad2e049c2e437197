#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core_worker/core_worker.h"
#include "object_store/shared/types.h"
#include "tests/sim/coverage.h"

namespace tenure::sim {

class SimulatedCluster;

// Returns the observed message if it is an M.
template <class M>
std::optional<M> ParseMessageAs(MessageType type, const std::string& bytes) {
  if (type != GetMessageType<M>()) return std::nullopt;
  M message;
  message.ParseFromString(bytes);
  return message;
}

// Identifies the value that a ref must resolve to, in whichever process and under whichever owner.
using Label = std::uint32_t;

// A range of ranks in a topological order of all objects. A value or a task references only objects
// of lower rank, so the workload creates no reference cycle, which counting could not free.
struct TopologicalRange {
  // Removes the next `step` ranks, and returns them as a range with a smaller step.
  TopologicalRange TakeSubrange() { return {std::exchange(next, next + step), step / kFanout}; }
  [[nodiscard]] std::uint64_t last() const { return next + (step * kFanout) - 1; }

  static constexpr std::uint64_t kFanout = 16;
  std::uint64_t next = 0;
  std::uint64_t step = 0;
};

// The workload's model of one object. A task has the label of its first result, or of its actor.
struct ObjectModel {
  enum class Kind : std::uint8_t { kPut, kTaskResult, kMethodResult, kPlacementGroup, kActor };

  Kind kind = Kind::kPut;
  TopologicalRange range;  // for the objects that its task creates; its own rank is the last
  std::vector<Label> dependencies;
  std::uint32_t retry_limit = 0;  // MaxRetries or MaxRestarts
  Label actor = 0;                // of a method
  std::vector<ProcessId> executors;
  std::size_t library_count = 0;  // the task libraries that its submitter knew of
  // These three are an actor's options.
  std::uint32_t concurrency = 1;
  bool is_async = false;
  bool has_concurrency_groups = false;
  bool was_suspended = false;           // of an async task's latest attempt
  std::uint32_t stream_item_count = 0;  // of a generator
  std::vector<Label> after;
  bool retries_on_error = false;  // it has RetryOn
  bool was_produced = false;      // an attempt of its task has begun to return it
};

// Observes the whole run, and records the first violation of an invariant. It affects nothing.
class InvariantChecker {
 public:
  // Events that can explain an error.
  enum class Event : std::uint8_t {
    kDeath,
    kCopyLost,
    kDiskFault,
    kThrow,
    kCancel,
    kKill,
    kDrain,
    kTimeout
  };

  InvariantChecker(SimulatedCluster& cluster, Coverage& coverage)
      : cluster_(cluster), coverage_(coverage) {}

  // The first violation, or an empty string.
  [[nodiscard]] const std::string& violation() const { return violation_; }
  void ReportViolation(ProcessId where, const std::string& what);
  void RecordCoverage(CoveragePoint point, std::uint64_t times = 1) {
    coverage_[static_cast<std::size_t>(point)] += times;
  }

  Label AddObject(ObjectModel model);
  ObjectModel& operator[](Label label) { return object_models_.at(label); }

  void RecordEvent(Event event) { events_.insert(event); }
  // Once any raylet has learned that the GCS declared `node` dead, its processes count as dead,
  // although they may still be running.
  void MarkNodeDead(NodeId node);
  [[nodiscard]] bool IsNodeDead(NodeId node) const { return dead_nodes_.contains(node); }
  [[nodiscard]] bool IsAlive(ProcessId process) const;

  // User code in `holder` gains or drops a handle.
  void AddHandle(ProcessId holder, ObjectId object);
  void RemoveHandle(ProcessId holder, ObjectId object);

  // Each of these checks the invariants that apply to its event.
  void OnIdle(ProcessId owner);
  void OnOrderlyExit(ProcessId owner);
  void OnEvicted(NodeId node, const ObjectKey& key);
  // A drain whose actors had time to finish is about to stop `node`.
  void OnNodeDrained(NodeId node);
  void OnTaskStarted(ProcessId worker, const ReceivedTask& task, Label label);
  void OnTaskRejected(ProcessId worker, ProcessId caller);
  void OnValue(ProcessId reader, ObjectId object);
  void OnNested(ProcessId reader, ObjectId outer, ObjectId inner, Label inner_label);
  // `object` is null unless `error` is the result of a ref.
  void OnError(ProcessId reader, const wire::ErrorInfo& error, const ObjectEntry* object = nullptr,
               Label label = 0);
  void OnDelivered(MessageType type, const std::string& bytes);
  void OnLost(MessageType type);

 private:
  void RecordPlacementCoverage(MessageType type, const std::string& bytes);
  void CheckInScope(ObjectId object, ProcessId holder);
  void CheckRetryLimit(ProcessId worker, ObjectModel& model);
  [[nodiscard]] bool IsErrorExpected(wire::ErrorKind kind) const;
  [[nodiscard]] bool HasOccurred(Event event) const { return events_.contains(event); }

  SimulatedCluster& cluster_;
  Coverage& coverage_;
  std::string violation_;
  std::deque<ObjectModel> object_models_;
  std::set<Event> events_;
  std::set<NodeId> dead_nodes_;
  std::map<std::pair<ObjectId, ProcessId>, int> handles_;
  std::map<std::pair<ProcessId, Label>, Label> last_actor_tasks_;  // by caller and actor
  std::set<ObjectId> cancelled_;
};

}  // namespace tenure::sim
