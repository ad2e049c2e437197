#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/sim/workload/workload.h"

namespace tenure::sim {

// The random API calls that one driver or one task makes with its variables. Each action uses the
// same CoreWorker operation as the corresponding function of the public API.
class ActionGenerator {
 public:
  ActionGenerator(Process& process, ValueContents& variables, TopologicalRange& range);

  Co<> RunRandomAction();
  // Fills `contents` with variables whose rank is below `rank`, and possibly a new array. Returns
  // the store's error if the allocation fails.
  Co<std::optional<wire::ErrorInfo>> ComposeValue(std::uint64_t rank, ValueContents& contents);
  // The body of a generator whose items have `rank`. Returns the store's error, if any.
  Co<std::optional<wire::ErrorInfo>> ProduceItems(RunningTask& task, Label label,
                                                  std::uint64_t rank);
  Co<> PutObject();
  Co<> UnpublishObject(std::string name);
  // Appends the object that is bound to `name` to the variables. Returns false if there is none.
  Co<bool> LookUpName(wire::NameSpace space, std::string name);
  Co<> KillActor(Ref actor);

 private:
  enum class RefFilter : std::uint8_t { kAnything, kValue, kActor, kPlacementGroup };
  // The inputs of a task that is about to be submitted.
  struct TaskArguments {
    Label label = 0;
    ValueContents contents;
    std::vector<Ref> dependencies;
  };

  // Returns a variable whose rank is below `rank_limit`, or null.
  const Ref* PickRef(RefFilter filter, std::uint64_t rank_limit = UINT64_MAX);
  std::vector<Ref> PickValueRefs(int count);
  Co<std::optional<TaskArguments>> DrawTaskArguments(ObjectModel model, std::uint32_t result_count);
  // The request is valid until the next call.
  TaskRequest MakeTaskRequest(const TaskArguments& arguments);
  // In call_options.cc. May give `request` options, which are valid until the next call.
  void DrawCallOptions(Label label, TaskRequest& request);
  wire::RequestLease DrawLease(bool for_actor);
  std::string DrawName();
  Time DrawDeadline();
  void SubmitNormalTask(TaskRequest request, const wire::RequestLease& lease, Label label);

  Co<> SubmitTask();
  void SubmitBurst();
  // Submits a generator, reads some or all of its items, and closes the stream.
  Co<> RunStream();
  Co<> ReadItems(const Ref& stream, std::uint32_t max_buffered_items);
  // These are in placement_actions.cc.
  Co<std::optional<Ref>> CreateGroup(wire::PlacementGroupSpec spec);
  Co<> AwaitGroup(const Ref& group, Time deadline);
  // May put a task or an actor in a group that is among the variables.
  void MaybeJoinGroup(wire::RequestLease& lease, TaskRequest& request);
  // Creates a group as a variable, or waits for or removes one.
  Co<> UseGroup();
  // Submits short tasks to a new group, which only they then hold.
  Co<> RunGang();
  Co<> CreateActor();
  Co<> SubmitActorTask();
  Co<> GetObjects();
  Co<> WaitForObjects();
  void DropRefs();
  void CancelTask();
  Co<> KillRandomActor();
  Co<> RunServiceAction();  // in service_actions.cc
  Co<> PublishObject();
  Co<> GetMemoryStats();

  Process& process_;
  SimulatedCluster& cluster_;
  InvariantChecker& checker_;
  Workload& workload_;
  Random& random_;
  CoreWorker& core_worker_;
  ValueContents& variables_;
  TopologicalRange& range_;
  const bool is_driver_;
  std::vector<detail::RefState*> argument_refs_;
  std::vector<detail::RefState*> dependencies_;
  std::vector<detail::RefState*> after_refs_;
};

// The function of a task that returns without making any API call.
inline constexpr FunctionId kShortTask{1};

}  // namespace tenure::sim
