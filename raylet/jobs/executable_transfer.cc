#include "raylet/jobs/executable_transfer.h"

#include <algorithm>
#include <filesystem>

#include "common/config/runtime_config.h"
#include "common/text/sizes.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

// Chunks share the relay with tasks, so only kWindowBytes are in flight.
constexpr std::size_t kChunkBytes = std::size_t{128} << 10;
constexpr std::uint64_t kWindowBytes = 4 * kChunkBytes;
constexpr std::uint64_t kMaxExecutableBytes = std::uint64_t{8} << 30;
// Counts the executables that no job is using, as does the setting executable_cache_size.
constexpr std::size_t kMaxCacheEntries = 32;

}  // namespace

ExecutableTransfer::ExecutableTransfer(Endpoint& endpoint, FindExecutable find, Executor executor)
    : endpoint_(endpoint), find_(std::move(find)), executor_(std::move(executor)) {
  handlers_.push_back(
      endpoint.On<wire::GetExecutableInfo>([this](ProcessId from, const auto& request) {
        HandleGetExecutableInfo(from, {request.job()});
      }));
  handlers_.push_back(endpoint.On<wire::ReadExecutable>(
      [this](ProcessId from, const auto& request) { HandleReadExecutable(from, request); }));
  handlers_.push_back(endpoint.On<wire::ExecutableInfo>(
      [this](ProcessId, const auto& info) { HandleExecutableInfo({info.job()}, info); }));
  handlers_.push_back(endpoint.On<wire::ExecutableChunk>([this](ProcessId, const auto& chunk) {
    HandleExecutableChunk({chunk.job()}, chunk.content());
  }));
}

void ExecutableTransfer::HandleGetExecutableInfo(ProcessId requester, JobId job) {
  const std::shared_ptr<Executable> executable = find_(job);
  auto send_reply = [this, requester, job, executable](const absl::StatusOr<std::string>& hash) {
    wire::ExecutableInfo info;
    info.set_job(job.value);
    if (hash.ok()) {
      info.set_hash(*hash);
      info.set_size(executable->size());
      info.set_path(executable->GetRealPath());
    } else {
      info.set_error(std::string(hash.status().message()));
    }
    endpoint_.Send(requester, info);
  };
  if (!executable) return send_reply(absl::NotFoundError("its job has ended"));
  executable->ComputeHash(executor_, send_reply);
}

void ExecutableTransfer::HandleReadExecutable(ProcessId requester,
                                              const wire::ReadExecutable& request) {
  wire::ExecutableChunk chunk;
  chunk.set_job(request.job());
  if (const std::shared_ptr<Executable> executable = find_({request.job()})) {
    chunk.set_content(executable->Read(request.offset(), kChunkBytes).value_or(""));
  }
  endpoint_.Send(requester, chunk);
}

void ExecutableTransfer::Fetch(JobId job, FetchCallback done) {
  fetches_[job] = std::make_shared<PendingFetch>(PendingFetch{.done = std::move(done)});
  wire::GetExecutableInfo request;
  request.set_job(job.value);
  endpoint_.Send(GetRayletId(GetDriverNodeId(job)), request);
}

void ExecutableTransfer::HandleExecutableInfo(JobId job, const wire::ExecutableInfo& info) {
  const auto found = fetches_.find(job);
  if (found == fetches_.end() || !found->second->info.hash().empty()) return;
  if (info.hash().empty()) return FinishFetch(job, absl::UnavailableError(info.error()));
  if (info.size() > kMaxExecutableBytes) {
    return FinishFetch(job, absl::OutOfRangeError("its executable is larger than " +
                                                  FormatSize(kMaxExecutableBytes)));
  }
  found->second->info = info;

  // On a shared file system, running the file in place keeps the libraries beside it findable.
  const auto in_place = Executable::Open(info.path());
  if (!in_place.ok() || (*in_place)->size() != info.size()) return Download(job);
  VerifyCandidate(job, *in_place, [this, job] { Download(job); });
}

void ExecutableTransfer::VerifyCandidate(JobId job, const std::shared_ptr<Executable>& candidate,
                                         const std::function<void()>& on_mismatch) {
  candidate->ComputeHash(executor_, [this, job, candidate, on_mismatch,
                                     pending_fetch = std::weak_ptr(fetches_.at(job))](
                                        const absl::StatusOr<std::string>& hash) {
    if (pending_fetch.expired()) return;
    if (!hash.ok() || *hash != pending_fetch.lock()->info.hash()) return on_mismatch();
    if (candidate->in_memory()) AddToCache(*hash, candidate);
    FinishFetch(job, candidate);
  });
}

void ExecutableTransfer::Download(JobId job) {
  PendingFetch& fetch = *fetches_.at(job);
  for (const auto& [hash, cached] : cache_) {
    if (hash == fetch.info.hash()) return VerifyCandidate(job, cached, [] {});
  }
  auto copy = Executable::CreateInMemory(std::filesystem::path(fetch.info.path()).filename());
  if (!copy.ok()) return FinishFetch(job, copy);
  LOG(INFO) << "fetching the executable of job " << Hex(ProcessId{job.value}) << ", "
            << fetch.info.path() << " (" << FormatSize(fetch.info.size()) << ") from node "
            << GetDriverNodeId(job).Hex();
  fetch.copy = *std::move(copy);
  RequestMoreChunks(job, fetch);
}

void ExecutableTransfer::RequestMoreChunks(JobId job, PendingFetch& fetch) {
  const auto fail_as_changed = [this, job] {
    FinishFetch(job, absl::DataLossError("its executable changed while it was being sent"));
  };
  const std::uint64_t size = fetch.info.size();
  if (fetch.copy->size() >= size)
    return VerifyCandidate(job, std::exchange(fetch.copy, {}), fail_as_changed);
  while (fetch.requested_bytes < std::min(size, fetch.copy->size() + kWindowBytes)) {
    wire::ReadExecutable request;
    request.set_job(job.value);
    request.set_offset(fetch.requested_bytes);
    endpoint_.Send(GetRayletId(GetDriverNodeId(job)), request);
    fetch.requested_bytes += kChunkBytes;
  }
}

// A chunk of an earlier fetch of `job` arrives before this fetch's ExecutableInfo, and is dropped.
void ExecutableTransfer::HandleExecutableChunk(JobId job, const std::string& content) {
  const auto found = fetches_.find(job);
  if (found == fetches_.end() || !found->second->copy) return;
  const absl::Status stored =
      content.empty() ? absl::UnavailableError("its job has ended, or its executable is unreadable")
                      : found->second->copy->Append(content);
  if (!stored.ok()) return FinishFetch(job, stored);
  RequestMoreChunks(job, *found->second);
}

void ExecutableTransfer::FinishFetch(JobId job,
                                     const absl::StatusOr<std::shared_ptr<Executable>>& result) {
  fetches_.extract(job).mapped()->done(result);
}

void ExecutableTransfer::AddToCache(const std::string& hash,
                                    const std::shared_ptr<Executable>& executable) {
  cache_.remove_if([&](const auto& entry) { return entry.first == hash; });
  cache_.emplace_front(hash, executable);
  std::uint64_t bytes = 0;
  std::size_t entries = 0;
  cache_.remove_if([&](const auto& entry) {
    if (entry.second.use_count() > 1) return false;
    bytes += entry.second->size();
    ++entries;
    return bytes > endpoint_.config().executable_cache_size || entries > kMaxCacheEntries;
  });
}

}  // namespace tenure
