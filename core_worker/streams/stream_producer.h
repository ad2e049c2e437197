#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core_worker/operations/local_ref.h"
#include "core_worker/operations/running_task.h"
#include "proto/stream.pb.h"

namespace tenure {

class StreamProducer;

// Delivers owners' StreamControl messages, and their deaths, to this process's producers.
class StreamProducerTable {
 public:
  explicit StreamProducerTable(const OperationDependencies& core);

  void HandlePeerDeath(ProcessId peer);

 private:
  friend class StreamProducer;

  const OperationDependencies& core_;
  std::map<ObjectId, StreamProducer*> producers_;  // by task
  HandlerRegistration control_handler_;
};

// The executor's side of one attempt of a generator task. Its driver repeats these steps:
//
//   1. Run the producer as an Operation, which waits while GetState() is kSuspended.
//   2. Unless GetState() is kWritable, destroy the producer and complete the task.
//   3. Resume the generator. If it ends or throws, do the same.
//   4. If IsNextItemNeeded(), stage the item. Release the user's value, and call FinishItem.
//
// Methods, the constructor and the destructor need the lock of the CoreWorker unless stated
// otherwise.
class StreamProducer {
 public:
  enum class State : std::uint8_t {
    kWritable,
    kSuspended,  // until the owner grants credit or acknowledges an item
    kSatisfied,  // the attempt only had to reconstruct items, and has done so
    kStopped,    // by the owner or its death. Destroying the producer fails the task
  };

  // The request of `task` must have a StreamRequest. `task` must outlive the producer.
  StreamProducer(StreamProducerTable& table, RunningTask& task);
  StreamProducer(const StreamProducer&) = delete;
  StreamProducer& operator=(const StreamProducer&) = delete;
  ~StreamProducer();

  [[nodiscard]] State GetState() const;
  [[nodiscard]] OptionalWait Advance() const;
  [[nodiscard]] bool CanAdvance() const { return GetState() != State::kSuspended; }
  // If it waits for credit, that time does not count towards the task's timeout. The endpoint's
  // time must be up to date.
  void PauseTimeout();
  // For a driver that must not block. Returns an object that gets an empty value once CanAdvance.
  LocalRef GetResumeSignal();

  // False for an index that an earlier attempt delivered. It needs no lock.
  [[nodiscard]] bool IsNextItemNeeded() const;
  // Whether the next item must go to the store even if it is small.
  [[nodiscard]] bool MustStoreNextItem() const { return store_items_; }
  // Where to stage an item that has no refs and no blobs. It needs no lock.
  std::string& inline_item() { return *message_.mutable_payload(); }
  // Stages any item, and pins its blobs.
  void StageItem(SerializedValue&& value, RefSpan refs);
  // Sends the staged item if it is needed, and moves to the next index. An object that only the
  // item references is transferred to the owner.
  void FinishItem();

 private:
  friend class StreamProducerTable;

  [[nodiscard]] bool HasCredit() const { return next_index_ < index_limit_; }
  void SendItem();
  void OnControl(const wire::StreamControl& control);
  void SetSignalIfResumable();

  StreamProducerTable& table_;
  const OperationDependencies& core_;
  RunningTask& task_;
  const wire::StreamRequest& request_;
  const ProcessId owner_;
  std::uint64_t next_index_ = 0;
  int next_lost_position_ = 0;  // in `request_.lost_indexes`
  std::uint64_t index_limit_;
  std::uint64_t unacked_bytes_ = 0;
  bool store_items_;
  bool is_awaiting_ack_ = false;
  bool is_stop_requested_ = false;
  wire::StreamItem message_;               // reused, to avoid reallocating its payload
  std::vector<ObjectValue> staged_items_;  // at most one
  std::optional<LocalRef> pinned_blobs_;   // of the latest item, until its ack
  std::optional<LocalRef> resume_signal_;
};

}  // namespace tenure
