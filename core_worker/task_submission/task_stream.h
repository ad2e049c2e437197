#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>

#include "core_worker/ownership/object_entry.h"
#include "proto/task.pb.h"

namespace tenure {

// What task submission and lineage need of the stream that a generator task produces. The task has
// one ordinary result, the stream's completion. Its items are separate objects, and only those that
// can be reconstructed have the task as their producer.
class TaskStream {
 public:
  struct RecoverableItem {
    std::uint64_t index = 0;
    Attempt attempt;  // that produced its latest value
  };
  using RecoverableItems = absl::btree_map<std::uint64_t, RecoverableItem>;  // by sequence number

  // An attempt is being sent. Fills in the items that it must produce.
  virtual void OnAttemptSent(wire::StreamRequest& request) = 0;
  // The task was cancelled, aborted or timed out while it is at a worker.
  virtual void OnStopRequested() = 0;
  // Whether the running attempt was cancelled or is being restarted, so that its reply is not the
  // task's outcome.
  [[nodiscard]] virtual bool IsInterrupted() const = 0;
  // Retries or finishes the task after such a reply. It may delete the task and this stream.
  virtual void HandleInterruptedReply() = 0;
  // The attempt, sent or not, is over. Called before the attempt number changes.
  virtual void OnAttemptEnded() = 0;
  // The task has entered kRetained, and its completion is set.
  virtual void OnTaskFinished(const ErrorPtr& error) = 0;
  // The task is about to be deleted. It may delete this stream.
  virtual void OnTaskDiscarded() = 0;
  // Ensures that an attempt produces the lost `item` again, if the task is unfinished. Returns
  // false if that needs a retry, and none is left.
  virtual bool RequestReconstruction(ObjectEntry& item) = 0;

  [[nodiscard]] const RecoverableItems& recoverable_items() const { return recoverable_items_; }
  void OnItemErased(const ObjectEntry& item) { recoverable_items_.erase(item.id.sequence); }

 protected:
  ~TaskStream() = default;

  RecoverableItems& mutable_recoverable_items() { return recoverable_items_; }

 private:
  RecoverableItems recoverable_items_;
};

}  // namespace tenure
