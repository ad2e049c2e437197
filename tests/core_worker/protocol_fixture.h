#pragma once

// Production CoreWorkers on a fake network. A test controls message delivery, so it can reproduce a
// race in a few lines.

#include <gmock/gmock.h>

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tests/support/fakes/core_worker_test_peer.h"
#include "tests/support/fakes/fake_network.h"

namespace tenure {

void PrintTo(ProcessId process, std::ostream* out);

namespace protocol_test {

using Ids = std::vector<ObjectId>;

inline constexpr std::size_t kReplyBudgetBytes = 100'000;

// A simulated process that the test drives.
class Process {
 public:
  Process(sim::FakeNetwork& network, ProcessId id);
  [[nodiscard]] ProcessId id() const { return host_.id(); }

 protected:
  sim::FakeNetwork& network_;
  sim::FakeNetwork::Host& host_;
};

// A fake raylet: it pins objects, and leases the workers that the test gives it.
class Raylet : public Process {
 public:
  Raylet(sim::FakeNetwork& network, NodeId node);

  // The workers are leased in this order, each to one holder at a time.
  void AddIdleWorkers(const std::vector<const Process*>& workers);
  // Rejects the oldest pending lease request.
  void RejectLeaseRequest(const wire::ErrorInfo& error);
  [[nodiscard]] std::size_t pending_request_count() const { return requests_.size(); }
  // Asks the owner to move `object`, as a draining raylet does.
  void RequestMigration(ObjectId object, const Raylet& to);
  void PinObject(const wire::ObjectLocation& location, ProcessId client);
  [[nodiscard]] std::vector<std::pair<ObjectId, std::uint32_t>> GetPins() const {
    return {pins_.begin(), pins_.end()};
  }
  [[nodiscard]] Ids GetPinnedObjects() const;

 private:
  using LeaseKey = std::pair<ProcessId, std::uint64_t>;

  void OnPinObjectAs(ProcessId owner, const wire::PinObjectAs& request);
  void GrantLeases();

  Pubsub pubsub_{host_.endpoint()};
  std::set<std::pair<ObjectId, std::uint32_t>> pins_;  // with the attempt
  std::deque<ProcessId> idle_;
  std::deque<LeaseKey> requests_;
  std::map<LeaseKey, ProcessId> leases_;
  std::vector<HandlerRegistration> handlers_;
};

// The contents of a Put or a result. A large value is stored as 1 MiB.
struct ValueContents {
  std::string text = "text";
  Ids refs;
  bool large = false;
};
inline ValueContents MakeSmall(std::string text) { return {std::move(text)}; }
inline ValueContents MakeLarge(std::string text, Ids refs = {}) {
  return {std::move(text), std::move(refs), true};
}
inline ValueContents MakeNested(Ids refs) { return {.refs = std::move(refs)}; }

struct TaskOptions {
  Ids refs;
  Ids dependencies;
  std::uint32_t retries = 3;
  std::uint32_t returns = 0;
  wire::RequestLease lease_request;
};

// A core worker. A multiset of handles stands in for its user code.
class Worker : public Process, private TaskSubmitter {
 public:
  Worker(sim::FakeNetwork& network, ProcessId id, Raylet& raylet);

  ObjectId Put(const ValueContents& contents = {});
  void Drop(ObjectId object);
  void DropAll();
  // Calls a method of `to` that retains the refs and replies at once.
  void Send(const Worker& to, const Ids& refs);
  void Send(const Worker& to, ObjectId ref) { Send(to, Ids{ref}); }
  // Calls a method of `to` that retains the refs and runs until the test calls Return.
  ObjectId Call(const Worker& to, const Ids& refs = {});
  // Like Call, but a normal task on a leased worker. Returns the first of its consecutive results.
  ObjectId Submit(const TaskOptions& options = {});
  // Finishes the oldest running task, and drops one handle to each ref nested in `results`.
  void Return(const std::vector<ValueContents>& results);
  void Return(const ValueContents& result = {}) { Return(std::vector{result}); }
  // Fails the oldest running task for lack of store space that other tasks occupy.
  void ReturnContended();
  void Cancel(ObjectId result, bool force);
  // Reports that the current copy of `object` is unreadable.
  void ReportLostCopy(ObjectId object);
  // Requests the value without waiting for it.
  void Resolve(ObjectId object);
  // Returns the value's text, "pending", or the name of its ErrorKind. Adds a handle to each nested
  // ref.
  std::string Read(ObjectId object);
  // Messages that it has sent are still delivered, unless `loss` says otherwise.
  void Kill(sim::FakeNetwork::Loss loss = sim::FakeNetwork::Loss::kNone);

