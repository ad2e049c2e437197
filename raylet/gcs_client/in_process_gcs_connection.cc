#include <memory>
#include <utility>

#include "common/types/protocol_version.h"
#include "gcs/gcs.h"
#include "raylet/gcs_client/gcs_connection.h"

namespace tenure {
namespace {

class InProcessGcsConnection final : public GcsConnection, Gcs::SessionSender {
 public:
  InProcessGcsConnection()
      : gcs_(GcsState::MakeInitial(), {.death_timeout = {}}, timers_, storage_, *this) {
    wire::AllocateNodeIdRequest request;
    request.set_protocol_version(kProtocolVersion);
    node_allocation_ = gcs_.AllocateNodeId(request).value();
  }

  [[nodiscard]] const wire::AllocateNodeIdReply& node_allocation() const override {
    return node_allocation_;
  }

  void Open(Endpoint& endpoint, Receiver& receiver) override {
    endpoint_ = &endpoint;
    receiver_ = &receiver;
    endpoint.Defer([this] {
      if (receiver_ != nullptr) receiver_->OnConnected();
    });
  }

  void Close() override { receiver_ = nullptr; }
  void Send(const wire::GcsClientMessage& message) override { gcs_.OnMessage(kSession, message); }
  void Reconnect() override {}

 private:
  static constexpr SessionId kSession{1};

  void Send(SessionId /*to*/, std::shared_ptr<const wire::GcsServerMessage> message) override {
    endpoint_->Defer([this, message = std::move(message)] {
      if (receiver_ != nullptr) receiver_->OnMessage(*message);
    });
  }
  void Close(SessionId /*session*/) override {}

  // Never advanced: a one-node cluster needs neither failure detection nor node updates.
  TimerQueue timers_;
  GcsStorage storage_;
  Gcs gcs_;
  wire::AllocateNodeIdReply node_allocation_;
  Endpoint* endpoint_ = nullptr;
  Receiver* receiver_ = nullptr;
};

}  // namespace

std::unique_ptr<GcsConnection> MakeInProcessGcsConnection() {
  return std::make_unique<InProcessGcsConnection>();
}

}  // namespace tenure
