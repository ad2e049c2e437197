#include "common/rpc/endpoint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/rpc/pending_requests.h"
#include "proto/link.pb.h"
#include "proto/names.pb.h"
#include "proto/pubsub.pb.h"

namespace tenure {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class EndpointTest : public testing::Test, private Transport {
 protected:
  static constexpr ProcessId kPeer{2};
  static constexpr ProcessId kOtherPeer{3};

  template <class M>
  bool Deliver(const M& message, ProcessId from = kPeer) {
    const std::string bytes = message.SerializeAsString();
    return endpoint.Deliver(from, GetMessageType<M>(), std::as_bytes(std::span(bytes)));
  }

  bool DeliverReply(RequestId id, ProcessId from = kPeer) {
    wire::NameReply reply;
    reply.set_request(id.value);
    return Deliver(reply, from);
  }

  // Records "`label` replied" or "`label` failed" in `events`.
  RequestId SendRequest(PendingRequests<wire::NameReply>& requests, const std::string& label,
                        std::optional<Duration> timeout = std::nullopt) {
    wire::NameRequest request;
    const auto record = [this, label](wire::NameReply* reply) {
      events.push_back(label + (reply != nullptr ? " replied" : " failed"));
    };
    return requests.Send(kPeer, request, record, timeout);
  }

  template <class... Messages>
  void AddEmptyHandlers() {
    (handlers.push_back(endpoint.On<Messages>([](ProcessId, Messages&) {})), ...);
  }

  HandlerRegistration RecordDown(const std::string& label) {
    return endpoint.OnDown(
        [this, label](ProcessId, const wire::DeathInfo&) { events.push_back(label); });
  }

  Endpoint endpoint{ProcessId{1}, *this};
  std::vector<std::string> events;
  std::vector<HandlerRegistration> handlers;

