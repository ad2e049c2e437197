#pragma once

#include <tenure/detail/function_ref.h>

#include <functional>
#include <memory>
#include <vector>

#include "common/os/fd.h"
#include "common/rpc/endpoint.h"
#include "common/util/mutex.h"
#include "common/util/status_macros.h"

namespace tenure {

namespace wire {
class RegisterClientReply;
}

// Runs the Endpoint of a driver, a worker or a tool over shared-memory links. It is abstract only
// to hide its members; there is one implementation.
//
// The thread that waits is the thread that reads: one of the threads inside WaitUntil polls the
// rings and runs the handlers, and others may do so when they begin to wait. While no thread waits,
// a background thread does. Handlers and timers run under the mutex passed to Attach, and every
// method requires that mutex unless it says otherwise.
//
// The closing of the raylet's socket is delivered as a Down of the raylet.
class WorkerEventLoop {
 public:
  // Blocks until the raylet at the other end of `socket` has sent the registration packet. Returns
  // InvalidArgument if this process's environment has an invalid setting. `mutex` must outlive the
  // loop, and need not be held.
  static absl::StatusOr<std::unique_ptr<WorkerEventLoop>> Attach(Fd socket, Mutex& mutex);
  // Writes as much of the backlog as fits, and joins the threads. The mutex must not be held.
  virtual ~WorkerEventLoop() = default;

  [[nodiscard]] virtual const wire::RegisterClientReply& registration() const = 0;
  // Returns the store's descriptors from the registration packet.
  virtual std::vector<Fd> TakeDescriptors() = 0;
  virtual Endpoint& endpoint() = 0;
  // Starts delivering messages. Call it after installing the handlers.
  virtual void Start() = 0;
  // Stops delivering permanently, so that the handlers' owners can be destroyed.
  virtual void Stop() = 0;

  // Call it after using the endpoint outside a handler. Runs deferred work, publishes sent
  // messages, and schedules newly armed timers. Takes a few nanoseconds if there is nothing to do.
  virtual void Flush() = 0;
  // Reevaluates the conditions of waiting threads, after a change made outside a handler.
  virtual void Notify() = 0;
  // Sets the endpoint's time from the clock, delivers what has arrived, and flushes.
  virtual void Poll() = 0;

  // Flushes, then delivers messages until `done` returns true or `deadline` passes, and returns the
  // last result of `done`. Releases the mutex while it spins or sleeps. Calls `before_sleep` at
  // most once, before it first sleeps. Both callbacks run under the mutex; `done` must be cheap,
  // and may run on any thread.
  virtual bool WaitUntil(detail::FunctionRef<bool()> done, Time deadline,
                         detail::FunctionRef<void()> before_sleep) = 0;

  // Whether some messages to `peer` are not yet in its ring, and would be lost if this process
  // died.
  [[nodiscard]] virtual bool HasBacklog(ProcessId peer) const = 0;

  // Schedules `work` to run on the background thread, under the mutex. Thread-safe.
  virtual void Post(std::function<void()> work) = 0;
  // Call it in the child of a fork. Closes the sockets, so that the raylet still sees the parent
  // exit. The loop must not be used or destroyed afterwards.
  virtual void AbandonAfterFork() = 0;
};

}  // namespace tenure
