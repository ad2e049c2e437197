#include "gcs/server/grpc_server.h"

#include <grpcpp/alarm.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <deque>
#include <map>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "common/grpc/grpc_support.h"
#include "common/util/active_clock.h"
#include "common/util/logging.h"
#include "gcs/gcs.h"
#include "proto/gcs.grpc.pb.h"

namespace tenure {
namespace {

constexpr int kMaxEventsPerCommit = 1024;
// A session with this many unsent messages is cancelled. The raylet resumes from a Snapshot.
constexpr std::size_t kMaxBacklogMessages = 65'536;

constexpr Duration kCommitRetryDelay = std::chrono::milliseconds(250);

// Whether `message` reveals state that must survive a crash. Raylets resend their jobs and free
// resources to a restarted GCS.
bool DependsOnStorage(const wire::GcsServerMessage& message) {
  if (message.has_changes()) return !message.changes().nodes().empty();
  return !message.has_heartbeat() && !message.has_jobs();
}

using Completion = std::function<void(bool ok)>;

// The completion queue owns the result until Next returns it.
void* MakeCompletionTag(Completion completion) { return new Completion(std::move(completion)); }

// A call is kept alive by the completions of its pending operations.
struct EnrollCall {
  grpc::ServerContext context;
  grpc::ServerAsyncResponseWriter<wire::AllocateNodeIdReply> responder{&context};
  wire::AllocateNodeIdRequest request;
};

struct Session {
  SessionId id;
  bool closing = false;  // finish the stream when `backlog` is empty
  grpc::ServerContext context;
  grpc::ServerAsyncReaderWriter<wire::GcsServerMessage, wire::GcsClientMessage> stream{&context};
  wire::GcsClientMessage incoming;
  std::deque<std::shared_ptr<const wire::GcsServerMessage>> backlog;  // the first is being written
};

class GrpcGcsServer final : public GcsServer, Gcs::SessionSender {
 public:
  GrpcGcsServer(SqliteStorage& database, std::function<void()> on_failure)
      : database_(database), on_failure_(std::move(on_failure)) {}

