#include "core_worker/executor/coroutine_scheduler.h"

#include <absl/cleanup/cleanup.h>

#include <optional>
#include <utility>

#include "common/util/logging.h"
#include "core_worker/executor/task_invocation.h"

namespace tenure {

bool ScheduledCoroutine::Run() {
  while (next) std::exchange(next, nullptr).resume();
  return outermost_.done();
}

void ScheduledCoroutine::MarkSuspended() {
  is_running_ = false;
  if (!IsWaiting()) scheduler_.ready_.push_back(this);
}

void ScheduledCoroutine::RunUntilDone() {
  if (Run() && wait_count_ == 0) return;
  // BlockUntilReady throws if the session ends.
  const absl::Cleanup detach = [this] {
    const MutexLock lock(session_mutex);
    CancelWait();
    if (call_ != nullptr) call_->task().async_state().coroutine = nullptr;
  };
  while (!outermost_.done()) {
    BlockUntilReady();
    Run();
  }
}

void ScheduledCoroutine::BlockUntilReady() {
  if (!Session::IsOpen()) {
    const MutexLock lock(session_mutex);
    MarkSuspended();
    while (scheduler_.ready_count() == 0) {
      scheduler_.wakeup_.WaitUntil(session_mutex, scheduler_.GetNextDeadline());
      scheduler_.WakeExpired();
    }
    scheduler_.PopReady();
    return;
  }
  SessionGuard guard;
  MarkSuspended();
  scheduler_.set_loop(&guard->loop());
  const absl::Cleanup reset_loop = [this] { scheduler_.loop_ = nullptr; };
  const auto find_pending_entry = [this] { return FindPendingEntry(wait_.refs); };
  std::optional<WorkerInspector::ScopedWaitRecord> record;
  if (!wait_.refs.empty()) {
    record.emplace(guard->inspector(), WaitRecord{"co_await", find_pending_entry, wait_.refs,
                                                  wait_.refs.size(), guard.IsExecutingTask()});
  }
  while (scheduler_.ready_count() == 0) {
    guard.WaitUntil([this] { return scheduler_.ready_count() != 0; }, scheduler_.GetNextDeadline());
    scheduler_.WakeExpired();
  }
  scheduler_.PopReady();
}

bool ScheduledCoroutine::ConsumeInterrupt() {
  if (call_ == nullptr) return false;
  AsyncTaskState& state = call_->task().async_state();
  return std::exchange(state.is_interrupt_pending, state.is_aborted);
}

void ScheduledCoroutine::ThrowIfInterrupted() {
  if (ConsumeInterrupt()) detail::ThrowInterruption(*this);
}

void ScheduledCoroutine::BeginWait(Wait wait) {
  DCHECK(is_running_ && !IsWaiting());
  wait_ = std::move(wait);
  ++wait_count_;
  if (call_ != nullptr) call_->task().async_state().coroutine = this;
}

void ScheduledCoroutine::CancelWait() {
  if (!IsWaiting()) return;
  wait_.refs = {};
  std::exchange(wait_.unregister, nullptr)();
}

void ScheduledCoroutine::Wake() {
  DCHECK(IsWaiting());
  CancelWait();
  if (!is_running_) scheduler_.ready_.push_back(this);
}

void ScheduledCoroutine::OnInterrupt() {
  session_mutex.AssertHeld();
  if (!IsWaiting() || !wait_.is_interruptible) return;
  is_interrupted = ConsumeInterrupt();
  Wake();
}

ScheduledCoroutine& CoroutineScheduler::PopReady() {
  ScheduledCoroutine& coroutine = *ready_.front();
  ready_.pop_front();
  coroutine.is_running_ = true;
  coroutine.next = coroutine.wait_.resume_point;
  return coroutine;
}

void CoroutineScheduler::WaitForDeadline(ScheduledCoroutine& coroutine,
                                         std::coroutine_handle<> resume_point, Time deadline) {
  const auto timer = timers_.emplace(deadline, &coroutine);
  coroutine.BeginWait({resume_point, [this, timer] { timers_.erase(timer); }});
}

void CoroutineScheduler::WakeExpired() {
  if (timers_.empty()) return;
  const Time now = Clock::now();
  while (GetNextDeadline() <= now) timers_.begin()->second->Wake();
}

void CoroutineScheduler::Notify() {
  if (loop_ != nullptr) {
    loop_->Notify();
  } else {
    wakeup_.NotifyOne();
  }
}

}  // namespace tenure
