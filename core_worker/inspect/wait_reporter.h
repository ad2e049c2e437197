#pragma once

#include <tenure/detail/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "core_worker/core_worker.h"

namespace tenure {

namespace wire {
class GetWaitStateReply;
class GetWaitStateRequest;
}  // namespace wire

// What one blocked thread waits for. Everything that it refers to must outlive it.
struct WaitRecord {
  const char* operation;  // names the waiter, as in "Get"
  // Returns an entry that is not ready, or null.
  detail::FunctionRef<const ObjectEntry*()> find_pending_entry;
  // The wait ends when `required_count` of `refs` are ready. If `refs` is empty, it needs the entry
  // of `find_pending_entry`.
  RefSpan refs;
  std::size_t required_count = 0;
  bool runs_task = false;       // the thread is an executor's, not one that user code started
  ObjectId suspended_stream{};  // the task of a generator that waits for its items to be read

  // Set by WaitReporter.
  std::thread::id thread{};
  std::uint64_t id = 0;
  bool is_long = false;
};

// Returns the first of `refs` that is not ready, or null.
const ObjectEntry* FindPendingEntry(RefSpan refs);

// A core worker's side of deadlock detection (proto/wait_graph.proto). It tells the raylet of waits
// that last over a second, and serves this process's part of the wait-for graph. Not thread-safe.
class WaitReporter {
 public:
  WaitReporter(Endpoint& endpoint, const CoreWorker& core_worker);

  // `role` names the process in reports while it has no actor or task, as in "the driver".
  void SetIdentity(std::string role, int pid) {
    role_ = std::move(role);
    pid_ = pid;
  }

  // `record` must not move until it is removed.
  void AddWait(WaitRecord& record) {
    record.thread = std::this_thread::get_id();
    record.id = ++last_wait_id_;
    waits_.push_back(&record);
    // One timer serves all waits, so a wait costs no clock read and no timer of its own.
    if (!timer_.armed()) timer_.FireWithin(kLongWaitCheckInterval);
  }
  void RemoveWait(WaitRecord& record) { std::erase(waits_, &record); }
  [[nodiscard]] const std::vector<WaitRecord*>& waits() const { return waits_; }

 private:
  static constexpr Duration kLongWaitCheckInterval = std::chrono::seconds(1);

  void ReportLongWaits();
  void HandleGetWaitState(ProcessId requester, const wire::GetWaitStateRequest& request) const;
  [[nodiscard]] bool IsOnlyThreadBlocked() const;
  void DescribeSuspendedTasks(wire::GetWaitStateReply& reply) const;
  void DescribeStreamCredit(std::uint64_t sequence, wire::GetWaitStateReply& reply) const;
  void DescribeExecutor(wire::GetWaitStateReply& reply) const;

  Endpoint& endpoint_;
  const CoreWorker& core_worker_;
  std::string role_;
  int pid_ = 0;
  std::vector<WaitRecord*> waits_;
  std::uint64_t last_wait_id_ = 0;
  std::uint64_t last_checked_wait_id_ = 0;  // `last_wait_id_` when the timer last fired
  Timer timer_;
  HandlerRegistration handler_;
};

}  // namespace tenure
