#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "common/util/backoff.h"
#include "core_worker/actors/actor_manager.h"

namespace tenure {

// The lease, the constructor and the name of one actor, in its owner. It is erased with its entry.
class ActorManager::OwnedActor final : public TaskSubmitter, private LeaseClient::Listener {
 public:
  static constexpr std::string_view kKilledCause = "was ended by Kill.";

  OwnedActor(ActorManager& manager, const wire::ActorSpec& spec, const ActorName& name,
             EndCallback on_end);

  // Binds the name, and then starts the constructor.
  void Start(ObjectEntry& entry, const CreateCallback& done);
  [[nodiscard]] const ObjectEntry& entry() const { return *entry_; }
  [[nodiscard]] bool IsWorkerStarting() const {
    return !ended_ && lease_ && lease_ == starting_lease_ && !worker_;
  }

  // Returns whether to retain `constructor` for a restart.
  bool OnConstructed(PendingTask& constructor, const ErrorPtr& error);
  // `cause` completes the sentence "The actor created at SITE ...".
  void Kill(std::string_view cause);
  // Kills the current process, if there is one. That spends a restart.
  void KillAndRestart();
  // See ActorManager::BeginStop.
  void BeginStop(std::function<void()> on_exit);
  // Ends the actor with `error`. Its process finishes its calls first, unless `mode` is KILL.
  void MarkDead(const ErrorPtr& error, wire::ReturnLease::Mode mode = wire::ReturnLease::RETURN);
  // MarkDead without setting the entry's result.
  void ReleaseResources(wire::ReturnLease::Mode mode, const ErrorPtr& error);
  // Call it when the last handle is gone, before ReleaseResources.
  void WarnIfTakeoverIsAbandoned() const;
  [[nodiscard]] std::string DescribeActor() const;

 private:
  // TaskSubmitter, for the constructor.
  void OnTaskReady(PendingTask& task) override;
  void OnTaskLeftWorker(PendingTask& task, Duration run_time) override;
  [[nodiscard]] const wire::RequestLease* GetLeaseRequest() const override;
  bool RetryAfterError(PendingTask& task, const wire::ErrorInfo& error) override;
  void OnWorkerDied(PendingTask& task, bool is_oldest, const wire::DeathInfo& death) override;

  // LeaseClient::Listener.
  void OnWorkerStarting(LeaseId lease) override;
  void OnLeaseGranted(LeaseId lease, ProcessId worker) override;
  void OnLeaseRejected(LeaseId lease, const wire::ErrorInfo& error) override;
  void OnWorkerDown(LeaseId lease, const wire::DeathInfo& death) override;

  PendingTask* FindConstructor();
  void StartConstructor();
  void ResumeConstructor();
  void PublishAddress();
  void KillProcess();
  // MarkDead with an error that is reported if no caller reads it.
  // The cause of `origin`, if any, becomes that of the actor's error.
  void FailActor(wire::ErrorKind kind, std::string message, wire::ErrorInfo origin = {});
  [[nodiscard]] bool HasRetriesLeft() const;
  // Returns false if no restart is left.
  bool SpendRestart();
  void DelayRestartIfCrashing(const wire::DeathInfo& death);

  ActorManager& manager_;
  wire::RequestLease request_;
  const wire::TaskLibraries libraries_;  // of a detached actor's creator
  std::uint32_t restarts_left_;
  EndCallback on_end_;
  std::function<void()> on_exit_;  // null unless it is being stopped
  ObjectEntry* entry_ = nullptr;
  ActorNameBinding name_;
  LeaseId lease_;
  LeaseId starting_lease_;  // the latest whose worker was being started
  ProcessId worker_;
  ActorAddress address_;  // its process is zero unless `worker_` has finished the constructor
  Time construction_time_;
  bool is_restart_ = false;        // a process of this actor has died
  bool has_failed_start_ = false;  // the latest one died in its constructor, or crashed soon after
  bool ended_ = false;
  bool was_killed_ = false;
  Backoff restart_backoff_;
  Backoff retry_backoff_;  // for retryable errors
  Timer backoff_timer_;    // no lease is requested while it is armed
};

}  // namespace tenure
