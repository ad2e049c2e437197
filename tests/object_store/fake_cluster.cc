#include "tests/object_store/fake_cluster.h"

namespace tenure {

FakeCluster::Node::Node(FakeCluster& cluster, NodeId node, const StoreOptions& options)
    : id(node),
      host(cluster.network.AddHost(GetRayletId(node))),
      pubsub(host.endpoint()),
      arena(options.capacity, [&cluster] { return cluster.network.Now(); }),
      disk(arena.data(),
           [this, &cluster](std::function<void()> work) {
             cluster.network.Post(host, cluster.disk_time(), std::move(work));
           }),
      store(host.endpoint(), pubsub, arena, disk, options),
      transport(node, arena.data(), cluster.transport_,
                [&cluster](NodeId to, std::function<void()> work) {
                  cluster.network.Post(cluster.network.GetHost(GetRayletId(to)),
                                       cluster.transfer_time(), std::move(work));
                }),
      transfer_manager(host.endpoint(), store, transport) {}

FakeCluster::Process::Process(FakeCluster& cluster, Node& node)
    : cluster_(cluster),
      host_(cluster.network.AddHost(MakeProcessId(node.id, ++node.last_process))),
      pubsub_(host_.endpoint()),
      client_(StoreClient::CreateWithView(host_.endpoint(), node.arena.AddClient(id()),
                                          [this](std::function<void()> work) {
                                            cluster_.network.Post(host_, {}, std::move(work));
                                          })) {
  node.store.AddClient(id());
  node.host.endpoint().Watch(id());
  client_->SetActivity(ClientActivity::kDriverOrActor);
  pubsub_.OnSubscribe(wire::CHANNEL_EVICTION, [this](ProcessId raylet, Topic topic) {
    if (!in_scope_.contains(topic.sequence)) {
      pubsub_.PublishTo(wire::CHANNEL_EVICTION, raylet, topic);
    }
  });
  handlers_.push_back(
      endpoint().On<wire::ObjectPinned>([this](ProcessId, const wire::ObjectPinned& pinned) {
        Call& call = *pin_calls_.at(pinned.request());
        call.done = true;
        call.location = pinned.location();
        if (pinned.has_failure()) call.error = StoreError{pinned.failure()};
      }));
}

FakeCluster::Pending FakeCluster::Process::Put(std::uint64_t size, const std::string& site) {
  auto call = std::make_shared<Call>();
  call->id = client_->Create(size, MakeCallSiteInfo(site).SerializeAsString(),
                             [this, call, site](auto result) {
                               call->done = true;
                               if (auto* error = std::get_if<StoreError>(&result)) {
                                 call->error = std::move(*error);
                                 return;
                               }
                               const auto& buffer = std::get<detail::WritableBytes>(result);
                               const std::uint64_t sequence = ++cluster_.last_sequence_;
                               client_->Fill(buffer, GetPattern(sequence));
                               call->location = Pin(sequence, {buffer.sealed}, site);
                             });
  return call;
}

wire::ObjectLocation FakeCluster::Process::PutAgain(StoreClient::Blobs blobs) {
  return Pin(++cluster_.last_sequence_, std::move(blobs), "again.cc:1");
}

wire::ObjectLocation FakeCluster::Process::Pin(std::uint64_t sequence, StoreClient::Blobs blobs,
                                               const std::string& site) {
  wire::ObjectLocation location;
  location.set_owner(id().value);
  location.set_sequence(sequence);
  location.set_site(MakeCallSiteInfo(site).SerializeAsString());
  client_->Pin(location, std::move(blobs));
  pubsub_.AddSubscriber(wire::CHANNEL_EVICTION, GetRayletId(GetNodeId(id())), {sequence});
  in_scope_.insert(sequence);
  return location;
}

FakeCluster::Pending FakeCluster::Process::Read(const std::vector<wire::ObjectLocation>& objects,
                                                StoreClient::ReadPurpose purpose) {
  auto call = std::make_shared<Call>();
  if (objects.size() == 1 && purpose == StoreClient::ReadPurpose::kGet &&
      client_->TryRead(objects.front(), call->blobs)) {
    call->done = true;
    return call;
  }
  std::vector<const wire::ObjectLocation*> locations;
  locations.reserve(objects.size());
  for (const wire::ObjectLocation& object : objects) locations.push_back(&object);
  call->id = client_->Read(locations, purpose, MakeCallSiteInfo("get.cc", 1).SerializeAsString(),
                           [call](auto result) {
                             call->done = true;
                             if (auto* error = std::get_if<StoreError>(&result)) {
                               call->error = std::move(*error);
                             } else {
                               call->blobs = std::get<StoreClient::Blobs>(std::move(result));
                             }
                           });
  return call;
}

FakeCluster::Pending FakeCluster::Process::PinOnNode(const wire::ObjectLocation& object,
                                                     NodeId node) {
  wire::PinObjectAs pin_request;
  pin_request.set_request(pin_calls_.size());
  *pin_request.mutable_source() = object;
  *pin_request.mutable_as() = object;
  endpoint().Send(GetRayletId(node), pin_request);
  return pin_calls_.emplace_back(std::make_shared<Call>());
}

void FakeCluster::Process::Evict(const wire::ObjectLocation& object) {
  in_scope_.erase(object.sequence());
  pubsub_.Publish(wire::CHANNEL_EVICTION, {object.sequence()});
}

FakeCluster::Node& FakeCluster::AddNode(const StoreOptions& options) {
  return nodes_.emplace_back(*this, NodeId{static_cast<std::uint32_t>(nodes_.size() + 1)}, options);
}

void FakeCluster::RunFor(Duration time) {
  network.RunAllDeferred();
  network.RunFor(time);
}

FakeCluster::Pending FakeCluster::Await(Pending call) {
  const Time limit = network.Now() + std::chrono::minutes(1);
  network.RunAllDeferred();
  while (!call->done && network.Step(limit)) continue;
  RunFor(std::chrono::microseconds(1));
  return call;
}

}  // namespace tenure
