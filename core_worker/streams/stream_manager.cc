#include "core_worker/streams/stream_manager.h"

#include <algorithm>
#include <functional>

namespace tenure {

StreamManager::StreamManager(OwnedStream::Context context) : context_(std::move(context)) {
  context_.on_unused = [this](TaskId id) { streams_.erase(id); };
  Endpoint& endpoint = context_.endpoint;
  handlers_.push_back(
      endpoint.On<wire::StreamStarted>(std::bind_front(&StreamManager::OnStreamStarted, this)));
  handlers_.push_back(
      endpoint.On<wire::StreamItem>(std::bind_front(&StreamManager::OnStreamItem, this)));
}

void StreamManager::OpenStream(PendingTask& task) {
  streams_.emplace(task.id, std::make_unique<OwnedStream>(context_, task));
}

LocalRef StreamManager::GetReadySignal(const ObjectEntry& completion) {
  if (OwnedStream* stream = FindOpenStream({completion.id.sequence})) {
    return stream->GetReadySignal();
  }
  LocalRef signal(
      context_.reference_counter.CreateOwnedEntry(completion.origin(), completion.site()));
  context_.directory.SetResult(signal.entry(), SmallValue{});
  return signal;
}

void StreamManager::CloseStream(TaskId id) {
  OwnedStream* stream = FindOpenStream(id);
  if (stream == nullptr) return;
  stream->Close();
  if (stream->task() == nullptr) streams_.erase(id);
}

void StreamManager::CancelAllStreams() {
  std::vector<TaskId> ids;
  for (const auto& [id, stream] : streams_) {
    if (!stream->is_closed()) ids.push_back(id);
  }
  std::ranges::sort(ids);  // so that simulations are deterministic
  for (const TaskId id : ids) {
    context_.task_manager.CancelTask(*context_.reference_counter.FindOwned(id.value),
                                     /*force=*/false);
  }
}

OwnedStream* StreamManager::FindRunningStream(ProcessId producer, TaskId id) const {
  const auto found = streams_.find(id);
  if (found == streams_.end() || !found->second->IsRunningAt(producer)) return nullptr;
  return found->second.get();
}

void StreamManager::OnStreamStarted(ProcessId producer, const wire::StreamStarted& started) {
  if (OwnedStream* stream = FindRunningStream(producer, {started.task()})) {
    stream->OnProducerStarted();
  }
}

// A task stays at its worker until the reply or the Down, which both follow the last item.
bool StreamManager::OnStreamItem(ProcessId producer, wire::StreamItem& item) {
  OwnedStream* stream = FindRunningStream(producer, {item.task()});
  return stream != nullptr && stream->OnItem(item);
}

OptionalWait ReadStreamOperation::Advance() {
  OwnedStream* stream = manager_.FindOpenStream(id_);
  if (stream == nullptr) return std::nullopt;
  stream->set_reader(reader_);
  if (stream->IsReady()) {
    item_ = stream->TakeNextItem();
    return std::nullopt;
  }
  has_timed_out_ = has_waited_ && endpoint_.Now() >= deadline_;
  if (has_timed_out_) return std::nullopt;
  has_waited_ = true;
  return OperationWait{CpuReleasePolicy::kRelease, deadline_};
}

}  // namespace tenure
