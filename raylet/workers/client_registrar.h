#pragma once

#include <sys/types.h>

#include "common/ipc/server/ipc_server.h"
#include "object_store/store.h"

namespace tenure {

// Registers a process with this node: assigns its ID, and gives it a link and access to the store.
class ClientRegistrar {
 public:
  ClientRegistrar(IpcServer& ipc_server, Store& store, bool private_cluster)
      : ipc_server_(ipc_server),
        store_(store),
        private_cluster_(private_cluster),
        last_process_id_(ipc_server.endpoint().self()) {}

  // `job` is null unless the process is a job's worker. The caller must later report its death.
  absl::StatusOr<ProcessId> RegisterClient(Fd socket, pid_t pid, JobId job);
  // For a client that was registered before its process existed.
  void SetClientPid(ProcessId process, pid_t pid) { store_.SetClientPid(process, pid); }

 private:
  IpcServer& ipc_server_;
  Store& store_;
  const bool private_cluster_;
  ProcessId last_process_id_;
};

}  // namespace tenure
