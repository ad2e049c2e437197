#pragma once

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/types/death_info.h"
#include "proto/worker.pb.h"
#include "raylet/gcs_client/gcs_client.h"
#include "raylet/scheduling/local_lease_manager.h"

namespace tenure {

inline constexpr NodeId kLocalNode{1};
inline constexpr ProcessId kDriver = MakeProcessId(kLocalNode, 1);

// One raylet's deciding classes, with a record of what they send and start.
class FakeNode : public testing::Test, Transport, WorkerLauncher, ExecutableProvider {
 protected:
  void StartNode(NodeResources resources,
                 const LeaseManagerOptions& options = {.is_private_cluster = true}) {
    lease_manager.emplace(
        endpoint, std::move(resources), pool, membership,
        [this](const wire::FreeResources& free) { last_report = free; }, options);
    gcs->Join({}, [] {}, [](const std::string&) {});
    job = StartJob(kDriver);
  }

  JobId StartJob(ProcessId driver) {
    wire::StartJob start;
    start.mutable_spec()->add_command("app");
    DeliverMessage(driver, start);
    return {TakeSentMessages<wire::JobStarted>(driver).at(0).job()};
  }

  template <class M>
  void DeliverMessage(ProcessId from, const M& message) {
    const std::string bytes = message.SerializeAsString();
    EXPECT_TRUE(endpoint.Deliver(from, GetMessageType<M>(), std::as_bytes(std::span(bytes))));
    RunUntilIdle();
  }

  // Removes and returns the messages of one type that were sent to a process.
  template <class M>
  std::vector<M> TakeSentMessages(ProcessId to) {
    std::vector<M> messages;
    for (const std::string& bytes : std::exchange(sent_[{to, GetMessageType<M>()}], {})) {
      messages.emplace_back().ParseFromString(bytes);
    }
    return messages;
  }

  void DeliverDeath(ProcessId process,
                    const wire::DeathInfo& death = MakeDeathInfo(wire::DeathInfo::EXITED)) {
    endpoint.DeliverDown(process, death);
    RunUntilIdle();
  }

  void AdvanceTime(Duration time) {
    const Time end = endpoint.Now() + time;
    while (endpoint.Now() < end) {
      endpoint.timers().Advance(std::min(end, endpoint.timers().GetNextDeadline()));
      RunUntilIdle();
    }
  }

  void RunUntilIdle() {
    endpoint.RunDeferred();
    while (auto_ready_workers && ready_count_ < launched.size()) {
      DeliverMessage(launched[ready_count_++], wire::WorkerReady());
    }
  }

  bool auto_ready_workers = true;  // whether each says WorkerReady as soon as it is launched
  wire::FreeResources last_report;
  std::vector<ProcessId> launched;
  std::map<ProcessId, WorkerPoolKey> pool_keys;
  std::map<ProcessId, wire::DeathInfo> killed;  // with the cause; the test says when each dies

  std::vector<std::pair<ProcessId, std::string>> warnings;

  Endpoint endpoint{GetRayletId(kLocalNode), *this};
  std::unique_ptr<GcsConnection> gcs_connection = MakeInProcessGcsConnection();
  std::unique_ptr<GcsClient> gcs = GcsClient::Create(endpoint, *gcs_connection);
  Membership membership;  // apart from the GCS's, so that a test can make up other nodes
  JobManager jobs{endpoint, *gcs, *this};
  WorkerPool pool{endpoint, jobs, *this, {}};
  std::optional<LocalLeaseManager> lease_manager;
  JobId job;

 private:
  void Send(ProcessId to, MessageType type, const Message& message, WakeupPolicy) override {
    sent_[{to, type}].push_back(message.SerializeAsString());
  }
  void Watch(ProcessId) override {}

  absl::StatusOr<ProcessId> LaunchWorker(const WorkerPoolKey& kind, const wire::JobSpec*) override {
    launched.push_back(
        MakeProcessId(kLocalNode, static_cast<std::uint32_t>(100 + launched.size())));
    pool_keys[launched.back()] = kind;
    return launched.back();
  }
  void KillWorker(ProcessId worker, const wire::DeathInfo& cause) override {
    killed[worker] = cause;
  }

  void PrintWarning(ProcessId worker, JobId, const std::string& text) override {
    warnings.emplace_back(worker, text);
  }

  absl::Status Open(JobId, const wire::JobSpec&) override { return absl::OkStatus(); }
  void Fetch(JobId, const wire::JobSpec&, std::function<void(const absl::Status&)>) override {}
  absl::Status Copy(JobId, JobId) override { return absl::OkStatus(); }
  void Close(JobId) override {}

  std::map<std::pair<ProcessId, MessageType>, std::vector<std::string>> sent_;
  std::size_t ready_count_ = 0;
};

}  // namespace tenure
