#include "tests/sim/process.h"

#include <absl/strings/str_cat.h>

#include "tests/sim/simulated_cluster.h"
#include "tests/support/fakes/core_worker_test_peer.h"

namespace tenure::sim {
namespace {

struct Suspend : std::suspend_always {
  void await_suspend(std::coroutine_handle<> self) const { *handle = self; }

  std::coroutine_handle<>* handle;
};

}  // namespace

Process::Process(SimulatedCluster& cluster, Node& node, JobId job)
    : cluster_(cluster),
      host_(node.AddProcessHost()),
      store_(StoreClient::CreateWithView(
          host_.endpoint(), node.arena().AddClient(id()),
          [this](std::function<void()> work) {
            const Duration latency = cluster_.settings.network_conditions.latency;
            cluster_.network.Post(host_, cluster_.random.UpTo(latency), std::move(work));
          })),
      core_worker_(host_.endpoint(), MakeCoreWorkerOptions(job)) {
  output_handler_ = host_.endpoint().On<wire::WorkerOutput>(
      [this](ProcessId raylet, const wire::WorkerOutput& output) {
        // Simulated tasks print only to standard output, and the workload has no deadlock.
        if (output.is_error()) cluster_.invariant_checker.ReportViolation(id(), output.text());
        wire::OutputAck ack;
        ack.set_job(output.job());
        ack.set_bytes(output.text().size());
        host_.endpoint().Send(raylet, ack);
      });
  host_.on_idle = [this] { RunUserCode(); };
}

CoreWorkerOptions Process::MakeCoreWorkerOptions(JobId job) {
  return {.job = job,
          .single_node = cluster_.settings.is_private,
          .store = store_.get(),
          .exit_process =
              [this] {
                cluster_.invariant_checker.RecordCoverage(CoveragePoint::kForcedExit);
                cluster_.KillProcess(id(), FakeNetwork::Loss::kNone, "was told to exit");
              },
          .on_stop = [](ObjectId, StopReason,
                        const std::stop_source& source) { source.request_stop(); },
          .has_backlog = [this](ProcessId peer) { return host_.HasBacklog(peer); }};
}

void Process::Start(Co<> body) {
  const std::coroutine_handle<> entry_point = body.handle();
  fibers_.push_front({std::move(body), entry_point});
  cluster_.network.Post(host_, {}, [] {});
}

void Process::RunUserCode() {
  cluster_.invariant_checker.OnIdle(id());
  const auto can_resume = [this](const Fiber& fiber) {
    return fiber.suspended &&
           (cluster_.network.Now() >= fiber.resume_deadline || (*fiber.resume_condition)());
  };
  while (host_.alive()) {
    const auto fiber = std::ranges::find_if(fibers_, can_resume);
    if (fiber == fibers_.end()) return;
    current_fiber_ = &*fiber;
    std::exchange(fiber->suspended, {}).resume();
    RunDeferred();
    cluster_.invariant_checker.OnIdle(id());
  }
}

Co<> Process::WaitUntil(std::function<bool()> done, Time deadline, CpuReleasePolicy cpu_policy) {
  if (done()) co_return;
  Fiber& fiber = *current_fiber_;
  if (cpu_policy == CpuReleasePolicy::kRelease && fiber.suspender) {
    co_await fiber.suspender(std::move(done), deadline);
    co_return;
  }
  std::optional<TaskLifecycle::ScopedBlock> block;
  if (cpu_policy == CpuReleasePolicy::kRelease) block.emplace(core_worker_.BlockTask());
  if (deadline != kNever) cluster_.network.Post(host_, deadline - cluster_.network.Now(), [] {});
  fiber.resume_condition = &done;
  fiber.resume_deadline = deadline;
  co_await Suspend{{}, &fiber.suspended};
}

Co<> Process::Compute(Duration duration) {
  return WaitUntil([] { return false; }, cluster_.network.Now() + duration,
                   CpuReleasePolicy::kRetain);
}

std::string Process::DescribeLeaks() {
  ReferenceCounter& reference_counter = CoreWorkerTestPeer(core_worker_).reference_counter;
  std::string leaks;
  for (const ObjectEntry* entry : reference_counter.GetOwnedEntries()) {
    absl::StrAppend(&leaks, " object ", entry->id.sequence, ";");
  }
  for (const ProcessId owner : reference_counter.GetPeers()) {
    for (const ObjectEntry* entry : reference_counter.GetEntriesBorrowedFrom(owner)) {
      absl::StrAppend(&leaks, " object ", entry->id.sequence, " of ", FormatProcessId(owner), ";");
    }
  }
  const auto add_count = [&](std::uint64_t count, const char* description) {
    if (count != 0) absl::StrAppend(&leaks, " ", count, " ", description, ";");
  };
  const CoreWorkerView view = core_worker_.view();
  add_count(view.task_manager.table().size(), "submitted tasks");
  add_count(view.stream_manager.streams().size(), "streams");
  add_count(view.task_receiver.GetTasks().size(), "received tasks");
  add_count(std::ranges::count_if(view.task_receiver.GetCallers(),
                                  [&](ProcessId caller) { return view.endpoint.IsDown(caller); }),
            "dead callers");
  add_count(view.reference_counter.HasBorrowers() ? 1 : 0, "or more borrows");
  add_count(view.task_reply_sender.HasUnackedReplies() ? 1 : 0, "or more unacknowledged replies");
  add_count(view.lineage_manager.bytes(), "bytes of lineage");
  add_count(view.lineage_manager.released_value_count(), "released values");
  add_count(view.reference_counter.inline_bytes(), "inline bytes");
  add_count(view.pubsub.counters(wire::CHANNEL_EVICTION).subscriptions, "eviction subscriptions");
  add_count(view.pubsub.counters(wire::CHANNEL_LOCATIONS).subscriptions, "location subscriptions");
  return leaks;
}

}  // namespace tenure::sim
