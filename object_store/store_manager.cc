#include "object_store/store_manager.h"

#include <algorithm>

#include "common/config/runtime_config.h"
#include "common/types/error_info.h"
#include "common/types/object_location.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;
using Kind = StoreRequest::Kind;

constexpr Duration kOvercommitCheckInterval = 10ms;
// Pages are decommitted in steps, so that the event loop is never blocked for long.
constexpr std::uint64_t kDecommitStepBytes = std::uint64_t{16} << 20;
constexpr Duration kDecommitStepInterval = 1ms;
constexpr Duration kDetachCheckInterval = 200ms;

Kind ToRequestKind(wire::ReadObjects::Purpose purpose) {
  switch (purpose) {
    case wire::ReadObjects::ARGUMENTS:
      return Kind::kArguments;
    case wire::ReadObjects::ARGUMENTS_EXCLUSIVE:
      return Kind::kArgumentsExclusive;
    default:
      return Kind::kGet;
  }
}

// Returns whether every blob in `slots` is fully present, in memory or on disk.
bool AreComplete(const BlobPool& pool, const std::vector<Slot>& slots) {
  return std::ranges::all_of(slots, [&](Slot slot) {
    const Blob& blob = pool[slot];
    return blob.on_disk() || (IsInMemory(blob.state) && blob.state != BlobState::kLoading);
  });
}

}  // namespace

StoreManager::StoreManager(Endpoint& endpoint, Pubsub& pubsub, Arena& arena,
                           SpillBackend& spill_backend, const StoreOptions& options)
    : endpoint_(endpoint),
      arena_(arena),
      pool_(
          arena, spill_backend, endpoint.timers(), options.capacity, [this] { OnSpaceFreed(); },
          [this] { detach_check_timer_.FireWithin(kDetachCheckInterval); }),
      preallocator_(arena, pool_),
      objects_(endpoint, pubsub, pool_,
               [this](const ObjectKey& key) {
                 blob_loader_.CancelPulls(key);
                 if (on_evicted_) on_evicted_(key);
               }),
      spill_manager_(pool_, preallocator_, spill_backend, endpoint.timers(), endpoint.config(),
                     options.max_spill_bytes, [this] { OnSpaceFreed(); }),
      blob_loader_(pool_, spill_backend),
      queue_({endpoint, arena, sites_, pool_, objects_, spill_manager_, blob_loader_}),
      detach_check_timer_(endpoint.timers(), [this] { CheckDisconnectedClients(); }),
      decommit_timer_(endpoint.timers(), [this] { ReleaseIdleMemory(); }),
      overcommit_timer_(endpoint.timers(), [this] { SpillOvercommit(); }) {
  const auto from_client = [this](ProcessId from, auto& message) {
    return clients_.contains(from) && HandleMessage(from, message);
  };
  handlers_.push_back(endpoint.On<wire::CreateBuffer>(from_client));
  handlers_.push_back(endpoint.On<wire::ClaimPreallocatedBuffer>(from_client));
  handlers_.push_back(endpoint.On<wire::PinObject>(from_client));
  handlers_.push_back(endpoint.On<wire::ReadObjects>(from_client));
  handlers_.push_back(endpoint.On<wire::FinishRequest>(from_client));
  handlers_.push_back(endpoint.On<wire::ReleaseBuffers>(from_client));
  handlers_.push_back(endpoint.On<wire::SubscribeMemoryPressure>(from_client));
  queue_.OnStalled([this] { ReportMemoryPressure(); });
  handlers_.push_back(
      endpoint.On<wire::PinObjectAs>([this](ProcessId from, const wire::PinObjectAs& pin_request) {
        return HandlePinObjectAs(from, pin_request);
      }));
  handlers_.push_back(
      endpoint.OnDown([this](ProcessId peer, const wire::DeathInfo&) { HandleClientDown(peer); }));
}

void StoreManager::AddClient(ProcessId client) { clients_.insert(client); }

StoreTotals StoreManager::GetTotals() {
  // A client sends ReleaseBuffers from another thread, so it may arrive after this query.
  pool_.RecheckAllReaders();
  StoreTotals totals{.store_bytes = pool_.memory_bytes(),
                     .spilled_bytes = pool_.disk_bytes(),
                     .total_spilled_bytes = spill_manager_.counters().spilled_bytes};
  for (const ProcessId client : clients_)
    totals.owned_objects += arena_.GetOwnedObjectCount(client);
  return totals;
}

StoreRequestId StoreManager::ServeObject(const wire::ObjectLocation& object,
                                         std::function<void(ServeResult)> done) {
  ++serve_count_;
  StoreRequest request{Kind::kServe, endpoint_.self(),
                       sites_.InternInfo(MakeCallSiteInfo("", 0, wire::CallSiteInfo::REMOTE_READ))};
  // A malformed location is replaced by an empty one, which fails with ERROR_OBJECT_LOST.
  if (IsWellFormed(object)) {
    request.objects = {object};
  } else {
    request.objects.emplace_back();
  }
  request.done = [this, sizes = object.sizes(), done = std::move(done)](
                     StoreRequestId, StoreRequest::Result reply) {
    if (auto* error = std::get_if<StoreError>(&reply)) return done(std::move(error->failure));
    std::vector<Extent> extents;
    for (const Slot slot : std::get<std::vector<Slot>>(reply)) {
      extents.push_back({pool_[slot].extent.offset, sizes[static_cast<int>(extents.size())]});
    }
    done(std::move(extents));
  };
  return queue_.SubmitRequest(std::move(request));
}

