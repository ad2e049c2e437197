#include "tests/support/ipc/test_node.h"

#include <sys/socket.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <future>

#include "common/types/death_info.h"
#include "common/util/logging.h"
#include "proto/worker.pb.h"

namespace tenure {
namespace {

bool WaitUntilTrue(const std::function<bool()>& done) {
  const Time deadline = Clock::now() + kTestTimeout;
  while (!done()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace

std::string MakePayload(std::uint64_t number, std::uint32_t max_size) {
  std::string text(max_size == 0 ? 0 : (number * 2654435761U) % max_size, '\0');
  for (std::size_t i = 0; i < text.size(); i += 7) text[i] = static_cast<char>(number + i);
  return text;
}

probe::TestMessage MakeTestMessage(std::uint64_t number, std::string text, bool echo) {
  probe::TestMessage test_message;
  test_message.set_number(number);
  test_message.set_text(std::move(text));
  test_message.set_echo(echo);
  return test_message;
}

probe::StreamRequest MakeStreamRequest(std::uint64_t count, std::uint32_t max_size, bool then_die) {
  probe::StreamRequest stream;
  stream.set_count(count);
  stream.set_max_size(max_size);
  stream.set_then_die(then_die);
  return stream;
}

void MessageRecorder::RegisterHandlers(Endpoint& endpoint) {
  handlers.push_back(endpoint.On<probe::TestMessage>(
      [this, &endpoint](ProcessId from, probe::TestMessage& test_message) {
        CHECK(!deaths.contains(from)) << "a message after the Down";
        if (test_message.echo()) {
          test_message.set_echo(false);
          endpoint.Send(from, test_message, WakeupPolicy::kDeferred);
        } else {
          messages[from].push_back(test_message);
        }
      }));
  handlers.push_back(endpoint.OnDown([this](ProcessId peer, const wire::DeathInfo& death) {
    CHECK(deaths.emplace(peer, FormatDeathCause(death)).second) << "a second Down";
  }));
}

bool MessageRecorder::IsStreamPrefix(ProcessId peer, std::uint32_t max_size) {
  std::uint64_t number = 0;
  return std::ranges::all_of(messages[peer], [&](const probe::TestMessage& test_message) {
    const std::uint64_t expected = number++;
    return test_message.number() == expected &&
           test_message.text() == MakePayload(expected, max_size);
  });
}

TestProcess::TestProcess(Fd socket) {
  auto attached = WorkerEventLoop::Attach(std::move(socket), mutex);
  CHECK(attached.ok()) << attached.status();
  loop = *std::move(attached);
  const MutexLock lock(mutex);
  recorder.RegisterHandlers(loop->endpoint());
  loop->Start();
}

void TestProcess::Watch(ProcessId peer) {
  const MutexLock lock(mutex);
  loop->endpoint().Watch(peer);
  loop->Flush();
}

bool TestProcess::Await(const std::function<bool()>& done, Duration timeout) {
  const MutexLock lock(mutex);
  const Time deadline = Clock::now() + timeout;
  // A wait that ends only at its deadline has missed a wake-up.
  return loop->WaitUntil(done, deadline, [] {}) && Clock::now() < deadline;
}

bool TestProcess::AwaitMessages(ProcessId from, std::size_t count) {
  return Await([&] { return recorder.messages[from].size() >= count; });
}

bool TestProcess::AwaitDown(ProcessId peer) {
  return Await([&] { return recorder.deaths.contains(peer); });
}

bool TestProcess::RoundTrip(ProcessId peer) {
  Send(peer, MakeTestMessage(0, {}, /*echo=*/true), WakeupPolicy::kDeferred);
  if (!AwaitMessages(peer, 1)) return false;
  const MutexLock lock(mutex);
  recorder.messages[peer].clear();
  return true;
}

bool TestProcess::AwaitInBackground(const std::function<bool()>& done) {
  return WaitUntilTrue([&] {
    const MutexLock lock(mutex);
    return done();
  });
}

TestNode::TestNode(NodeId node) : node_(node), io_(std::make_unique<boost::asio::io_context>(1)) {
  auto created = IpcServer::Create(
      *io_, node,
      [this](ProcessId process, const std::string& reason) { OnBroken(process, reason); });
  CHECK(created.ok()) << created.status();
  ipc_server_ = *std::move(created);
  recorder.RegisterHandlers(ipc_server_->endpoint());
  thread_ = std::thread([this] { io_->run(); });
}

void TestNode::Stop() {
  io_->stop();
  if (thread_.joinable()) thread_.join();
}

TestNode::~TestNode() {
  Stop();
  for (const auto& [id, child] : children_) {
    child.SendSignal(SIGKILL);
    child.Reap();
  }
}

void TestNode::Call(const std::function<void()>& event) {
  std::promise<void> promise;
  const std::future<void> done = promise.get_future();
  boost::asio::post(*io_, [this, &event, promise = std::move(promise)]() mutable {
    ipc_server_->Run(event);
    promise.set_value();
  });
  CHECK(done.wait_for(kTestTimeout) == std::future_status::ready);
}

bool TestNode::Await(const std::function<bool()>& done) {
  return WaitUntilTrue([&] {
    bool result = false;
    Call([&] { result = done(); });
    return result;
  });
}

Fd TestNode::AddClient() {
  std::array<int, 2> socket_pair{};
  PCHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket_pair.data()) == 0);
  wire::RegisterClientReply registration;
  registration.set_process(MakeProcessId(node_, ++last_index_).value);
  Call([&] {
    const absl::Status status =
        ipc_server_->AddClient(Fd(socket_pair[0]), registration, {STDERR_FILENO});
    CHECK(status.ok()) << status;
  });
  return Fd(socket_pair[1]);
}

ProcessId TestNode::SpawnPeer() {
  const Fd socket = AddClient();
  const ProcessId id = MakeProcessId(node_, last_index_);
  const absl::StatusOr<pid_t> pid =
      SpawnProcess({.executable = GetExecutableDirectory() / "ipc_peer",
                    .arguments = {"ipc_peer"},
                    .descriptors = {socket.get(), 1, 2},
                    .kill_on_parent_thread_exit = true});
  CHECK(pid.ok()) << pid.status();
  Call([&] { children_.emplace(id, Process::Open(*pid).value()); });
  return id;
}

void TestNode::Signal(ProcessId peer, int signal) {
  Call([&] { children_.at(peer).SendSignal(signal); });
}

void TestNode::OnBroken(ProcessId process, const std::string& reason) {
  if (const auto child = children_.extract(process)) {
    child.mapped().SendSignal(SIGKILL);
    child.mapped().Reap();
  }
  ipc_server_->ReportDeath(process, MakeDeathInfo(wire::DeathInfo::CONNECTION_LOST, reason));
}

}  // namespace tenure
