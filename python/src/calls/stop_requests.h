#pragma once

// Delivers the library's stop requests to the interpreter of a worker.

#include "python/src/interpreter.h"

namespace tenure::python {

// From now on, a stop request sends SIGINT to the calling thread, which interrupts a system call.
void ObserveStopRequests();
// From now on it sends none: an actor's state must not be interrupted at an arbitrary point.
void RouteStopRequestsToActor();
// Whether the calling thread runs a method that was cancelled. It is cheap unless one has been.
bool IsActorCallCancelled();
// Returns the task IDs of the calls that were asked to stop since the last call, and with `blocks`
// waits for one. Requests that precede the first call are not recorded.
nb::list WaitForStopRequests(bool blocks);

}  // namespace tenure::python
