#include "raylet/workers/client_registrar.h"

#include <limits>

#include "common/types/death_info.h"
#include "proto/worker.pb.h"

namespace tenure {

absl::StatusOr<ProcessId> ClientRegistrar::RegisterClient(Fd socket, pid_t pid, JobId job) {
  if (GetProcessIndex(last_process_id_) == std::numeric_limits<std::uint32_t>::max()) {
    return absl::FailedPreconditionError("this node has used all its 2^32 process IDs; restart it");
  }
  const ProcessId process = last_process_id_.Next();
  TENURE_ASSIGN_OR_RETURN(descriptors, store_.AddClient(process, pid));
  wire::RegisterClientReply reply;
  reply.set_process(process.value);
  reply.set_job(job.value);
  reply.set_private_cluster(private_cluster_);
  absl::Status status = ipc_server_.AddClient(std::move(socket), reply, descriptors);
  if (status.ok()) return process;

  // The store has already added the client, and removes it at its death.
  ipc_server_.endpoint().Defer([this, process] {
    ipc_server_.ReportDeath(process,
                            MakeDeathInfo(wire::DeathInfo::CONNECTION_LOST, "registration failed"));
  });
  return status;
}

}  // namespace tenure