 private:
  void Send(ProcessId, MessageType, const Message&, WakeupPolicy) override {}
  void Watch(ProcessId) override {}
};

TEST_F(EndpointTest, RunningHandlerSurvivesRehashOfTheHandlerTable) {
  handlers.push_back(endpoint.On<wire::ErrorInfo>([this](ProcessId, wire::ErrorInfo& error) {
    AddEmptyHandlers<wire::NameReply, wire::RequestLink, wire::PeerDown, wire::Packet,
                     wire::Subscriptions, wire::Publications, wire::NameRequest, wire::RefTable>();
    events.push_back(error.message());
  }));
  wire::ErrorInfo error;
  error.set_message("handled");
  // Large enough that Deliver replaces the reused message after the handler has returned.
  error.set_payload(std::string(2 << 20, 'x'));
  EXPECT_TRUE(Deliver(error));
  EXPECT_THAT(events, ElementsAre("handled"));
  EXPECT_TRUE(Deliver(wire::RequestLink()));
}

TEST_F(EndpointTest, MessageWithoutHandlerIsMalformedUnlessTheHandlerWasRemoved) {
  const auto record = [this](ProcessId, wire::RequestLink&) { events.emplace_back("handled"); };
  EXPECT_FALSE(Deliver(wire::RequestLink()));
  handlers.push_back(endpoint.On<wire::RequestLink>(record));
  handlers.clear();
  EXPECT_TRUE(Deliver(wire::RequestLink()));
  EXPECT_THAT(events, IsEmpty());

  handlers.push_back(endpoint.On<wire::RequestLink>(record));
  EXPECT_TRUE(Deliver(wire::RequestLink()));
  EXPECT_THAT(events, ElementsAre("handled"));
}

TEST_F(EndpointTest, HandlerThatRemovesItselfIsDestroyedAfterItReturns) {
  auto state = std::make_shared<int>();
  const std::weak_ptr<int> weak_state = state;
  handlers.push_back(endpoint.On<wire::RequestLink>(
      [&, owned_state = std::move(state)](ProcessId, wire::RequestLink&) {
        handlers.clear();
        EXPECT_FALSE(weak_state.expired());
      }));
  EXPECT_TRUE(Deliver(wire::RequestLink()));
  EXPECT_TRUE(weak_state.expired());
}

TEST_F(EndpointTest, DownHandlerMayAddAndRemoveHandlers) {
  HandlerRegistration second;
  HandlerRegistration first = endpoint.OnDown([&](ProcessId, const wire::DeathInfo&) {
    first.Reset();
    second.Reset();
    handlers.push_back(RecordDown("added"));
    events.emplace_back("first");
  });
  second = RecordDown("second");
  const HandlerRegistration third = RecordDown("third");
  endpoint.DeliverDown(kPeer, {});
  endpoint.DeliverDown(kPeer, {});
  endpoint.DeliverDown(kOtherPeer, {});
  EXPECT_THAT(events, ElementsAre("first", "third", "third", "added"));
}

TEST_F(EndpointTest, DeferredTaskCoalescesAndMayRescheduleItself) {
  int run_count = 0;
  DeferredTask task(endpoint, [&] {
    ++run_count;
    if (run_count == 1) task.Schedule();
  });
  task.Schedule();
  task.Schedule();
  EXPECT_EQ(run_count, 0);
  endpoint.RunDeferred();
  EXPECT_EQ(run_count, 2);
  EXPECT_FALSE(task.scheduled());
}

TEST_F(EndpointTest, DestroyedDeferredTaskDoesNotRun) {
  std::optional<DeferredTask> task(std::in_place, endpoint, [&] { events.emplace_back("task"); });
  endpoint.Defer([&] { task.reset(); });
  task->Schedule();
  endpoint.Defer([&] { events.emplace_back("last"); });
  endpoint.RunDeferred();
  EXPECT_THAT(events, ElementsAre("last"));
}

TEST_F(EndpointTest, RepliesReachTheirOwnRequestsOnce) {
  PendingRequests<wire::NameReply> first_requests(endpoint);
  PendingRequests<wire::NameReply> second_requests(endpoint);
  const RequestId first = SendRequest(first_requests, "first");
  const RequestId second = SendRequest(second_requests, "second");
  EXPECT_TRUE(DeliverReply(first, kOtherPeer));
  EXPECT_TRUE(DeliverReply(second));
  EXPECT_TRUE(DeliverReply(second));
  EXPECT_TRUE(DeliverReply(first));
  EXPECT_THAT(events, ElementsAre("second replied", "first replied"));
}

TEST_F(EndpointTest, ReplyOfAnotherTypeDoesNotCompleteARequest) {
  PendingRequests<wire::NameReply> requests(endpoint);
  const PendingRequests<wire::NameRequest> other_requests(endpoint);
  wire::NameRequest other_reply;
  other_reply.set_request(SendRequest(requests, "request").value);
  EXPECT_TRUE(Deliver(other_reply));
  EXPECT_THAT(events, IsEmpty());
}

TEST_F(EndpointTest, RequestFailsAtItsTimeoutAndIgnoresALateReply) {
  PendingRequests<wire::NameReply> requests(endpoint);
  const RequestId slow = SendRequest(requests, "slow", std::chrono::seconds(1));
  DeliverReply(SendRequest(requests, "fast", std::chrono::seconds(1)));
  endpoint.timers().Advance(endpoint.Now() + std::chrono::milliseconds(999));
  EXPECT_THAT(events, ElementsAre("fast replied"));
  endpoint.timers().Advance(endpoint.Now() + std::chrono::milliseconds(1));
  EXPECT_TRUE(DeliverReply(slow));
  EXPECT_THAT(events, ElementsAre("fast replied", "slow failed"));
  EXPECT_EQ(endpoint.timers().GetNextDeadline(), kNever);
}

TEST_F(EndpointTest, RequestsToADeadPeerFailAfterDownHandlersAndNeverInsideSend) {
  PendingRequests<wire::NameReply> requests(endpoint);
  handlers.push_back(RecordDown("down"));
  SendRequest(requests, "before");
  endpoint.DeliverDown(kPeer, {});
  SendRequest(requests, "after");
  EXPECT_THAT(events, ElementsAre("down", "before failed"));
  endpoint.RunDeferred();
  EXPECT_THAT(events, ElementsAre("down", "before failed", "after failed"));
}

TEST_F(EndpointTest, CancelledAndDestroyedRequestsDoNotCallBack) {
  std::optional<PendingRequests<wire::NameReply>> requests(std::in_place, endpoint);
  const RequestId cancelled = SendRequest(*requests, "cancelled");
  const RequestId destroyed = SendRequest(*requests, "destroyed", std::chrono::seconds(1));
  requests->Cancel(kPeer, cancelled);
  EXPECT_TRUE(DeliverReply(cancelled));
  requests.reset();
  EXPECT_TRUE(DeliverReply(destroyed));
  endpoint.DeliverDown(kPeer, {});
  EXPECT_THAT(events, IsEmpty());
  EXPECT_EQ(endpoint.timers().GetNextDeadline(), kNever);
}

}  // namespace
}  // namespace tenure
