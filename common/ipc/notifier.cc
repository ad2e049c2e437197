#include "common/ipc/notifier.h"

#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace tenure {
namespace {

absl::StatusOr<Mapping> MapPage(const Fd& file) {
  return Mapping::Create(file, Mapping::AccessMode::kReadWrite, sizeof(NotifierPage));
}

}  // namespace

void FutexEvent::Notify() {
  wake_count_.fetch_add(1);
  syscall(SYS_futex, &wake_count_, FUTEX_WAKE, 1);
}

void FutexEvent::Wait(std::uint32_t wake_count, Time deadline) {
  const std::chrono::nanoseconds since_boot = deadline.time_since_epoch();
  const timespec until{.tv_sec = since_boot.count() / std::nano::den,
                       .tv_nsec = since_boot.count() % std::nano::den};
  // Unlike FUTEX_WAIT, this takes an absolute time on the monotonic clock.
  syscall(SYS_futex, &wake_count_, FUTEX_WAIT_BITSET, wake_count,
          deadline == kNever ? nullptr : &until, nullptr, FUTEX_BITSET_MATCH_ANY);
}

absl::StatusOr<Fd> Notifier::CreateFile() {
  return CreateSharedMemory("tenure-notifier", sizeof(NotifierPage));
}

absl::StatusOr<Notifier> Notifier::Map(const Fd& file) {
  TENURE_ASSIGN_OR_RETURN(mapping, MapPage(file));
  return Notifier(std::move(mapping));
}

absl::StatusOr<NotifierClient> NotifierClient::Map(const Fd& file, unsigned slot,
                                                   const Fd& raylet_event) {
  TENURE_ASSIGN_OR_RETURN(mapping, MapPage(file));
  return NotifierClient(std::move(mapping), SlotSet{1} << (slot % kSlotCount), raylet_event.get());
}

void NotifierClient::WakeOwner(NotifierPage& page, WaitMode mode) const {
  if (mode == WaitMode::kOnEventFd) {
    eventfd_write(raylet_event_, 1);
  } else if (mode == WaitMode::kForegroundAsleep) {
    page.foreground.Notify();
  } else {
    page.background.Notify();
  }
}

}  // namespace tenure
