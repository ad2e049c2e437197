#pragma once

#include <csignal>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "common/ipc/server/ipc_server.h"
#include "common/os/process.h"
#include "raylet/event_loop/event_loop.h"
#include "raylet/workers/process_reaper.h"
#include "raylet/workers/worker_pool.h"

namespace tenure {

// Starts workers by forking them from a process that has already loaded an interpreter.
//
// A fork server is the worker command, with $TENURE_FORK_SERVER_FD naming a SOCK_SEQPACKET socket.
// Each WorkerPoolKey has its own, so it has loaded its libraries under its workers' environment. A
// request is a worker's ProcessReaper tag in decimal, with its descriptors from 1 up. The server
// forks twice, so that the raylet, a subreaper, becomes the worker's parent. The intermediate
// process replies with the worker's PID in decimal before it exits, and the worker runs only if
// that reply was sent.
//
// The requests of a server that exits are spawned in the ordinary way. So a server for which fork
// is unsafe just exits, and a command that cannot start reports its error as a worker.
class ForkServerPool {
 public:
  // Receives the PID of the worker that has `tag`, before that process can be reaped.
  using StartCallback = std::function<void(std::uint64_t tag, const absl::StatusOr<pid_t>& pid)>;

  ForkServerPool(EventLoop& loop, IpcServer& ipc_server, ProcessReaper& process_reaper,
                 StartCallback on_start);
  // Kills and reaps the servers.
  ~ForkServerPool();

  // Returns false if the caller must spawn `command` itself. Otherwise the StartCallback runs
  // later. Duplicates the descriptors of `command`.
  bool RequestFork(const WorkerPoolKey& key, std::uint64_t tag, const Command& command);
  // Kills the server that has not answered the request for `tag`, so that the request completes.
  void KillServerOfRequest(std::uint64_t tag);
  void KillServersOfJob(JobId job);

  // Call it before reaping a child that is not a known worker. It may be a server, or a worker
  // whose PID is in an unread reply.
  void OnChildExit(const siginfo_t& exit);
  [[nodiscard]] std::set<std::uint64_t> ListServerTags() const;

 private:
  struct Request {
    std::uint64_t tag = 0;
    Command command;
    std::vector<Fd> descriptors;  // those of `command`
  };
  struct Server {
    WorkerPoolKey key;
    pid_t pid = 0;
    std::uint64_t tag = 0;
    bool is_killed = false;
    bool has_replied = false;
    std::deque<Request> requests;
    std::unique_ptr<FdWatcher> socket;
    std::unique_ptr<Timer> idle_timer;
  };

  // Returns null if no server can be started.
  Server* FindOrStartServer(const WorkerPoolKey& key, const Command& worker_command);
  void ReadReplies(Server& server);
  static void KillServer(Server& server);

  EventLoop& loop_;
  IpcServer& ipc_server_;
  ProcessReaper& process_reaper_;
  const StartCallback on_start_;
  std::map<pid_t, Server> servers_;
  std::set<JobId> unforkable_jobs_;
};

}  // namespace tenure
