// The GcsConnection of a started cluster: one gRPC stream, reopened whenever it breaks.
//
// It uses a completion queue and not gRPC's callback API. In gRPC 1.51.1, the threads that
// run callbacks (CallbackAlternativeCQ) sleep for 100 ms after each idle second, which would delay
// name requests and the announcement of a node's death.

#include <absl/strings/str_cat.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <deque>
#include <memory>
#include <thread>
#include <utility>

#include "common/grpc/grpc_support.h"
#include "common/types/protocol_version.h"
#include "common/util/mutex.h"
#include "proto/gcs.grpc.pb.h"
#include "raylet/gcs_client/gcs_connection.h"

namespace tenure {
namespace {

using std::chrono::milliseconds;

// How long a head that was launched together with this node has to begin listening.
constexpr milliseconds kHeadStartTimeout(2000);
constexpr milliseconds kProbeTimeout(2000);
constexpr milliseconds kEnrollTimeout(10'000);
constexpr milliseconds kReconnectDelay(200);
constexpr milliseconds kCloseTimeout(500);
// How many consecutive heartbeats are sent on behalf of a busy event loop. After that, the raylet
// counts as hung, and the GCS times it out.
constexpr int kMaxProxyHeartbeats = 40;
// gRPC never updates its TLS keys, so the connection is replaced well before AES-GCM's limit of
// 2^24.5 records.
constexpr std::uint64_t kMaxMessagesPerConnection = std::uint64_t{1} << 22;

// One call of Gcs.Session. It has at most one read and one write in progress, and their completion
// tags are the addresses of `is_reading` and `is_writing`.
struct SessionCall {
  // Starts the next write, unless one is in progress.
  void WriteNext() {
    if (is_writing || !is_reading || is_write_closed) return;
    if (!outgoing.empty()) {
      stream->Write(outgoing.front(), &is_writing);
      outgoing.pop_front();
    } else if (is_closing) {
      stream->WritesDone(&is_writing);
      is_write_closed = true;
    } else {
      return;
    }
    is_writing = true;
  }

  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<wire::GcsClientMessage, wire::GcsServerMessage>>
      stream;
  wire::GcsServerMessage incoming;
  // Stays short, because GcsClient abandons a session that stops replying.
  std::deque<wire::GcsClientMessage> outgoing;
  bool is_reading = true;
  bool is_writing = true;   // starting the call counts as a write
  bool is_closing = false;  // half-close when `outgoing` is empty
  bool is_write_closed = false;
  Time last_send_time = Clock::now();
  int proxy_heartbeats_left = 0;  // none before the RegisterNodeRequest
  std::uint64_t message_count = 0;
};

class GrpcGcsConnection final : public GcsConnection {
 public:
  GrpcGcsConnection(Address address, Credentials credentials,
                    wire::AllocateNodeIdReply node_allocation,
                    std::shared_ptr<grpc::Channel> channel, Executor post)
      : address_(std::move(address)),
        credentials_(std::move(credentials)),
        node_allocation_(std::move(node_allocation)),
        post_(std::move(post)),
        channel_(std::move(channel)),
        heartbeat_period_(node_allocation_.heartbeat_millis()) {}

  ~GrpcGcsConnection() override {
    loop_state_->receiver = nullptr;
    {
      const MutexLock lock(mutex_);
      stopping_ = true;
      state_changed_.NotifyAll();
      if (call_ != nullptr) {
        call_->is_closing = true;
        call_->WriteNext();
      }
      const Time deadline = Clock::now() + kCloseTimeout;
      while (call_ != nullptr && Clock::now() < deadline)
        state_changed_.WaitUntil(mutex_, deadline);
      if (call_ != nullptr) call_->context.TryCancel();
    }
    if (thread_.joinable()) thread_.join();
  }

  [[nodiscard]] const wire::AllocateNodeIdReply& node_allocation() const override {
    return node_allocation_;
  }

  void Open(Endpoint& /*endpoint*/, Receiver& receiver) override {
    loop_state_->receiver = &receiver;
    thread_ = std::thread([this] { RunSessions(); });
  }

  void Close() override { loop_state_->receiver = nullptr; }

  void Send(const wire::GcsClientMessage& message) override {
    const MutexLock lock(mutex_);
    if (call_ == nullptr || loop_state_->call_id != call_id_) return;
    call_->proxy_heartbeats_left = kMaxProxyHeartbeats;
    call_->last_send_time = Clock::now();
    call_->outgoing.push_back(message);
    call_->WriteNext();
  }

  void Reconnect() override {
    const MutexLock lock(mutex_);
    if (call_ != nullptr && loop_state_->call_id == call_id_) call_->context.TryCancel();
    loop_state_->call_id = {};
  }

 private:
  using CallId = StrongId<struct GcsCallTag>;

  // The state of the endpoint's thread. Posted events share it, because they may outlive `this`.
  struct LoopState {
    Receiver* receiver = nullptr;
    CallId call_id;  // the call that `receiver` considers connected
  };

  void PostEvent(std::function<void(LoopState&)> event) {
    post_([loop_state = loop_state_, event = std::move(event)] {
      if (loop_state->receiver != nullptr) event(*loop_state);
    });
  }

  void RunSessions() {
    while (true) {
      if (channel_) RunSession();
      channel_.reset();
      {
        const MutexLock lock(mutex_);
        if (!stopping_) state_changed_.WaitUntil(mutex_, Clock::now() + kReconnectDelay);
        if (stopping_) return;
      }
      // gRPC does not distinguish a refused connection from an unreachable machine.
      const absl::Status probe = CheckCanConnect(address_, kProbeTimeout);
      if (probe.ok() || absl::IsFailedPrecondition(probe)) {
        PostEvent([](LoopState& state) { state.receiver->OnGcsAbsent(); });
      }
      if (probe.ok()) channel_ = CreateTlsChannel(address_, credentials_).value_or(nullptr);
    }
  }

  // Runs one call until its stream ends.
  void RunSession() {
    SessionCall call;
    CallId id;
    {
      const MutexLock lock(mutex_);
      if (stopping_) return;
      call.stream =
          wire::Gcs::NewStub(channel_)->AsyncSession(&call.context, &call.queue, &call.is_writing);
      call.stream->Read(&call.incoming, &call.is_reading);
      call_ = &call;
      id = call_id_.Next();
    }
    PostEvent([id](LoopState& state) {
      state.call_id = id;
      state.receiver->OnConnected();
    });
    ProcessCompletions(call);

    grpc::Status status;
    call.stream->Finish(&status, &status);
    call.queue.Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (call.queue.Next(&tag, &ok)) continue;
    PostEvent([id](LoopState& state) {
      if (state.call_id == id) state.receiver->OnDisconnected();
    });
  }

  void ProcessCompletions(SessionCall& call) {
    const MutexLock lock(mutex_);
    while (call.is_reading || call.is_writing) {
      const Duration timeout = call.last_send_time + heartbeat_period_ * 3 / 2 - Clock::now();
      void* tag = nullptr;
      bool ok = false;
      bool has_event = false;
      {
        const MutexUnlock unlock(mutex_);
        has_event = call.queue.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + timeout) ==
                    grpc::CompletionQueue::GOT_EVENT;
      }
      if (has_event && tag == &call.is_reading) {
        OnReadDone(call, ok);
      } else if (has_event) {
        call.is_writing = false;
        if (!ok) call.is_write_closed = true;
      }
      if (has_event && ++call.message_count == kMaxMessagesPerConnection) call.is_closing = true;
      MaybeQueueProxyHeartbeat(call);
      call.WriteNext();
    }
    call_ = nullptr;
    state_changed_.NotifyAll();
  }

  void OnReadDone(SessionCall& call, bool ok) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!ok) {
      call.is_reading = false;
      call.context.TryCancel();  // completes a pending write
      return;
    }
    if (call.incoming.has_snapshot()) {
      heartbeat_period_ = milliseconds(call.incoming.snapshot().heartbeat_millis());
    }
    PostEvent([id = call_id_, message = std::exchange(call.incoming, {})](LoopState& state) {
      if (state.call_id == id) state.receiver->OnMessage(message);
    });
    call.stream->Read(&call.incoming, &call.is_reading);
  }

