#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "core_worker/operations/local_ref.h"
#include "core_worker/task_submission/task_reply_handler.h"
#include "core_worker/task_submission/task_stream.h"
#include "proto/stream.pb.h"

namespace tenure {

// The caller's side of one stream. It turns the producer's items into owned objects, queues them
// for the reader, grants credit as they are read, and tells each attempt which indexes it needs.
//
// An item gets its ID when it arrives. A stored item is first an object of the producer, which
// waits until this process has pinned the blobs under that ID. So no pin has an ID that its owner
// does not know, and at most one item of a stream is being transferred.
class OwnedStream final : public TaskStream {
 public:
  // Shared by all the streams of a process.
  struct Context {
    Endpoint& endpoint;
    ReferenceCounter& reference_counter;
    ObjectDirectory& directory;
    PinClient& pin_client;
    TaskManager& task_manager;
    TaskReplyHandler& task_reply_handler;
    // Called when the task of a closed stream is deleted. It must delete the stream.
    std::function<void(TaskId)> on_unused;
  };

  // `task` must not have started.
  OwnedStream(const Context& context, PendingTask& task);

  // For the reader, until it calls Close.

  // Whether TakeNextItem returns an item or the end of the stream.
  [[nodiscard]] bool IsReady() const { return !unread_items_.empty() || HasEnded(); }
  // IsReady must be true. After the last item, it returns the completion once if that has an error,
  // and then std::nullopt.
  std::optional<LocalRef> TakeNextItem();
  // Returns an object that gets an empty value once IsReady is true.
  LocalRef GetReadySignal();
  // Frees the unread items, and stops the producer. Items that were read stay recoverable.
  void Close();

  // Messages from the running attempt. OnItem returns false if `item` is malformed.
  void OnProducerStarted();
  bool OnItem(wire::StreamItem& item);

  [[nodiscard]] bool IsRunningAt(ProcessId worker) const {
    return is_attempt_running_ && task_->worker == worker;
  }
  [[nodiscard]] bool is_closed() const { return !completion_; }
  // Null once the task can never run again.
  [[nodiscard]] const PendingTask* task() const { return task_; }
  [[nodiscard]] std::uint64_t unread_count() const { return unread_items_.size(); }
  // The thread that read most recently, if any. Only deadlock reports use it.
  [[nodiscard]] std::thread::id reader() const { return reader_; }
  void set_reader(std::thread::id reader) { reader_ = reader; }
  // Whether the producer is running, and cannot continue until an item is read.
  [[nodiscard]] bool IsProducerSuspended() const {
    return is_producer_started_ && !is_stop_requested_ && !HasEnded() && lost_items_.empty() &&
           next_index_ >= GetIndexLimit();
  }

  void OnAttemptSent(wire::StreamRequest& request) override;
  void OnStopRequested() override;
  [[nodiscard]] bool IsInterrupted() const override {
    return restart_ != Restart::kNone || task_->cancelled;
  }
  void HandleInterruptedReply() override;
  void OnAttemptEnded() override;
  void OnTaskFinished(const ErrorPtr& error) override;
  void OnTaskDiscarded() override;
  bool RequestReconstruction(ObjectEntry& item) override;

 private:
  // Whether another attempt follows the reply of the running one.
  enum class Restart : std::uint8_t { kNone, kFree, kSpendingRetry };

  // An item whose nested refs are being registered, or whose blobs are being pinned. Callbacks hold
  // it weakly, so the end of its attempt cancels them.
  struct ItemTransfer {
    std::uint64_t index = 0;
    std::optional<LocalRef> item;
    ObjectValue value;
  };

  // Whether it accepts no new items.
  [[nodiscard]] bool HasEnded() const { return !completion_ || !completion_->entry().pending(); }
  // The producer may yield the indexes below this.
  [[nodiscard]] std::uint64_t GetIndexLimit() const { return read_count_ + max_buffered_items_; }
  [[nodiscard]] std::vector<ObjectEntry*> GetPendingItems() const;

  // Returns the entry for the value at `index`, or std::nullopt if that is no longer needed.
  std::optional<LocalRef> GetItemEntry(std::uint64_t index);
  bool StartTransfer(wire::StreamItem& item);
  void PinTransferredItem(ObjectValue value);
  void FinishTransfer();
  void AcceptItem(std::uint64_t index, LocalRef item, ObjectResult value);
  void RecordLineage(std::uint64_t index, ObjectEntry& item, NodeId node);

  void GrantCredit();
  void SendControl(bool ack);
  void RequestRestart(Restart restart);
  void SetSignalIfReady();

  const Context& context_;
  PendingTask* task_;
  const std::uint64_t max_buffered_items_;
  std::optional<LocalRef> completion_;  // until Close
  std::optional<LocalRef> ready_signal_;
  std::deque<LocalRef> unread_items_;
  std::uint64_t next_index_ = 0;  // of the first item that no attempt has delivered
  std::uint64_t read_count_ = 0;
  bool is_error_delivered_ = false;
  std::thread::id reader_;

  // A retry was last spent on this attempt. That retry also pays for reconstructing the items of
  // earlier attempts, since one node's death loses the producer and its items together.
  Attempt charged_attempt_;
  std::uint32_t last_retries_left_;

  // The state of the running attempt.
  bool is_attempt_running_ = false;
  bool is_producer_started_ = false;
  bool is_stop_requested_ = false;
  Restart restart_ = Restart::kNone;
  std::uint64_t sent_index_limit_ = 0;
  absl::btree_map<std::uint64_t, std::uint64_t> lost_items_;  // index to sequence number
  std::shared_ptr<ItemTransfer> transfer_;
  Timer credit_timer_;
};

}  // namespace tenure