bool StoreManager::HandleMessage(ProcessId from, const wire::CreateBuffer& create) {
  return SubmitRequest({create.request()},
                       {Kind::kCreate, from, sites_.Intern(create.site()), create.size()});
}

bool StoreManager::HandleMessage(ProcessId from, const wire::ClaimPreallocatedBuffer& claim) {
  if (!preallocator_.ClaimBuffer(from, {claim.blob()}, claim.size(), sites_.Intern(claim.site())))
    return false;
  // Deferred until the rest of the batch is handled, since its evictions free cache-hot pages.
  endpoint_.Defer([this, from, size = claim.size()] { PreallocateBuffers(from, size); });
  return true;
}

bool StoreManager::HandleMessage(ProcessId from, const wire::PinObject& pin) {
  const wire::ObjectLocation& location = pin.location();
  if (!IsWellFormed(location)) return false;
  // A client that disconnected cleanly has released its reads, so the blobs may already be freed.
  if (const auto slots = objects_.Resolve(location); slots && AreComplete(pool_, *slots)) {
    const ObjectKey key = ToObjectKey(location);
    objects_.Add(key, {*slots, ReplicaKind::kPrimary, sites_.Intern(location.site())},
                 key.owner == from);
  }
  for (const std::uint64_t blob : location.blobs()) ReleaseWriter({blob}, from);
  if (pin.confirm()) endpoint_.Send(from, wire::PinConfirmed());
  return true;
}

bool StoreManager::HandleMessage(ProcessId from, wire::ReadObjects& read) {
  if (!std::ranges::all_of(read.locations(), IsWellFormed)) return false;
  StoreRequest request{ToRequestKind(read.purpose()), from, sites_.Intern(read.site())};
  for (wire::ObjectLocation& location : *read.mutable_locations()) {
    request.objects.push_back(std::move(location));
  }
  return SubmitRequest({read.request()}, std::move(request));
}

bool StoreManager::HandleMessage(ProcessId from, const wire::FinishRequest& finish) {
  const auto found = request_ids_.find({from, {finish.request()}});
  if (found == request_ids_.end()) return true;
  if (queue_.ContinueInBackground(found->second)) {
    request_ids_.erase(found);
    return true;
  }
  queue_.FinishRequest(found->second, finish.keep_admission());
  if (!queue_.entries().contains(found->second)) request_ids_.erase(found);
  return true;
}

bool StoreManager::HandleMessage(ProcessId from, const wire::ReleaseBuffers& release) {
  for (const std::uint64_t blob : release.abandoned()) ReleaseWriter({blob}, from);
  for (const auto* blobs : {&release.abandoned(), &release.watched()}) {
    for (const std::uint64_t blob : *blobs) {
      if (const auto slot = pool_.Find({blob})) pool_.RecheckReaders(*slot);
    }
  }
  return true;
}

void StoreManager::ReleaseWriter(BlobId blob, ProcessId client) {
  const auto slot = pool_.Find(blob);
  if (slot && pool_[*slot].state == BlobState::kUnsealed) pool_.ReleaseWriter(*slot, client);
}

void StoreManager::PreallocateBuffers(ProcessId client, std::uint64_t size) {
  if (!clients_.contains(client) || queue_.HasWaiters()) return;
  preallocator_.RecordAllocation(client, size);
  ScheduleDecommit();
}

bool StoreManager::SubmitRequest(RequestId id, StoreRequest request) {
  const ClientRequest key{request.client, id};
  if (request_ids_.contains(key)) return false;
  const bool is_unsealed = request.kind == Kind::kCreate;
  request.done = [this, key, is_unsealed, size = request.size](StoreRequestId,
                                                               StoreRequest::Result outcome) {
    wire::StoreReply reply;
    reply.set_request(key.second.value);
    if (auto* error = std::get_if<StoreError>(&outcome)) {
      *reply.mutable_failure() = std::move(error->failure);
      reply.set_contended(error->contended);
      reply.set_failed_index(error->failed_index);
    } else {
      reply.set_is_unsealed(is_unsealed);
      for (const Slot slot : std::get<0>(outcome)) reply.add_blobs(pool_.GetBlobId(slot).value);
    }
    if (is_unsealed || reply.has_failure()) request_ids_.erase(key);
    endpoint_.Send(key.first, reply);
    if (reply.is_unsealed()) PreallocateBuffers(key.first, size);
  };
  request_ids_.emplace(key, queue_.SubmitRequest(std::move(request)));
  return true;
}

