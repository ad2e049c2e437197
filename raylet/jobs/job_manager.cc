#include "raylet/jobs/job_manager.h"

#include <absl/strings/str_cat.h>

#include "common/config/runtime_config.h"
#include "common/types/error_info.h"
#include "proto/job.pb.h"
#include "raylet/gcs_client/gcs_client.h"
#include "raylet/jobs/binary_versions.h"

namespace tenure {
namespace {

constexpr std::size_t kMaxJobs = 100'000;
// Added to `worker_exit_timeout`, so that the driver receives the warning about a killed worker.
constexpr Duration kJobEndTimeoutMargin = std::chrono::milliseconds(500);

absl::Status MakeJobEndedError() { return absl::NotFoundError("its job has ended"); }

}  // namespace

JobManager::JobManager(Endpoint& endpoint, GcsClient& gcs, ExecutableProvider& executable_provider)
    : endpoint_(endpoint),
      gcs_(gcs),
      executable_provider_(executable_provider),
      last_job_id_{endpoint.self().value} {
  handlers_.push_back(
      endpoint.On<wire::StartJob>([this](ProcessId from, const wire::StartJob& request) {
        if (request.kind_case() == wire::StartJob::KIND_NOT_SET) return false;
        HandleStartJob(from, request);
        return true;
      }));
  handlers_.push_back(
      endpoint.On<wire::EndJob>([this](ProcessId from, const wire::EndJob& request) {
        const JobId id{request.job()};
        if (IsLocalJob(id) && GetDriver(id) == from) return EndJob(id, MakeJobEndedError());
        wire::JobEnded ended;
        ended.set_job(id.value);
        endpoint_.Send(from, ended);
      }));
  handlers_.push_back(endpoint.On<wire::JobHostingUpdate>(
      [this](ProcessId from, const wire::JobHostingUpdate& update) {
        const auto found = jobs_.find({update.job()});
        if (found == jobs_.end()) return;
        if (update.hosting()) {
          found->second.hosting_nodes.insert(GetNodeId(from));
        } else {
          found->second.hosting_nodes.erase(GetNodeId(from));
          MaybeFinishJob(found->first);
        }
      }));
  handlers_.push_back(endpoint.OnDown(
      [this](ProcessId process, const wire::DeathInfo&) { HandleProcessDeath(process); }));
  gcs.OnJobEnded([this](JobId id) { EndJob(id, MakeJobEndedError()); });
}

bool JobManager::IsLocalJob(JobId job) const {
  return GetDriverNodeId(job) == GetNodeId(endpoint_.self());
}

const wire::JobSpec* JobManager::FindJobSpec(JobId job) const {
  const auto found = jobs_.find(job);
  const bool running = found != jobs_.end() && found->second.state == State::kRunning;
  return running ? &found->second.spec : nullptr;
}

absl::Status JobManager::CheckWorkerBinaries(JobId job, const wire::WorkerReady& worker) {
  const auto found = jobs_.find(job);
  if (found == jobs_.end()) return absl::OkStatus();  // the keeper has no job
  return CheckAndRecordBinaries(worker, found->second.spec);
}

ProcessId JobManager::GetDriver(JobId job) const {
  const auto found = jobs_.find(job);
  return {found == jobs_.end() ? 0 : found->second.spec.driver()};
}

JobId JobManager::FindJobOfDriver(ProcessId driver) const {
  for (const auto& [id, job] : jobs_) {
    if (job.spec.driver() == driver.value) return id;
  }
  return {};
}

void JobManager::HandleStartJob(ProcessId driver, const wire::StartJob& request) {
  if (is_stopping_ && is_stopping_()) {
    wire::JobStarted rejection;
    rejection.set_request(request.request());
    *rejection.mutable_failure() =
        MakeErrorInfo(wire::ERROR_CONNECTION,
                      absl::StrCat("Cannot start a job: node ", GetNodeId(endpoint_.self()).Hex(),
                                   " is stopping. Run the program on another node."));
    endpoint_.Send(driver, rejection);
    return;
  }
  auto send_reply = [this, driver, id = request.request()](const absl::StatusOr<JobId>& job) {
    wire::JobStarted started;
    started.set_request(id);
    if (job.ok()) {
      started.set_job(job->value);
    } else {
      *started.mutable_failure() = MakeErrorInfo(
          wire::ERROR_USAGE, absl::StrCat("Cannot start workers: ", job.status().message(), "."));
    }
    endpoint_.Send(driver, started);
  };
  if (request.has_spec()) return send_reply(StartJob(driver, request.spec(), {}));

  const JobId original{request.copy_of()};
  PrepareJob(original, [this, driver, original, send_reply](const absl::Status& status) {
    if (!status.ok()) return send_reply(status);
    const wire::JobSpec* spec = FindJobSpec(original);
    send_reply(spec != nullptr ? StartJob(driver, *spec, original) : MakeJobEndedError());
  });
}

absl::StatusOr<JobId> JobManager::StartJob(ProcessId driver, wire::JobSpec spec, JobId original) {
  if (endpoint_.IsDown(driver)) return MakeJobEndedError();
  if (spec.command().empty()) return absl::InvalidArgumentError("the worker command is empty");
  if (jobs_.size() >= kMaxJobs) {
    return absl::ResourceExhaustedError(absl::StrCat("this node already has ", kMaxJobs, " jobs"));
  }
  const JobId id = last_job_id_.Next();
  spec.set_driver(driver.value);
  TENURE_RETURN_IF_ERROR(original ? executable_provider_.Copy(original, id)
                                  : executable_provider_.Open(id, spec));
  gcs_.RegisterJob(id, spec);
  jobs_[id] = {.state = State::kRunning, .spec = std::move(spec)};
  return id;
}

void JobManager::PrepareJob(JobId job, PrepareCallback done) {
  if (!IsLocalJob(job) && jobs_.try_emplace(job).second) {
    gcs_.FetchJob(job, [this, job](const wire::JobSpec* spec) { HandleJobSpec(job, spec); });
  }
  const auto found = jobs_.find(job);
  if (found != jobs_.end() && found->second.state == State::kFetching) {
    found->second.callbacks.push_back(std::move(done));
    return;
  }
  endpoint_.Defer([done = std::move(done), status = FindJobSpec(job) != nullptr
                                                        ? absl::OkStatus()
                                                        : MakeJobEndedError()] { done(status); });
}

void JobManager::HandleJobSpec(JobId id, const wire::JobSpec* spec) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || found->second.state != State::kFetching) return;
  if (spec == nullptr || spec->command().empty()) return EndJob(id, MakeJobEndedError());
  found->second.spec = *spec;
  SendHostingUpdate(id, true);
  executable_provider_.Fetch(
      id, *spec, [this, id](const absl::Status& status) { HandleExecutableFetched(id, status); });
}

