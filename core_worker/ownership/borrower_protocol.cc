#include "core_worker/ownership/borrower_protocol.h"

#include <algorithm>

namespace tenure {

BorrowerProtocol::BorrowerProtocol(Endpoint& endpoint, Pubsub& pubsub,
                                   ReferenceCounter& reference_counter)
    : endpoint_(endpoint), pubsub_(pubsub), reference_counter_(reference_counter) {
  handlers_.push_back(endpoint.On<wire::AddBorrowerRequest>(
      std::bind_front(&BorrowerProtocol::OnAddBorrowerRequest, this)));
  handlers_.push_back(endpoint.On<wire::AddBorrowerReply>(
      std::bind_front(&BorrowerProtocol::OnAddBorrowerReply, this)));
}

void BorrowerProtocol::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& /*death*/) {
  auto in_flight = requests_.extract(peer);
  if (!in_flight) return;
  for (Request& request : in_flight.mapped()) CompleteRequest(std::move(request));
}

void BorrowerProtocol::PackRefs(ProcessId to, ObjectEntry& entry, wire::RefTable& table) {
  AddObjectId(table, entry.id);
  if (entry.is_owned() && to != endpoint_.self()) reference_counter_.AddBorrower(entry, to);
}

void BorrowerProtocol::PackRefs(ProcessId to, RefSpan refs, wire::RefTable& table) {
  table.mutable_owners()->Reserve(static_cast<int>(refs.size()));
  table.mutable_sequences()->Reserve(static_cast<int>(refs.size()));
  for (detail::RefState* ref : refs) PackRefs(to, ToEntry(ref), table);
}

ObjectEntry& BorrowerProtocol::GetOrCreateEntry(ObjectId id, RefOrigin origin, CallSiteId site) {
  ObjectEntry* owned_entry =
      GetOwnerId(id) == endpoint_.self() ? reference_counter_.FindOwned(id.sequence) : nullptr;
  return owned_entry != nullptr ? *owned_entry
                                : reference_counter_.GetOrCreateBorrowedEntry(id, origin, site);
}

bool BorrowerProtocol::UnpackRefs(ProcessId from, const wire::RefTable& table, RefOrigin origin,
                                  CallSiteId site, std::vector<detail::RefState*>& entries,
                                  RefSpan transferred) {
  if (table.owners_size() != table.sequences_size()) return false;
  for (int i = 0; i < table.owners_size(); ++i) {
    const ObjectId id = ToObjectId(table, i);
    if (id.owner == 0) {
      if (id.sequence >= transferred.size()) return false;
      entries.push_back(transferred[id.sequence]);
      continue;
    }
    ObjectEntry& entry = GetOrCreateEntry(id, origin, site);
    if (GetOwnerId(id) == from && from != endpoint_.self()) {
      ++entry.GetBorrowerState().registration_count;
    }
    entries.push_back(&entry);
  }
  return true;
}

// A ref whose owner is dead counts as registered: it is delivered, and reading it fails.
bool BorrowerProtocol::IsRegistered(const ObjectEntry& entry) const {
  return entry.is_owned() || entry.GetBorrowerState().registration_count != 0 ||
         endpoint_.IsDown(GetOwnerId(entry.id));
}

bool BorrowerProtocol::AreAllRegistered(RefSpan refs) const {
  return std::ranges::all_of(refs,
                             [&](detail::RefState* ref) { return IsRegistered(ToEntry(ref)); });
}

void BorrowerProtocol::RegisterBorrowsAsync(RefSpan refs, std::function<void(bool)> done) {
  std::map<ProcessId, std::vector<detail::RefState*>> refs_by_owner;
  for (detail::RefState* ref : refs) {
    ObjectEntry& entry = ToEntry(ref);
    if (IsRegistered(entry) || GetOwnerId(entry.id) == endpoint_.self()) continue;
    std::vector<detail::RefState*>& owner_refs = refs_by_owner[GetOwnerId(entry.id)];
    bool& in_flight = entry.GetBorrowerState().registration_in_flight;
    if (!in_flight) owner_refs.push_back(ref);
    in_flight = true;
  }
  if (refs_by_owner.empty()) {
    done(AreAllRegistered(refs));
    return;
  }
  const auto waiter = std::make_shared<Waiter>(
      Waiter{ScopedRefs(RefKind::kTransit, refs), refs_by_owner.size(), std::move(done)});
  for (const auto& [owner, owner_refs] : refs_by_owner) {
    if (!owner_refs.empty()) SendAddBorrower(owner, owner_refs);
    // Replies arrive in order, so waiting for the newest request covers the earlier ones.
    requests_[owner].back().waiters.push_back(waiter);
  }
}

void BorrowerProtocol::SendAddBorrower(ProcessId owner, RefSpan refs) {
  wire::AddBorrowerRequest request;
  for (const detail::RefState* ref : refs) request.add_sequences(ref->id.sequence);
  // A name lookup must not succeed only because a ref-removed event is still batched here.
  pubsub_.Flush(owner);
  endpoint_.Send(owner, request);
  requests_[owner].push_back({ScopedRefs(RefKind::kTransit, refs), {}});
}

void BorrowerProtocol::OnAddBorrowerRequest(ProcessId borrower,
                                            const wire::AddBorrowerRequest& request) {
  reference_counter_.Sweep();
  wire::AddBorrowerReply reply;
  for (const std::uint64_t sequence : request.sequences()) {
    if (ObjectEntry* entry = reference_counter_.FindOwned(sequence)) {
      reference_counter_.AddBorrower(*entry, borrower);
    } else {
      reply.add_freed(sequence);
    }
  }
  endpoint_.Send(borrower, reply);
}

bool BorrowerProtocol::OnAddBorrowerReply(ProcessId owner, const wire::AddBorrowerReply& reply) {
  const auto queue = requests_.find(owner);
  if (queue == requests_.end()) return false;
  Request request = std::move(queue->second.front());
  queue->second.pop_front();
  if (queue->second.empty()) requests_.erase(queue);

  auto freed = reply.freed().begin();  // in the order of the request
  for (detail::RefState* ref : request.refs.refs()) {
    if (freed != reply.freed().end() && *freed == ref->id.sequence) {
      ++freed;
    } else {
      ++ToEntry(ref).GetBorrowerState().registration_count;
    }
  }
  CompleteRequest(std::move(request));
  return true;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): its refs are released on return
void BorrowerProtocol::CompleteRequest(Request request) const {
  for (detail::RefState* ref : request.refs.refs()) {
    ToEntry(ref).GetBorrowerState().registration_in_flight = false;
  }
  for (const std::shared_ptr<Waiter>& waiter : request.waiters) {
    if (--waiter->pending_reply_count == 0) waiter->done(AreAllRegistered(waiter->refs.refs()));
  }
}

}  // namespace tenure
