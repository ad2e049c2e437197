#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "core_worker/inspect/worker_inspector.h"
#include "tests/sim/coroutine.h"
#include "tests/sim/workload/values.h"
#include "tests/support/fakes/fake_network.h"

namespace tenure::sim {

class Node;
class SimulatedCluster;

// The result of a CoreWorker method that takes a callback.
template <class T>
class Future {
 public:
  [[nodiscard]] auto MakeCallback() const {
    return [result = result_](T value) { result->emplace(std::move(value)); };
  }
  [[nodiscard]] bool is_ready() const { return result_->has_value(); }
  T& operator*() const { return result_->value(); }
  T* operator->() const { return &result_->value(); }

 private:
  std::shared_ptr<std::optional<T>> result_ = std::make_shared<std::optional<T>>();
};

// A driver, a worker or the keeper: the production CoreWorker and store client, and a fiber for
// each thread or async call of user code. It drives operations as SessionGuard does in production.
class Process {
 public:
  Process(SimulatedCluster& cluster, Node& node, JobId job);

  using Suspender = std::function<Co<>(std::function<bool()> done, Time deadline)>;

  // Runs `body` as a new fiber.
  void Start(Co<> body);
  // While it is set, the calling fiber's waits that would release CPUs call `suspender` instead.
  void SetFiberSuspender(Suspender suspender) { current_fiber_->suspender = std::move(suspender); }
  // Suspends until `done` returns true or `deadline` passes.
  Co<> WaitUntil(std::function<bool()> done, Time deadline, CpuReleasePolicy cpu_policy);
  template <Operation T>
  Co<> RunToCompletion(T& operation) {
    while (const OptionalWait wait = operation.Advance()) {
      const auto done = [&] { return !wait->sleep && operation.CanAdvance(); };
      co_await WaitUntil(done, wait->deadline,
                         wait->sleep ? CpuReleasePolicy::kRetain : wait->cpu_policy);
    }
  }
  template <class T>
  Co<> Await(const Future<T>& future) {
    return WaitUntil([&future] { return future.is_ready(); }, kNever, CpuReleasePolicy::kRelease);
  }
  // Lets time pass as if user code were computing. The process keeps handling messages.
  Co<> Compute(Duration duration);
  // Runs deferred work, as the end of each API call does in production.
  void RunDeferred() { host_.endpoint().RunDeferred(); }
  // Lists the state that the process still has. Empty if there is none.
  std::string DescribeLeaks();

  [[nodiscard]] ProcessId id() const { return host_.id(); }
  // Zero in the keeper.
  [[nodiscard]] JobId job() const { return core_worker_.job().id; }
  [[nodiscard]] const TaskContext& task_context() const {
    return core_worker_.task_lifecycle().latest_task_context();
  }
  CallSiteId InternCallSite(const char* name) {
    return core_worker_.call_sites().InternInfo(MakeCallSiteInfo(name));
  }
  SimulatedCluster& cluster() { return cluster_; }
  FakeNetwork::Host& host() { return host_; }
  CoreWorker& core_worker() { return core_worker_; }
  WorkerInspector& inspector() { return inspector_; }
  // What user code retains between tasks: a driver's variables, or an actor's members.
  ValueContents& state() { return state_; }

 private:
  struct Fiber {
    Co<> body;
    std::coroutine_handle<> suspended{};
    const std::function<bool()>* resume_condition = nullptr;
    Time resume_deadline = Time::min();
    Suspender suspender{};
  };

  CoreWorkerOptions MakeCoreWorkerOptions(JobId job);
  void RunUserCode();

  SimulatedCluster& cluster_;
  FakeNetwork::Host& host_;
  std::unique_ptr<StoreClient> store_;
  CoreWorker core_worker_;
  WorkerInspector inspector_{host_.endpoint(), core_worker_};
  ValueContents state_;
  std::list<Fiber> fibers_;  // newest first, so that each is destroyed before its creator
  Fiber* current_fiber_ = nullptr;
  HandlerRegistration output_handler_;
};

}  // namespace tenure::sim