void JobManager::HandleExecutableFetched(JobId id, const absl::Status& status) {
  if (!status.ok()) return EndJob(id, status);  // on this node only; the next lease refetches it
  Job& job = jobs_.at(id);
  job.state = State::kRunning;
  RunPrepareCallbacks(job, status);
}

void JobManager::RunPrepareCallbacks(Job& job, const absl::Status& status) {
  for (PrepareCallback& done : std::exchange(job.callbacks, {})) {
    endpoint_.Defer([done = std::move(done), status] { done(status); });
  }
}

void JobManager::HandleProcessDeath(ProcessId process) {
  std::vector<JobId> affected;
  for (auto& [id, job] : jobs_) {
    const bool hosted = IsRaylet(process) && job.hosting_nodes.erase(GetNodeId(process)) > 0;
    if (hosted || job.spec.driver() == process.value) affected.push_back(id);
  }
  for (const JobId id : affected) {
    if (GetDriver(id) == process) EndJob(id, MakeJobEndedError());
    MaybeFinishJob(id);
  }
}

void JobManager::EndJob(JobId id, const absl::Status& reason) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || found->second.state == State::kEnding) return;
  Job& job = found->second;
  job.state = State::kEnding;
  job.end_timer = std::make_unique<Timer>(endpoint_.timers(), [this, id] { FinishJob(id); });
  job.end_timer->FireWithin(endpoint_.config().worker_exit_timeout + kJobEndTimeoutMargin);
  RunPrepareCallbacks(job, reason);
  if (IsLocalJob(id)) gcs_.EndJob(id);
  executable_provider_.Close(id);
  if (on_ended_) on_ended_(id);
  MaybeFinishJob(id);
}

void JobManager::AddEndBlocker(JobId job) {
  if (const auto found = jobs_.find(job); found != jobs_.end()) ++found->second.end_blocker_count;
}

void JobManager::RemoveEndBlocker(JobId job) {
  const auto found = jobs_.find(job);
  // After the timeout, the job is erased while it still has blockers.
  if (found == jobs_.end() || found->second.end_blocker_count == 0) return;
  --found->second.end_blocker_count;
  MaybeFinishJob(job);
}

void JobManager::MaybeFinishJob(JobId id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  const Job& job = found->second;
  if (job.state == State::kEnding && job.end_blocker_count == 0 && job.hosting_nodes.empty())
    FinishJob(id);
}

void JobManager::FinishJob(JobId id) {
  const ProcessId driver = GetDriver(id);
  jobs_.erase(id);
  if (!driver) return;  // its JobSpec was never received
  if (!IsLocalJob(id)) return SendHostingUpdate(id, false);
  wire::JobEnded ended;
  ended.set_job(id.value);
  endpoint_.Send(driver, ended);
}

void JobManager::SendHostingUpdate(JobId id, bool hosting) {
  wire::JobHostingUpdate update;
  update.set_job(id.value);
  update.set_hosting(hosting);
  endpoint_.Send(GetRayletId(GetDriverNodeId(id)), update);
}

}  // namespace tenure