  [[nodiscard]] bool alive() const { return host_.alive(); }
  [[nodiscard]] const std::multiset<ObjectId>& handles() const { return handles_; }
  [[nodiscard]] std::size_t running_count() const { return running_.size(); }
  // How many tasks reached user code, and how many were rejected because an argument was freed.
  [[nodiscard]] int started_count() const { return started_count_; }
  [[nodiscard]] int rejected_count() const { return rejected_count_; }
  [[nodiscard]] std::uint64_t GetLineageBytes() const;
  [[nodiscard]] std::size_t GetSchedulingClassCount() const;
  // Whether it has an entry for `object`, owned or borrowed.
  bool HasEntry(ObjectId object) { return FindEntry(object) != nullptr; }
  std::vector<ProcessId> GetBorrowers(ObjectId object);
  Ids GetNestedRefs(ObjectId object);
  // Counts its entries, tasks and subscriptions.
  std::size_t CountLeaks();
  CoreWorkerTestPeer& core() { return core_; }

 private:
  void OnTaskReady(PendingTask& task) override;
  void OnTaskLeftWorker(PendingTask& /*task*/, Duration /*run_time*/) override {}
  void OnWorkerDied(PendingTask& task, bool is_oldest, const wire::DeathInfo& death) override;

  ObjectEntry* FindEntry(ObjectId object);
  std::vector<detail::RefState*> GetEntries(const Ids& objects);
  ObjectId AddHandle(ObjectEntry& entry);
  ObjectValue MakeValue(const ValueContents& contents, ObjectId object_id, std::uint32_t attempt);
  ObjectId StartTask(TaskSpec spec, const TaskOptions& options, TaskSubmitter& submitter);
  void RunTasks();

  Raylet& raylet_;
  CoreWorker core_worker_;
  CoreWorkerTestPeer core_{core_worker_};
  std::multiset<ObjectId> handles_;
  std::deque<std::unique_ptr<ReceivedTask>> running_;
  ProcessId callee_;
  int started_count_ = 0;
  int rejected_count_ = 0;
};

// Six workers on one node, and three on two more.
class TestCluster {
 public:
  explicit TestCluster(std::uint64_t seed = 0, const sim::NetworkConditions& conditions = {})
      : random(seed), network(random, conditions) {}

  // Delivers the messages of all unblocked links, and advances time so that batches are flushed.
  void RunUntilIdle();
  void BlockLink(const Process& from, const Process& to) { network.BlockLink(from.id(), to.id()); }
  void UnblockLink(const Process& from, const Process& to) {
    network.UnblockLink(from.id(), to.id());
  }
  void KillNode(const Raylet& failed_raylet);
  // Drops every handle, and describes what then remains in the live processes.
  std::string DescribeLeaks();

  sim::Random random;
  sim::FakeNetwork network;
  Raylet raylet{network, {1}};
  Raylet remote_raylet{network, {2}};
  Raylet third_raylet{network, {3}};
  Worker a{network, MakeProcessId({1}, 1), raylet};
  Worker b{network, MakeProcessId({1}, 2), raylet};
  Worker c{network, MakeProcessId({1}, 3), raylet};
  Worker d{network, MakeProcessId({1}, 4), raylet};
  Worker e{network, MakeProcessId({1}, 5), raylet};
  Worker f{network, MakeProcessId({1}, 6), raylet};
  Worker remote{network, MakeProcessId({2}, 1), remote_raylet};
  Worker remote2{network, MakeProcessId({2}, 2), remote_raylet};
  Worker third{network, MakeProcessId({3}, 1), third_raylet};
  const std::vector<Worker*> workers{&a, &b, &c, &d, &e, &f, &remote, &remote2, &third};
};

// Checks for leaks after each test.
class ProtocolTest : public testing::Test, public TestCluster {
  void TearDown() override { EXPECT_EQ(DescribeLeaks(), ""); }
};

}  // namespace protocol_test
}  // namespace tenure