  // This thread is nearly always asleep, so the kernel schedules it promptly even if all CPUs are
  // busy. It sends the heartbeat when the event loop is late.
  void MaybeQueueProxyHeartbeat(SessionCall& call) const {
    const Time now = Clock::now();
    if (now < call.last_send_time + heartbeat_period_ * 3 / 2) return;
    call.last_send_time = now;
    if (call.proxy_heartbeats_left == 0) return;
    --call.proxy_heartbeats_left;
    call.outgoing.emplace_back().mutable_heartbeat();
  }

  const Address address_;
  const Credentials credentials_;
  const wire::AllocateNodeIdReply node_allocation_;
  const Executor post_;
  const std::shared_ptr<LoopState> loop_state_ = std::make_shared<LoopState>();
  // After Open, only `thread_` uses these two.
  std::shared_ptr<grpc::Channel> channel_;
  milliseconds heartbeat_period_;

  Mutex mutex_;
  CondVar state_changed_;
  SessionCall* call_ ABSL_GUARDED_BY(mutex_) = nullptr;
  CallId call_id_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_;
};

absl::Status WaitForListener(const Address& address) {
  const Time deadline = Clock::now() + kHeadStartTimeout;
  absl::Status probe = CheckCanConnect(address, kProbeTimeout);
  while (absl::IsFailedPrecondition(probe) && Clock::now() < deadline) {
    std::this_thread::sleep_for(kReconnectDelay);
    probe = CheckCanConnect(address, kProbeTimeout);
  }
  if (probe.ok()) return probe;
  return absl::UnavailableError(
      absl::StrCat(probe.message(), "; give the address that `tenure start --head` printed"));
}

