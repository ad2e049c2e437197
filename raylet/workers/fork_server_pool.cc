#include "raylet/workers/fork_server_pool.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <utility>

#include "common/ipc/packets.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr const char* kForkServerSocketVariable = "TENURE_FORK_SERVER_FD";
// Workers with further keys are spawned.
constexpr std::size_t kMaxForkServers = 16;

// A program can create any number of dedicated keys, whose servers must not crowd out the others.
Duration GetForkServerIdleTimeout(const WorkerPoolKey& key) {
  return std::chrono::seconds(key.IsDedicated() ? 2 : 60);
}

}  // namespace

ForkServerPool::ForkServerPool(EventLoop& loop, IpcServer& ipc_server,
                               ProcessReaper& process_reaper, StartCallback on_start)
    : loop_(loop),
      ipc_server_(ipc_server),
      process_reaper_(process_reaper),
      on_start_(std::move(on_start)) {}

ForkServerPool::~ForkServerPool() {
  for (auto& [pid, server] : servers_) {
    KillServer(server);
    process_reaper_.SetProcessGroupLive(pid, false);
    waitpid(pid, nullptr, 0);
  }
}

bool ForkServerPool::RequestFork(const WorkerPoolKey& key, std::uint64_t tag,
                                 const Command& command) {
  Server* server = FindOrStartServer(key, command);
  if (server == nullptr) return false;
  Request request{.tag = tag, .command = command};
  const std::span<int> descriptors = std::span(request.command.descriptors).subspan(1);
  for (int& descriptor : descriptors) {
    absl::StatusOr<Fd> copy = DuplicateFd(descriptor);
    if (!copy.ok()) return false;
    descriptor = copy->get();
    request.descriptors.push_back(*std::move(copy));
  }
  if (SendPacket(server->socket->fd(), absl::StrCat(tag), descriptors) != 0) return false;
  server->requests.push_back(std::move(request));
  server->idle_timer->Disarm();
  return true;
}

ForkServerPool::Server* ForkServerPool::FindOrStartServer(const WorkerPoolKey& key,
                                                          const Command& worker_command) {
  for (auto& [pid, server] : servers_) {
    if (server.key == key && !server.is_killed) return &server;
  }
  if (servers_.size() >= kMaxForkServers || unforkable_jobs_.contains(key.job)) return nullptr;
  absl::StatusOr<SocketPair> sockets = MakeSocketPair();
  if (!sockets.ok()) return nullptr;

  Command command = worker_command;
  command.descriptors = {kNullDevice, kNullDevice, kNullDevice, sockets->child_end.get()};
  command.environment.push_back(
      absl::StrCat(kForkServerSocketVariable, "=", command.descriptors.size() - 1));
  const std::uint64_t tag = process_reaper_.AllocateTag();
  command.soft_limits[ProcessReaper::kTagResource] = tag;
  const absl::StatusOr<pid_t> pid = SpawnProcess(command);
  if (!pid.ok()) return nullptr;

  process_reaper_.SetProcessGroupLive(*pid, true);
  Server& server = servers_[*pid] = {.key = key, .pid = *pid, .tag = tag};
  server.socket = std::make_unique<FdWatcher>(
      loop_, std::move(sockets->parent_end),
      [this, &server] { ipc_server_.Run([&] { ReadReplies(server); }); });
  server.idle_timer =
      std::make_unique<Timer>(ipc_server_.endpoint().timers(), [&server] { KillServer(server); });
  server.idle_timer->FireWithin(GetForkServerIdleTimeout(key));
  return &server;
}

void ForkServerPool::ReadReplies(Server& server) {
  while (true) {
    std::array<char, 32> reply{};
    const ssize_t size = recv(server.socket->fd(), reply.data(), reply.size() - 1, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return;
    // The server left requests unread. The kernel reports that once, before the queued replies.
    if (size < 0 && errno == ECONNRESET) continue;
    pid_t pid = 0;
    if (server.requests.empty() || !absl::SimpleAtoi(reply.data(), &pid) || pid <= 1) break;
    const std::uint64_t tag = server.requests.front().tag;
    server.requests.pop_front();
    server.has_replied = true;
    if (server.requests.empty()) {
      server.idle_timer->FireWithin(GetForkServerIdleTimeout(server.key));
    }
    on_start_(tag, pid);
  }
  // A process that is already exiting keeps its exit status.
  server.socket->Pause();
  KillServer(server);
}

void ForkServerPool::KillServer(Server& server) {
  server.is_killed = true;
  killpg(server.pid, SIGKILL);
}

void ForkServerPool::KillServerOfRequest(std::uint64_t tag) {
  for (auto& [pid, server] : servers_) {
    const auto request = std::ranges::find(server.requests, tag, &Request::tag);
    if (request != server.requests.end()) KillServer(server);
  }
}

void ForkServerPool::KillServersOfJob(JobId job) {
  unforkable_jobs_.erase(job);
  for (auto& [pid, server] : servers_) {
    if (server.key.job != job) continue;
    KillServer(server);
    server.key.job = {};  // so that its exit does not record the job again
  }
}

void ForkServerPool::OnChildExit(const siginfo_t& exit) {
  const auto exited = servers_.find(exit.si_pid);
  // A later reply then fails, so no request starts two workers.
  if (exited != servers_.end()) shutdown(exited->second.socket->fd(), SHUT_RD);
  for (auto& [pid, server] : servers_) ReadReplies(server);
  if (exited == servers_.end()) return;

  const auto node = servers_.extract(exited);
  const Server& server = node.mapped();
  process_reaper_.SetProcessGroupLive(server.pid, false);
  const bool was_killed = exit.si_code == CLD_KILLED && exit.si_status == SIGKILL;
  if (server.key.job && !server.has_replied && !was_killed) {
    LOG(INFO) << "a fork server " << DescribeExit(exit) << ", so its job's workers are spawned";
    unforkable_jobs_.insert(server.key.job);
  }
  for (const Request& request : server.requests) {
    on_start_(request.tag, SpawnProcess(request.command));
  }
}

std::set<std::uint64_t> ForkServerPool::ListServerTags() const {
  std::set<std::uint64_t> tags;
  for (const auto& [pid, server] : servers_) tags.insert(server.tag);
  return tags;
}

}  // namespace tenure
