#include "raylet/workers/cpu_time_alarm.h"

#include "common/util/logging.h"

namespace tenure {

CpuTimeAlarm::CpuTimeAlarm(pid_t pid) {
  clockid_t clock{};
  if (clock_getcpuclockid(pid, &clock) != 0) return;
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = kSignal;
  timer_t timer{};
  if (timer_create(clock, &event, &timer) == 0) {
    timer_ = timer;
  } else {
    PLOG(WARNING) << "cannot create a timer on the CPU clock of process " << pid;
  }
}

CpuTimeAlarm::~CpuTimeAlarm() {
  if (timer_) timer_delete(*timer_);
}

void CpuTimeAlarm::FireAfter(Duration cpu_time) {
  if (!timer_) return;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(cpu_time);
  itimerspec expiry{};
  expiry.it_value.tv_sec = seconds.count();
  expiry.it_value.tv_nsec = std::chrono::nanoseconds(cpu_time - seconds).count();
  timer_settime(*timer_, 0, &expiry, nullptr);
}

}  // namespace tenure
