#pragma once

// An IpcServer without the rest of the raylet, and processes that attach to it.

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "common/ipc/client/worker_event_loop.h"
#include "common/ipc/server/ipc_server.h"
#include "common/os/process.h"
#include "tests/support/ipc/probe.pb.h"

namespace tenure {

inline constexpr std::chrono::seconds kTestTimeout{60};

// Returns bytes that depend on `number`: fewer than `max_size`, or none if that is zero.
std::string MakePayload(std::uint64_t number, std::uint32_t max_size);
probe::TestMessage MakeTestMessage(std::uint64_t number, std::string text = {}, bool echo = false);
probe::StreamRequest MakeStreamRequest(std::uint64_t count, std::uint32_t max_size,
                                       bool then_die = false);

// Echoes the TestMessages that have `echo` set, and records the others and the Downs.
struct MessageRecorder {
  void RegisterHandlers(Endpoint& endpoint);
  // Whether the messages from `peer` are a prefix of the reply to a StreamRequest.
  [[nodiscard]] bool IsStreamPrefix(ProcessId peer, std::uint32_t max_size);

  std::map<ProcessId, std::vector<probe::TestMessage>> messages;
  std::map<ProcessId, std::string> deaths;
  std::vector<HandlerRegistration> handlers;
};

// A WorkerEventLoop in this process.
class TestProcess {
 public:
  explicit TestProcess(Fd socket);

  [[nodiscard]] ProcessId id() const { return loop->endpoint().self(); }

  template <class M>
  void Send(ProcessId to, const M& message, WakeupPolicy wakeup_policy = WakeupPolicy::kImmediate) {
    const MutexLock lock(mutex);
    loop->endpoint().Send(to, message, wakeup_policy);
    loop->Flush();
  }
  void Watch(ProcessId peer);

  // These return false on timeout.
  bool Await(const std::function<bool()>& done, Duration timeout = kTestTimeout);
  bool AwaitMessages(ProcessId from, std::size_t count);
  bool AwaitDown(ProcessId peer);
  bool RoundTrip(ProcessId peer);
  // Never enters WaitUntil, so that only the background thread can make `done` true.
  bool AwaitInBackground(const std::function<bool()>& done);

  Mutex mutex;
  MessageRecorder recorder;  // under the mutex
  std::unique_ptr<WorkerEventLoop> loop;
};

// An IpcServer on its own thread. It kills a broken process, and reports the reason as its cause of
// death.
class TestNode {
 public:
  explicit TestNode(NodeId node = {1});
  ~TestNode();

  [[nodiscard]] NodeId id() const { return node_; }
  [[nodiscard]] ProcessId raylet() const { return GetRayletId(node_); }

  // Stops the node's thread permanently.
  void Stop();
  // Runs `event` on the node's thread, and waits for it.
  void Call(const std::function<void()>& event);
  bool Await(const std::function<bool()>& done);

  // Registers a new process, and returns that process's end of the socket.
  Fd AddClient();
  std::unique_ptr<TestProcess> Attach() { return std::make_unique<TestProcess>(AddClient()); }
  // Spawns a process that echoes TestMessages and serves StreamRequests.
  ProcessId SpawnPeer();
  void Signal(ProcessId peer, int signal);

  // For the node's thread.
  boost::asio::io_context& io() { return *io_; }
  IpcServer& ipc_server() { return *ipc_server_; }
  MessageRecorder recorder;

 private:
  void OnBroken(ProcessId process, const std::string& reason);

  NodeId node_;
  std::uint32_t last_index_ = 0;
  std::map<ProcessId, Process> children_;
  std::unique_ptr<boost::asio::io_context> io_;
  std::unique_ptr<IpcServer> ipc_server_;
  std::thread thread_;
};

}  // namespace tenure
