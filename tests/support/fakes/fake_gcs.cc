#include "tests/support/fakes/fake_gcs.h"

#include <utility>

#include "common/types/protocol_version.h"

namespace tenure::sim {
namespace {

constexpr NodeId kGcsMachine{0xffffffff};
constexpr Duration kLatency = std::chrono::microseconds(200);
constexpr Duration kRetryDelay = std::chrono::milliseconds(200);

}  // namespace

class FakeGcs::Connection final : public GcsConnection {
 public:
  Connection(FakeGcs& owner, wire::AllocateNodeIdReply node_allocation)
      : owner_(owner), node_allocation_(std::move(node_allocation)) {}

  [[nodiscard]] const wire::AllocateNodeIdReply& node_allocation() const override {
    return node_allocation_;
  }
  [[nodiscard]] SessionId session() const { return session_; }
  [[nodiscard]] std::uint64_t traffic() const { return traffic_; }

  void Open(Endpoint& /*endpoint*/, Receiver& receiver) override {
    receiver_ = &receiver;
    PostToNode({}, [this] { Connect(); });
  }

  void Close() override { receiver_ = nullptr; }

  void Send(const wire::GcsClientMessage& message) override {
    CountMessage();
    owner_.network_.Post(owner_.host_, kLatency, [&gcs = owner_, session = session_, message] {
      if (gcs.sessions_.contains(session)) gcs.gcs_->OnMessage(session, message);
    });
  }

  void Reconnect() override {
    session_ = {};
    PostToNode(kRetryDelay, [this] { Connect(); });
  }

  void Deliver(SessionId session, std::shared_ptr<const wire::GcsServerMessage> message) {
    CountMessage();
    PostToNode(kLatency, [this, session, message = std::move(message)] {
      if (session == session_) receiver_->OnMessage(*message);
    });
  }

  // With a zero `delay`, messages in flight are lost.
  void EndSession(SessionId session, Duration delay) {
    PostToNode(delay, [this, session] {
      if (session != session_) return;
      Reconnect();
      receiver_->OnDisconnected();
    });
  }

 private:
  void Connect() {
    if (owner_.partitioned_.contains(node())) {
      Reconnect();
    } else if (!owner_.gcs_) {
      Reconnect();
      receiver_->OnGcsAbsent();
    } else {
      session_ = owner_.last_session_.Next();
      owner_.sessions_[session_] = this;
      receiver_->OnConnected();
    }
  }

  void PostToNode(Duration delay, std::function<void()> event) {
    FakeNetwork& network = owner_.network_;
    network.Post(network.GetHost(GetRayletId(node())), delay, [this, event = std::move(event)] {
      if (receiver_ != nullptr) event();
    });
  }

  void CountMessage() {
    ++traffic_;
    ++owner_.traffic_;
  }

  FakeGcs& owner_;
  wire::AllocateNodeIdReply node_allocation_;
  Receiver* receiver_ = nullptr;
  SessionId session_;
  std::uint64_t traffic_ = 0;
};

FakeGcs::FakeGcs(FakeNetwork& network, const FailureDetectorOptions& options)
    : network_(network), host_(network.AddHost(GetRayletId(kGcsMachine))), options_(options) {
  Restart();
}

std::unique_ptr<GcsConnection> FakeGcs::AddNode() {
  wire::AllocateNodeIdRequest request;
  request.set_protocol_version(kProtocolVersion);
  host_.endpoint().timers().SetNow(network_.Now());
  auto connection =
      std::make_unique<Connection>(*this, gcs_.value().AllocateNodeId(request).value());
  connections_[connection->node()] = connection.get();
  network_.Post(host_, {}, [] {});  // so that the network sees its timers
  return connection;
}

void FakeGcs::Kill() {
  gcs_.reset();
  for (const auto& [session, connection] : std::exchange(sessions_, {}))
    connection->EndSession(session, {});
}

void FakeGcs::Restart() {
  host_.endpoint().timers().SetNow(network_.Now());
  gcs_.emplace(GetSavedState(), options_, host_.endpoint().timers(),
               static_cast<GcsStorage&>(*this), static_cast<Gcs::SessionSender&>(*this));
  network_.Post(host_, {}, [] {});
}

void FakeGcs::Partition(NodeId node) {
  partitioned_.insert(node);
  Connection& connection = *connections_.at(node);
  if (sessions_.erase(connection.session()) == 0) return;
  gcs_.value().OnClosed(connection.session());
  connection.EndSession(connection.session(), {});
}

GcsState FakeGcs::GetSavedState() const {
  GcsState state{.cluster = 1, .last_node = last_node_, .names = {names_.begin(), names_.end()}};
  for (const auto& [id, node] : nodes_) state.nodes.push_back(node);
  for (const auto& [id, job] : jobs_) state.jobs.push_back(job);
  return state;
}

std::uint64_t FakeGcs::GetNodeTraffic(NodeId node) const {
  return connections_.at(node)->traffic();
}

void FakeGcs::Send(SessionId to, std::shared_ptr<const wire::GcsServerMessage> message) {
  sessions_.at(to)->Deliver(to, std::move(message));
}

void FakeGcs::Close(SessionId session) {
  sessions_.extract(session).mapped()->EndSession(session, kLatency);
}

}  // namespace tenure::sim
