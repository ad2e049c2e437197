#include "core_worker/executor/worker_main_loop.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <sysexits.h>
#include <tenure/errors.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "common/discovery/node_discovery.h"
#include "common/os/heap_trimmer.h"
#include "core_worker/executor/executor_thread_pool.h"
#include "core_worker/runtime/loaded_binaries.h"

namespace tenure {
namespace {

// Well within `worker_exit_timeout`, which the exit handlers also need.
constexpr Duration kWarningFlushTimeout = std::chrono::seconds(1);

// Read once, because OpenWorkerSession removes the variable from the environment that the tasks'
// child processes inherit.
int GetWorkerSocket() {
  static const int fd = [] {
    const char* text = std::getenv(kWorkerSocketVariable);
    int number = -1;
    return text != nullptr && absl::SimpleAtoi(text, &number) ? number : -1;
  }();
  return fd;
}

Endpoint& StartServing() {
  wire::WorkerReady ready;
  if (std::getenv(kInterpreterWorkerVariable) == nullptr) {
    *ready.mutable_binaries() = ListLoadedBinaries(BinarySet::kAll);
  }
  unsetenv(kInterpreterWorkerVariable);  // a task may start a cluster of its own
  const SessionGuard guard;
  try {
    guard->loop().Start();
  } catch (const std::system_error& error) {
    // This status makes the raylet start another worker after a backoff.
    static_cast<void>(std::fprintf(stderr,
                                   "tenure: A worker cannot start its threads: %s. Check `ulimit "
                                   "-u`, `ulimit -v` and the cgroup's pids.max.\n",
                                   error.what()));
    _exit(EX_TEMPFAIL);
  }
  guard->core_worker().AnnounceReady(ready);
  return guard->loop().endpoint();
}

void WaitUntilExitIsSafe() {
  SessionGuard guard;
  guard->loop().Poll();
  // A stream in a static variable has no reader now, so its producer would never finish.
  guard->core_worker().CancelAllStreams();
  ShutdownOperation shutdown = guard->core_worker().ShutDown();
  // A lingering worker must not retain the heap of its actor.
  if (!shutdown.CanAdvance()) guard.RunUnlocked([] { HeapTrimmer().MaybeTrim(/*is_idle=*/true); });
  guard.RunToCompletion(shutdown);
  guard->core_worker().FlushWarnings();
  // The first message to the driver waits for the raylet to set up their link.
  const CoreWorker& core_worker = guard->core_worker();
  guard.WaitUntil([&] { return !core_worker.HasUnsentWarnings(); },
                  Clock::now() + kWarningFlushTimeout);
  const OutputPrinter& printer = guard->printer();
  guard.WaitUntil([&] { return printer.IsIdle(); });
}

}  // namespace

bool IsWorker() { return GetWorkerSocket() >= 0; }

void OpenWorkerSession() {
  if (!IsWorker()) {
    throw UsageError("RunWorker is for a process that a raylet started. Check IsWorker first.");
  }
  Session::CheckCanOpen();
  unsetenv(kWorkerSocketVariable);
  fcntl(GetWorkerSocket(), F_SETFD, FD_CLOEXEC);
  // Line-buffered, although the output is a pipe.
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  Session::Open(Session::Role::kWorker, Fd(GetWorkerSocket()), nullptr);
}

void RunWorkerMainLoop() {
  ExecutorThreadPool executors(StartServing());
  executors.ExecuteTasks();
  executors.DestroyActor();
  WaitUntilExitIsSafe();
  // The session stays open, so static destructors may release handles and call Tenure.
  std::exit(EXIT_SUCCESS);
}

void RunWorker() {
  OpenWorkerSession();
  RunWorkerMainLoop();
}

}  // namespace tenure
