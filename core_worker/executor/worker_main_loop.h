#pragma once

namespace tenure {

// Opens the session of a process that a raylet started. No message is delivered before
// RunWorkerMainLoop.
void OpenWorkerSession();

// Executes tasks until the raylet requests an exit, waits until no other process depends on this
// one, and exits.
[[noreturn]] void RunWorkerMainLoop();

}  // namespace tenure
