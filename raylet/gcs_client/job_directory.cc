#include "raylet/gcs_client/job_directory.h"

#include <utility>

namespace tenure {
namespace {

constexpr std::size_t kMaxProgramNameBytes = 256;

wire::JobInfo MakeJobInfo(JobId job, const wire::JobSpec& spec) {
  wire::JobInfo info;
  info.set_id(job.value);
  if (!spec.command().empty()) info.set_program(spec.command(0).substr(0, kMaxProgramNameBytes));
  return info;
}

}  // namespace

JobDirectory::JobDirectory(Endpoint& endpoint) : endpoint_(endpoint) {
  handlers_.push_back(endpoint.On<wire::SubscribeJob>(
      [this](ProcessId from, wire::SubscribeJob& request) { OnSubscribe(from, {request.job()}); }));
  handlers_.push_back(endpoint.On<wire::JobUpdate>(
      [this](ProcessId, wire::JobUpdate& update) { OnJobUpdate(update); }));
  handlers_.push_back(endpoint.OnDown([this](ProcessId process, const wire::DeathInfo&) {
    if (IsRaylet(process)) OnRayletDown(process);
  }));
}

wire::JobInfo JobDirectory::Register(JobId job, const wire::JobSpec& spec) {
  local_jobs_[job].spec = spec;
  return MakeJobInfo(job, spec);
}

bool JobDirectory::End(JobId job) {
  const auto ended = local_jobs_.extract(job);
  if (!ended) return false;
  wire::JobUpdate update;
  update.set_job(job.value);
  for (const ProcessId subscriber : ended.mapped().subscribers) endpoint_.Send(subscriber, update);
  return true;
}

void JobDirectory::Fetch(JobId job, FetchCallback done) {
  endpoint_.Defer([this, job, done = std::move(done)] { ResolveJobSpec(job, done); });
}

std::vector<wire::JobInfo> JobDirectory::ListLocalJobs() const {
  std::vector<wire::JobInfo> jobs;
  jobs.reserve(local_jobs_.size());
  for (const auto& [job, local_job] : local_jobs_) jobs.push_back(MakeJobInfo(job, local_job.spec));
  return jobs;
}

void JobDirectory::ResolveJobSpec(JobId job, const FetchCallback& done) {
  const ProcessId driver_raylet = GetRayletId(GetDriverNodeId(job));
  if (driver_raylet == endpoint_.self() || endpoint_.IsDown(driver_raylet)) {
    const auto local_job = local_jobs_.find(job);
    done(local_job == local_jobs_.end() ? nullptr : &local_job->second.spec);
    return;
  }
  const auto [entry, is_new] = remote_jobs_.try_emplace(job);
  RemoteJob& remote_job = entry->second;
  if (remote_job.spec) {
    done(&*remote_job.spec);
    return;
  }
  remote_job.callbacks.push_back(done);
  if (is_new) {
    wire::SubscribeJob request;
    request.set_job(job.value);
    endpoint_.Send(driver_raylet, request);
  }
}

void JobDirectory::OnSubscribe(ProcessId from, JobId job) {
  wire::JobUpdate update;
  update.set_job(job.value);
  if (const auto local_job = local_jobs_.find(job); local_job != local_jobs_.end()) {
    local_job->second.subscribers.insert(from);
    *update.mutable_spec() = local_job->second.spec;
  }
  endpoint_.Send(from, update);
}

void JobDirectory::OnJobUpdate(wire::JobUpdate& update) {
  const auto found = remote_jobs_.find({update.job()});
  if (found == remote_jobs_.end()) return;
  if (!update.has_spec()) {
    HandleRemoteJobEnd(found->first);
    return;
  }
  const wire::JobSpec& spec = found->second.spec.emplace(std::move(*update.mutable_spec()));
  for (const FetchCallback& done : std::exchange(found->second.callbacks, {})) done(&spec);
}

void JobDirectory::OnRayletDown(ProcessId raylet) {
  for (auto& [job, local_job] : local_jobs_) local_job.subscribers.erase(raylet);
  std::vector<JobId> orphans;
  for (const auto& [job, remote_job] : remote_jobs_) {
    if (GetDriverNodeId(job) == GetNodeId(raylet)) orphans.push_back(job);
  }
  for (const JobId job : orphans) HandleRemoteJobEnd(job);
}

void JobDirectory::HandleRemoteJobEnd(JobId job) {
  const RemoteJob remote_job = std::move(remote_jobs_.extract(job).mapped());
  for (const FetchCallback& done : remote_job.callbacks) done(nullptr);
  if (!remote_job.spec) return;
  for (const auto& handler : end_handlers_) handler(job);
}

}  // namespace tenure
