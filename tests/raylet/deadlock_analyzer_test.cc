#include "raylet/deadlock/deadlock_analyzer.h"

#include <gmock/gmock.h>

#include <cstdint>
#include <vector>

#include "raylet/deadlock/stall_classifier.h"
#include "tests/raylet/lease_fixture.h"

namespace tenure {
namespace {

// Builds a wait-for graph by hand. The driver owns every object.
class DeadlockAnalyzerTest : public testing::Test {
 protected:
  ProcessId AddActor(std::uint32_t running_count, std::uint32_t concurrency = 1) {
    const ProcessId id = MakeProcessId(kLocalNode, ++last_index_);
    WaitGraph::Process& process = graph.processes[id];
    process.set_running_count(running_count);
    process.set_concurrency(concurrency);
    const ObjectId handle = AddObject();
    graph.objects[handle].set_has_handles(true);
    SetObjectId(*process.mutable_actor(), handle);
    return id;
  }

  ObjectId AddObject() { return {kDriver.value, ++last_index_}; }

  ObjectId AddCall(ProcessId executor) {
    const ObjectId result = AddObject();
    graph.objects[result].add_edges()->set_executor(executor.value);
    return result;
  }

  WaitGraph::Thread& AddThread(ProcessId process, const std::vector<ObjectId>& objects) {
    WaitGraph::Thread& thread = *graph.processes[process].add_threads();
    thread.set_wait_id(++last_index_);
    thread.set_runs_task(true);
    for (const ObjectId object : objects) SetObjectId(*thread.add_objects(), object);
    return thread;
  }

  void AddNode(NodeId node, const ResourceSet& totals, const std::vector<ProcessId>& workers,
               const ResourceSet& demand) {
    NodeResources resources(totals);
    wire::GetAllocationsReply reply;
    for (const ProcessId worker : workers) {
      auto& lease = *reply.add_leases();
      lease.set_worker(worker.value);
      AllocationToWire(resources.Allocate(demand), *lease.mutable_resources());
    }
    graph.nodes[node] = {totals, reply};
  }

  bool IsStuck(ProcessId process) const {
    const WaitGraph::Thread& thread = graph.processes.at(process).threads(0);
    return DeadlockAnalyzer(graph).AnalyzeThread(process, thread).has_value();
  }
  bool IsStuck(const ResourceSet& demand, const WaitGraph& previous = {}) const {
    return DeadlockAnalyzer(graph).AnalyzeRequest(kDriver, "site", {demand}, previous).has_value();
  }

  WaitGraph graph;

 private:
  std::uint32_t last_index_ = 1;
};

TEST_F(DeadlockAnalyzerTest, AWaitIsStuckOnlyIfTooFewOfItsObjectsCanBecomeReady) {
  const ProcessId actor = AddActor(1);
  WaitGraph::Thread& thread = AddThread(actor, {AddCall(actor), AddCall(AddActor(1))});
  EXPECT_TRUE(IsStuck(actor));
  thread.set_optional_count(1);
  EXPECT_FALSE(IsStuck(actor));
}

TEST_F(DeadlockAnalyzerTest, AConcurrentActorIsStuckOnlyIfEveryRunningCallIs) {
  const ProcessId actor = AddActor(2, 2);
  AddThread(actor, {AddCall(actor)});
  EXPECT_FALSE(IsStuck(actor));
  AddThread(actor, {AddCall(actor)});
  EXPECT_TRUE(IsStuck(actor));
}

TEST_F(DeadlockAnalyzerTest, AProcessThatDidNotReplyBreaksACycle) {
  const ProcessId first = AddActor(1);
  const ProcessId second = AddActor(1);
  AddThread(first, {AddCall(second)});
  AddThread(second, {AddCall(first)});
  EXPECT_TRUE(IsStuck(first));
  graph.processes.erase(second);
  EXPECT_FALSE(IsStuck(first));
}

TEST_F(DeadlockAnalyzerTest, ADemandIsStuckOnlyIfItFitsNoDeviceOfAnyNode) {
  AddNode(kLocalNode, MakeGpus(2), {AddActor(0), AddActor(0)}, MakeGpus(0.6));
  EXPECT_TRUE(IsStuck(MakeGpus(0.6)));
  EXPECT_FALSE(IsStuck(MakeGpus(0.4)));
  AddNode({2}, MakeGpus(1), {}, {});
  EXPECT_FALSE(IsStuck(MakeGpus(0.6)));
}

TEST_F(DeadlockAnalyzerTest, AnActorInALongCallOrWithoutHandlesMayStillEnd) {
  const ProcessId actor = AddActor(1);
  AddNode(kLocalNode, MakeCpus(1), {actor}, MakeCpus(1));
  EXPECT_TRUE(IsStuck(MakeCpus(1)));
  EXPECT_FALSE(IsStuck(MakeCpus(1), graph));
  graph.objects.at(ToObjectId(graph.processes.at(actor).actor())).set_has_handles(false);
  EXPECT_FALSE(IsStuck(MakeCpus(1)));
}

TEST_F(DeadlockAnalyzerTest, AStallIsClassifiedByWhatItsWorkersWaitFor) {
  const NodeResources node(MakeCpus(1));
  const ProcessId worker = AddActor(1);
  const StalledJob job{.waiting_workers = {worker}, .throttled_holders = {kDriver}};
  const auto add_own_call = [&](ProcessId executor) {
    const ObjectId result{worker.value, executor.value};
    graph.objects[result].add_edges()->set_executor(executor.value);
    AddThread(worker, {result});
  };
  EXPECT_TRUE(ClassifyStall(graph, job, node).empty());
  add_own_call(AddActor(1));
  AddThread(worker, {AddCall(AddActor(1, 2))});  // the driver's call
  EXPECT_EQ(ClassifyStall(graph, job, node).at(worker), StallCause::kRunningCode);
  add_own_call(AddActor(2, 2));
  EXPECT_EQ(ClassifyStall(graph, job, node).at(worker), StallCause::kSaturatedActor);
  add_own_call(AddActor(1, 2));
  EXPECT_EQ(ClassifyStall(graph, job, node).at(worker), StallCause::kActorBarrier);
  const ObjectId queued = AddObject();
  graph.objects[queued].add_edges()->mutable_lease();
  const ProcessId intermediary = AddActor(1);
  AddThread(intermediary, {queued});
  EXPECT_EQ(ClassifyStall(graph, job, node).at(worker), StallCause::kActorBarrier);
  AddThread(worker, {AddCall(intermediary)});
  EXPECT_EQ(ClassifyStall(graph, job, node).at(worker), StallCause::kQueuedTask);
}

}  // namespace
}  // namespace tenure
