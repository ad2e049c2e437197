#pragma once

#include <sys/types.h>

#include <csignal>
#include <ctime>
#include <optional>

#include "common/util/clock.h"

namespace tenure {

// A one-shot POSIX timer on the CPU clock of another process. It expires only if that process runs,
// so it needs no polling. It does nothing if the kernel refuses to create the timer.
class CpuTimeAlarm {
 public:
  // Sent to this process on expiry. Every thread must block it.
  static constexpr int kSignal = SIGVTALRM;

  explicit CpuTimeAlarm(pid_t pid);
  CpuTimeAlarm(const CpuTimeAlarm&) = delete;
  CpuTimeAlarm& operator=(const CpuTimeAlarm&) = delete;
  ~CpuTimeAlarm();

  // Expires when the process's threads have used a further `cpu_time` in total.
  void FireAfter(Duration cpu_time);

 private:
  std::optional<timer_t> timer_;
};

}  // namespace tenure
