#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "core_worker/operations/operation.h"
#include "core_worker/streams/owned_stream.h"

namespace tenure {

// The streams that this process has submitted. A stream has the ID of its task, and lasts until its
// reader has closed it and the task can never run again.
class StreamManager {
 public:
  using Streams = absl::flat_hash_map<TaskId, std::unique_ptr<OwnedStream>>;

  // `context.on_unused` is set here.
  explicit StreamManager(OwnedStream::Context context);

  // `task` must not have started.
  void OpenStream(PendingTask& task);
  // Returns null if the stream is closed.
  [[nodiscard]] OwnedStream* FindOpenStream(TaskId id) const {
    const auto found = streams_.find(id);
    return found != streams_.end() && !found->second->is_closed() ? found->second.get() : nullptr;
  }
  // Returns an object that gets an empty value once a read of the stream would not wait.
  LocalRef GetReadySignal(const ObjectEntry& completion);
  // Idempotent.
  void CloseStream(TaskId id);
  // Cancels the producers that wait for this process to read, and those that would do so later.
  void CancelAllStreams();

  [[nodiscard]] const Streams& streams() const { return streams_; }

 private:
  OwnedStream* FindRunningStream(ProcessId producer, TaskId id) const;
  void OnStreamStarted(ProcessId producer, const wire::StreamStarted& started);
  bool OnStreamItem(ProcessId producer, wire::StreamItem& item);

  OwnedStream::Context context_;
  Streams streams_;
  std::vector<HandlerRegistration> handlers_;
};

// Waits for the next item of a stream, or for its end. A closed stream has ended.
class ReadStreamOperation {
 public:
  // An expired `deadline` still allows one wait. See OwnedStream::reader.
  ReadStreamOperation(const Endpoint& endpoint, StreamManager& manager, TaskId id, Time deadline,
                      std::thread::id reader)
      : endpoint_(endpoint), manager_(manager), id_(id), deadline_(deadline), reader_(reader) {}

  OptionalWait Advance();
  [[nodiscard]] bool CanAdvance() const {
    const OwnedStream* stream = manager_.FindOpenStream(id_);
    return stream == nullptr || stream->IsReady();
  }

  // After completion.
  [[nodiscard]] bool has_timed_out() const { return has_timed_out_; }
  // Empty at the end of the stream, and after a timeout.
  std::optional<LocalRef> TakeItem() { return std::exchange(item_, std::nullopt); }

 private:
  const Endpoint& endpoint_;
  StreamManager& manager_;
  const TaskId id_;
  const Time deadline_;
  const std::thread::id reader_;
  std::optional<LocalRef> item_;
  bool has_waited_ = false;
  bool has_timed_out_ = false;
};

}  // namespace tenure
