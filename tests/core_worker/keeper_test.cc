// Published objects. `f` is the keeper, and the fake raylet stores a single name binding.

#include "core_worker/keeper/keeper_client.h"
#include "core_worker/keeper/keeper_service.h"
#include "tests/core_worker/protocol_fixture.h"

namespace tenure::protocol_test {
namespace {

class Publishing : public ProtocolTest {
 protected:
  Publishing() {
    Endpoint& endpoint = network.GetHost(raylet.id()).endpoint();
    handlers_.push_back(endpoint.On<wire::LocateKeeperRequest>(
        [&](ProcessId from, const wire::LocateKeeperRequest& request) {
          wire::LocateKeeperReply reply;
          reply.set_request(request.request());
          reply.set_keeper(f.id().value);
          endpoint.Send(from, reply);
        }));
    handlers_.push_back(
        endpoint.On<wire::NameRequest>([&](ProcessId from, const wire::NameRequest& request) {
          if (request.write() && request.expected().sequence() == bound.sequence()) {
            bound = request.desired();
          }
          wire::NameReply reply;
          reply.set_request(request.request());
          if (bound.owner() != 0) *reply.mutable_binding() = bound;
          endpoint.Send(from, reply);
        }));
  }

  void Publish(ObjectEntry& object) {
    wire::DetachRequest request;
    request.set_publish(true);
    client.SendRequest(request, ScopedRefs(RefKind::kTransit, object).refs(), [](const auto&) {});
  }

  void Unpublish() {
    wire::DetachRequest request;
    request.set_unpublish(true);
    client.SendRequest(request, {}, [](const auto&) {});
  }

  Keeper keeper{f.core().keeper_dependencies};
  KeeperClient& client = a.core().keeper_client;
  wire::Binding bound;
  std::vector<HandlerRegistration> handlers_;
};

TEST_F(Publishing, UnpublishThatFollowsARepeatedPublishFreesTheObject) {
  Publish(*a.core().reference_counter.FindOwned(a.Put().sequence));
  RunUntilIdle();
  ScopedRefs found;
  a.core().name_client.LookUpName(
      {}, {}, [&](const NameClient::LookupResult& named) { found = named.object; }),
      RunUntilIdle();
  BlockLink(raylet, f);
  Publish(found[0]);
  RunUntilIdle();
  Unpublish();
  RunUntilIdle();
  found.Reset();
  UnblockLink(raylet, f);
  RunUntilIdle();
  EXPECT_EQ(bound.owner(), 0);
  EXPECT_EQ(f.CountLeaks(), 0);
}

}  // namespace
}  // namespace tenure::protocol_test
