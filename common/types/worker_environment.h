#pragma once

// The environment variables in which a raylet describes a worker to the worker itself.

namespace tenure {

// The names of the variables that its lease sets, separated by '=', which no name contains.
inline constexpr const char* kWorkerEnvironmentNamesVariable = "TENURE_WORKER_ENV_NAMES";
// Its reserved GPUs, separated by commas.
inline constexpr const char* kWorkerGpusVariable = "TENURE_WORKER_GPUS";
// Of those two and kWorkerSocketVariable. A task may not set a variable with this prefix.
inline constexpr const char* kReservedVariablePrefix = "TENURE_WORKER_";
// A task of an interpreter's job that sets this runs in tenure-worker. Like any variable of a task,
// it gives the task workers of its own, and its children inherit it.
inline constexpr const char* kCppWorkerVariable = "TENURE_CPP_WORKER";

}  // namespace tenure
