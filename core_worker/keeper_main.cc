// tenure-keeper: a worker that runs no tasks, and owns published objects and detached actors.

#include <tenure/errors.h>

#include <iostream>

#include "core_worker/executor/worker_main_loop.h"
#include "core_worker/runtime/session.h"

int main() {
  if (!tenure::IsWorker()) {
    std::cerr << "tenure-keeper is started by the head node's raylet, when it is needed.\n";
    return 2;
  }
  try {
    tenure::OpenWorkerSession();
    {
      const tenure::SessionGuard guard;
      guard->core_worker().StartKeeperService();
    }
    tenure::RunWorkerMainLoop();
  } catch (const std::exception& error) {
    std::cerr << "tenure-keeper: " << error.what() << '\n';
    return 1;
  }
}
