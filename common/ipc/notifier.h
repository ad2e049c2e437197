#pragma once

// Tells a process which of its rings have data, and wakes it.
//
// A sender publishes, sets its pending bit, and then loads the wait mode. The owner stores the wait
// mode, and then loads the pending bits. All four operations are sequentially consistent, so at
// least one side sees the other's store. Senders never write the wait mode, so one that is killed
// or paused in the middle of Notify cannot prevent another from waking the owner.

#include <atomic>
#include <cstdint>

#include "common/os/shared_memory.h"
#include "common/rpc/endpoint.h"

namespace tenure {

// A bit mask of slots. Several senders may share a slot.
using SlotSet = std::uint64_t;
inline constexpr unsigned kSlotCount = 64;

constexpr unsigned GetSlot(ProcessId sender) {
  return (GetProcessIndex(sender) + GetNodeId(sender).value) % kSlotCount;
}
constexpr SlotSet GetSlotMask(ProcessId sender) { return SlotSet{1} << GetSlot(sender); }

enum class WaitMode : std::uint8_t {
  kPolling,            // a thread is polling, and needs no wake-up
  kForegroundAsleep,   // a waiting thread sleeps on the foreground futex
  kBackgroundPolling,  // the background thread polls every 1 ms; kImmediate wakes it
  kBackgroundAsleep,   // the background thread sleeps on its futex
  kOnEventFd,          // the raylet's event loop sleeps on its eventfd
};

// An event count in shared memory. A waiter loads `wake_count`, checks for work, and calls Wait.
class FutexEvent {
 public:
  [[nodiscard]] std::uint32_t wake_count() const { return wake_count_.load(); }
  void Notify();
  // Returns immediately if Notify was called since `wake_count` was loaded. May return spuriously.
  void Wait(std::uint32_t wake_count, Time deadline);

 private:
  std::atomic<std::uint32_t> wake_count_;
};

struct NotifierPage {
  std::atomic<SlotSet> pending;
  std::atomic<std::uint64_t> wait_state;  // an epoch, and a WaitMode in the low byte
  FutexEvent foreground;
  FutexEvent background;
};

// The owner's side. SetWaitMode requires the owner's lock; the other methods are thread-safe.
class Notifier {
 public:
  static absl::StatusOr<Fd> CreateFile();
  static absl::StatusOr<Notifier> Map(const Fd& file);

  [[nodiscard]] bool HasPending() const { return page().pending.load() != 0; }
  SlotSet TakePending() { return HasPending() ? page().pending.exchange(0) : 0; }
  // Adds `slots` to the result of the next TakePending, without waking any thread.
  void MarkPending(SlotSet slots) { page().pending.fetch_or(slots); }
  // Begins a new epoch. Check HasPending after this call and before sleeping.
  void SetWaitMode(WaitMode mode) {
    page().wait_state.store(++epoch_ << 8 | static_cast<std::uint8_t>(mode));
  }

  FutexEvent& foreground() { return page().foreground; }
  FutexEvent& background() { return page().background; }

 private:
  explicit Notifier(Mapping mapping) : mapping_(std::move(mapping)) {}
  [[nodiscard]] NotifierPage& page() const {
    return *reinterpret_cast<NotifierPage*>(mapping_.data());
  }

  Mapping mapping_;
  std::uint64_t epoch_ = 0;
};

// A sender's handle on another process's Notifier. Not thread-safe.
class NotifierClient {
 public:
  // `raylet_event` is the eventfd of this node's raylet, and must outlive the result.
  static absl::StatusOr<NotifierClient> Map(const Fd& file, unsigned slot, const Fd& raylet_event);

  // Makes no system call while the owner polls, and at most one per epoch otherwise.
  void Notify(WakeupPolicy wakeup_policy) {
    auto& page = *reinterpret_cast<NotifierPage*>(mapping_.data());
    if ((page.pending.load() & slot_) == 0) page.pending.fetch_or(slot_);
    const std::uint64_t wait_state = page.wait_state.load();
    const auto mode = static_cast<WaitMode>(wait_state & 0xff);
    if (mode == WaitMode::kPolling || wait_state == last_woken_state_) return;
    if (mode == WaitMode::kBackgroundPolling && wakeup_policy == WakeupPolicy::kDeferred) return;
    last_woken_state_ = wait_state;
    WakeOwner(page, mode);
  }

 private:
  NotifierClient(Mapping mapping, SlotSet slot, int raylet_event)
      : mapping_(std::move(mapping)), slot_(slot), raylet_event_(raylet_event) {}
  void WakeOwner(NotifierPage& page, WaitMode mode) const;

  Mapping mapping_;
  SlotSet slot_;
  int raylet_event_;
  std::uint64_t last_woken_state_ = 0;
};

}  // namespace tenure