absl::StatusOr<wire::AllocateNodeIdReply> AllocateNodeId(
    const Address& address, const std::shared_ptr<grpc::Channel>& channel) {
  grpc::ClientContext call;
  call.set_deadline(std::chrono::system_clock::now() + kEnrollTimeout);
  wire::AllocateNodeIdRequest request;
  request.set_protocol_version(kProtocolVersion);
  wire::AllocateNodeIdReply node_allocation;
  const grpc::Status status = wire::Gcs::NewStub(channel)->Enroll(&call, request, &node_allocation);
  if (status.ok()) return node_allocation;
  if (status.error_code() == grpc::StatusCode::FAILED_PRECONDITION) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the GCS at ", address.ToString(), " rejected this node: ", status.error_message()));
  }
  return absl::UnavailableError(
      absl::StrCat("the server at ", address.ToString(),
                   " did not reply as a GCS with these credentials; check the address, and that "
                   "the credentials file is a copy of that head's"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<GcsConnection>> ConnectToGcs(const std::string& address,
                                                            const Credentials& credentials,
                                                            Executor post) {
  TENURE_ASSIGN_OR_RETURN(gcs, Address::Parse(address));
  TENURE_RETURN_IF_ERROR(WaitForListener(gcs));
  TENURE_ASSIGN_OR_RETURN(channel, CreateTlsChannel(gcs, credentials));
  TENURE_ASSIGN_OR_RETURN(node_allocation, AllocateNodeId(gcs, channel));
  return std::make_unique<GrpcGcsConnection>(gcs, credentials, node_allocation, channel,
                                             std::move(post));
}

}  // namespace tenure
