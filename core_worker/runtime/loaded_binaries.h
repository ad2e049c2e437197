#pragma once

#include <google/protobuf/repeated_field.h>

#include <cstdint>

#include "proto/worker.pb.h"

namespace tenure {

// Set for the workers of an interpreter's job, which report no binaries. Their functions come from
// the driver, and hashing a library such as OpenBLAS would double the time that a fork takes.
inline constexpr const char* kInterpreterWorkerVariable = "TENURE_WORKER_IS_INTERPRETER";

enum class BinarySet : std::uint8_t {
  kJobLibraries,  // the shared libraries that every process of a job must have one version of
  kAll,           // also the executable, and the libraries that may differ between nodes
};

// Returns the ELF files that this process has loaded, except libtenure.so, whose compatibility the
// protocol version decides. It describes the mapped code, even if a file has since been replaced.
google::protobuf::RepeatedPtrField<wire::LoadedBinary> ListLoadedBinaries(BinarySet set);

}  // namespace tenure