bool StoreManager::HandlePinObjectAs(ProcessId from, const wire::PinObjectAs& pin_request) {
  if (!IsWellFormed(pin_request.source()) || pin_request.as().owner() == 0) return false;
  if (auto slots = objects_.Resolve(pin_request.source()); slots && AreComplete(pool_, *slots)) {
    CompletePinObjectAs(from, pin_request, *std::move(slots));
    return true;
  }
  StoreRequest request{Kind::kGet, endpoint_.self(), sites_.Intern(pin_request.as().site())};
  request.objects = {pin_request.source()};
  request.done = [this, from, pin_request](StoreRequestId request_id, StoreRequest::Result reply) {
    CompletePinObjectAs(from, pin_request, std::move(reply));
    queue_.FinishRequest(request_id);
  };
  queue_.SubmitRequest(std::move(request));
  return true;
}

void StoreManager::CompletePinObjectAs(ProcessId requester, const wire::PinObjectAs& pin_request,
                                       StoreRequest::Result reply) {
  wire::ObjectPinned pinned;
  pinned.set_request(pin_request.request());
  if (auto* error = std::get_if<StoreError>(&reply)) {
    *pinned.mutable_failure() = std::move(error->failure);
  } else if (const auto& slots = std::get<std::vector<Slot>>(reply);
             objects_.Add(ToObjectKey(pin_request.as()),
                          {slots, ReplicaKind::kPrimary, sites_.Intern(pin_request.as().site())},
                          /*is_subscribed=*/false)) {
    wire::ObjectLocation& location = *pinned.mutable_location();
    location = pin_request.as();
    location.set_node(GetNodeId(endpoint_.self()).value);
    location.set_includes_payload(pin_request.source().includes_payload());
    *location.mutable_sizes() = pin_request.source().sizes();
    location.clear_blobs();
    for (const Slot slot : slots) location.add_blobs(pool_.GetBlobId(slot).value);
  } else {
    *pinned.mutable_failure() = MakeErrorInfo(wire::ERROR_OWNER_DIED, "Its new owner has died.");
  }
  endpoint_.Send(requester, pinned);
}

bool StoreManager::HandleMessage(ProcessId from,
                                 const wire::SubscribeMemoryPressure& /*subscription*/) {
  pressure_subscribers_.insert(from);
  return true;
}

void StoreManager::ReportMemoryPressure() {
  constexpr Duration kReportInterval = std::chrono::milliseconds(500);
  if (endpoint_.Now() < next_pressure_report_) return;
  next_pressure_report_ = endpoint_.Now() + kReportInterval;
  for (const ProcessId client : pressure_subscribers_) {
    endpoint_.Send(client, wire::MemoryPressure());
  }
}

void StoreManager::HandleClientDown(ProcessId client) {
  pressure_subscribers_.erase(client);
  if (clients_.erase(client) == 0) return;
  auto request_id = request_ids_.lower_bound({client, {}});
  for (; request_id != request_ids_.end() && request_id->first.first == client;
       request_id = request_ids_.erase(request_id)) {
    queue_.FinishRequest(request_id->second);
  }
  preallocator_.RemoveClient(client);
  const BlobPool::LruList buffers = pool_.lru_list(BlobState::kUnsealed);
  for (const auto& [last_used, slot] : buffers) pool_.ReleaseWriter(slot, client);
  disconnected_clients_.insert(client);
  CheckDisconnectedClients();
}

// Polls for the reads that end without a message: those of a process whose link is down, and those
// that the child of a fork inherited.
void StoreManager::CheckDisconnectedClients() {
  std::erase_if(disconnected_clients_, [this](ProcessId client) {
    if (arena_.CheckAttached(client)) return false;
    arena_.RemoveClient(client);
    return true;
  });
  pool_.RecheckAllReaders();
  if (!disconnected_clients_.empty()) detach_check_timer_.FireWithin(kDetachCheckInterval);
}

void StoreManager::OnSpaceFreed() {
  queue_.ScheduleDispatch();
  ScheduleDecommit();
  if (pool_.allocator().reserved() > pool_.capacity()) {
    overcommit_timer_.FireWithin(kOvercommitCheckInterval);
  }
}

void StoreManager::SpillOvercommit() {
  // A waiting request reclaims memory itself, and retains the blobs that must stay.
  if (queue_.HasWaiters() || spill_manager_.SpillOvercommit()) {
    overcommit_timer_.FireWithin(kOvercommitCheckInterval);
  }
}

void StoreManager::ScheduleDecommit() {
  if (!decommit_timer_.armed()) decommit_timer_.FireWithin(endpoint_.config().store_decommit_delay);
}

void StoreManager::ReleaseIdleMemory() {
  PageAllocator& allocator = pool_.allocator();
  if (bytes_to_decommit_ == 0) {
    bytes_to_decommit_ = allocator.TakeUnusedCachedBytes();
    preallocator_.RevokeAll();
    spill_manager_.ReclaimOvercommit();
  }
  const std::uint64_t step = std::min(bytes_to_decommit_, kDecommitStepBytes);
  allocator.DecommitBytes(step);
  bytes_to_decommit_ -= step;
  if (bytes_to_decommit_ != 0) {
    decommit_timer_.FireWithin(kDecommitStepInterval);
  } else if (allocator.cached_bytes() != 0) {
    ScheduleDecommit();
  }
}

}  // namespace tenure