  ~GrpcGcsServer() override {
    grpc::Alarm alarm;
    if (thread_.joinable()) {
      shutting_down_ = true;
      // Blocks until `thread_` has released the cancelled calls.
      server_.server->Shutdown(std::chrono::system_clock::now());
      alarm.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC),
                MakeCompletionTag([this](bool) { stopping_ = true; }));
      thread_.join();
    }
    if (!queue_) return;
    queue_->Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) delete static_cast<Completion*>(tag);
  }

  absl::Status Start(const Address& address, const Credentials& credentials,
                     const FailureDetectorOptions& options) {
    TENURE_ASSIGN_OR_RETURN(state, database_.Load());
    timers_.SetNow(clock_.Update(Clock::now()));
    gcs_.emplace(state, options, timers_, database_, static_cast<Gcs::SessionSender&>(*this));
    grpc::ServerBuilder builder;
    builder.RegisterService(&service_);
    queue_ = builder.AddCompletionQueue();
    TENURE_ASSIGN_OR_RETURN(server, StartTlsServer(address, credentials, builder));
    server_ = std::move(server);
    thread_ = std::thread([this] { Run(); });
    return absl::OkStatus();
  }

  [[nodiscard]] const Address& address() const override { return server_.address; }

 private:
  using Deadline = std::chrono::system_clock::time_point;

  void Run() {
    if (const absl::Status status = database_.ReserveDiskSpace(); !status.ok()) {
      LOG(WARNING) << "Cannot reserve disk space: " << status.message();
    }
    AcceptEnrollCall();
    AcceptSession();
    while (!stopping_) {
      const Time next = clock_.PlanWakeup(timers_.GetNextDeadline());
      bool more =
          HandleEvent(next == kNever ? Deadline::max()
                                     : std::chrono::system_clock::now() + (next - Clock::now()));
      for (int events = 1; more && events < kMaxEventsPerCommit; ++events) more = HandleEvent({});
      timers_.Advance(clock_.Update(Clock::now()));
      if (!commit_retry_timer_.armed()) CommitAndSend();
    }
  }

  void CommitAndSend() {
    const bool was_failing = !storage_status_.ok();
    storage_status_ = database_.Commit();
    if (storage_status_.ok()) {
      LOG_IF(INFO, was_failing) << "The database is writable again";
      for (const auto& send : std::exchange(after_commit_, {})) send();
    } else if (absl::IsResourceExhausted(storage_status_) && !shutting_down_) {
      LOG_IF(ERROR, !was_failing) << "Name requests and node updates wait until the disk has "
                                  << "free space: " << storage_status_.message();
      commit_retry_timer_.FireWithin(kCommitRetryDelay);
    } else {
      after_commit_.clear();  // releases the calls that Shutdown waits for
      if (on_failure_ && !shutting_down_) std::exchange(on_failure_, nullptr)();
    }
  }

  bool HandleEvent(Deadline deadline) {
    void* tag = nullptr;
    bool ok = false;
    if (queue_->AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return false;
    const std::unique_ptr<Completion> completion(static_cast<Completion*>(tag));
    timers_.SetNow(clock_.Update(Clock::now()));
    (*completion)(ok);
    return true;
  }

  void AcceptEnrollCall() {
    const auto call = std::make_shared<EnrollCall>();
    service_.RequestEnroll(&call->context, &call->request, &call->responder, queue_.get(),
                           queue_.get(), MakeCompletionTag([this, call](bool ok) {
                             if (!ok) return;
                             AcceptEnrollCall();
                             HandleEnrollCall(call);
                           }));
  }

  void HandleEnrollCall(const std::shared_ptr<EnrollCall>& call) {
    if (!storage_status_.ok()) {
      FinishEnrollCall(call, storage_status_);
      return;
    }
    after_commit_.emplace_back(
        [call, reply = gcs_->AllocateNodeId(call->request)] { FinishEnrollCall(call, reply); });
  }

  static void FinishEnrollCall(const std::shared_ptr<EnrollCall>& call,
                               const absl::StatusOr<wire::AllocateNodeIdReply>& reply) {
    void* const done = MakeCompletionTag([call](bool) {});
    if (reply.ok()) {
      call->responder.Finish(*reply, grpc::Status::OK, done);
      return;
    }
    const std::string reason(reply.status().message());
    LOG(WARNING) << "Rejected a node: " << reason;
    call->responder.FinishWithError({grpc::StatusCode::FAILED_PRECONDITION, reason}, done);
  }

  void AcceptSession() {
    const auto session = std::make_shared<Session>();
    service_.RequestSession(&session->context, &session->stream, queue_.get(), queue_.get(),
                            MakeCompletionTag([this, session](bool ok) {
                              if (!ok) return;
                              AcceptSession();
                              session->id = last_session_.Next();
                              sessions_.emplace(session->id, session);
                              Read(session);
                            }));
  }

  void Read(const std::shared_ptr<Session>& session) {
    session->stream.Read(&session->incoming, MakeCompletionTag([this, session](bool ok) {
      if (!sessions_.contains(session->id)) return;
      if (!ok) {
        gcs_->OnClosed(session->id);
        Close(session->id);
        return;
      }
      gcs_->OnMessage(session->id, session->incoming);
      Read(session);
    }));
  }

  void Send(SessionId to, std::shared_ptr<const wire::GcsServerMessage> message) override {
    const bool skips_commit = !storage_status_.ok() && !DependsOnStorage(*message);
    auto send = [session = sessions_.at(to), message = std::move(message)] {
      if (session->backlog.size() == kMaxBacklogMessages) session->context.TryCancel();
      session->backlog.push_back(message);
      if (session->backlog.size() == 1) Write(session);
    };
    if (skips_commit) {
      send();
    } else {
      after_commit_.emplace_back(std::move(send));
    }
  }

  void Close(SessionId id) override {
    after_commit_.emplace_back([session = std::move(sessions_.extract(id).mapped())] {
      session->closing = true;
      if (session->backlog.empty()) Write(session);
    });
  }

  static void Write(const std::shared_ptr<Session>& session) {
    if (!session->backlog.empty()) {
      // Once the stream is broken, each write fails at once.
      session->stream.Write(*session->backlog.front(), MakeCompletionTag([session](bool) {
        session->backlog.pop_front();
        Write(session);
      }));
    } else if (session->closing) {
      session->stream.Finish(grpc::Status::OK, MakeCompletionTag([session](bool) {}));
    }
  }

  SqliteStorage& database_;
  std::function<void()> on_failure_;
  absl::Status storage_status_;  // of the latest commit
  ActiveClock clock_;
  TimerQueue timers_;
  Timer commit_retry_timer_{timers_, [] {}};  // Run commits whenever it is not armed
  std::optional<Gcs> gcs_;

  wire::Gcs::AsyncService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  GrpcServer server_;
  std::map<SessionId, std::shared_ptr<Session>> sessions_;
  SessionId last_session_;
  // Sends that wait for the commit, so that no client observes a change that a crash could undo.
  std::vector<std::function<void()>> after_commit_;
  std::atomic<bool> shutting_down_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GcsServer>> GcsServer::Start(const Address& address,
                                                            const Credentials& credentials,
                                                            SqliteStorage& database,
                                                            const FailureDetectorOptions& options,
                                                            std::function<void()> on_failure) {
  auto server = std::make_unique<GrpcGcsServer>(database, std::move(on_failure));
  TENURE_RETURN_IF_ERROR(server->Start(address, credentials, options));
  return server;
}

}  // namespace tenure
