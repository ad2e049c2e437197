#pragma once

#include "tests/sim/process.h"

namespace tenure::sim {

// The main function of a worker or the keeper. It drives CoreWorker's operations, with the
// workload as the user's code.
Co<> RunWorkerMain(Process& worker);

}  // namespace tenure::sim
