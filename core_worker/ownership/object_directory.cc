#include "core_worker/ownership/object_directory.h"

#include <absl/strings/str_cat.h>

#include "common/types/death_info.h"
#include "common/types/error_info.h"
#include "common/types/object_location.h"
#include "proto/worker.pb.h"

namespace tenure {
namespace {

ErrorPtr MakeOwnerDiedError(ProcessId owner, const std::string& cause) {
  return MakeErrorPtr(
      wire::ERROR_OWNER_DIED,
      absl::StrCat("The object's owner, process ", Hex(owner), ", ", cause,
                   ". An object is lost when its owner exits. Create it in a process that lives "
                   "longer, or Publish it."));
}

// Returns the attempt whose copies an owned `entry` has or is about to have.
std::optional<Attempt> GetCurrentAttempt(const ObjectEntry& entry) {
  if (const wire::ObjectLocation* location = entry.location()) return Attempt{location->attempt()};
  if (!entry.pending() || entry.GetState() == ObjectEntry::State::kReleased) return std::nullopt;
  return entry.producer() != nullptr ? entry.producer()->attempt : Attempt{};
}

// Returns the attempt that the producer of `entry` is running. It differs from the current attempt
// if `entry` still has a value, which the new one may or may not replace.
std::optional<Attempt> GetRunningAttempt(const ObjectEntry& entry) {
  const ObjectProducer* producer = entry.producer();
  if (producer == nullptr || producer->finished) return std::nullopt;
  return producer->attempt;
}

}  // namespace

ObjectDirectory::ObjectDirectory(Endpoint& endpoint, Pubsub& pubsub,
                                 ReferenceCounter& reference_counter,
                                 BorrowerProtocol& borrower_protocol,
                                 WarningReporter& warning_reporter)
    : endpoint_(endpoint),
      pubsub_(pubsub),
      reference_counter_(reference_counter),
      borrower_protocol_(borrower_protocol),
      unread_errors_(endpoint, reference_counter, warning_reporter) {
  pubsub.OnSubscribe(wire::CHANNEL_LOCATIONS,
                     [this](ProcessId, Topic topic) { OnLocationSubscribed(topic.sequence); });
  pubsub.OnEvent(wire::CHANNEL_LOCATIONS, [this](ProcessId owner, Topic topic, auto* result) {
    OnLocationPublished({owner.value, topic.sequence}, *result);
  });
  pubsub.OnSubscribe(wire::CHANNEL_EVICTION,
                     std::bind_front(&ObjectDirectory::OnCopySubscribed, this));
}

void ObjectDirectory::RequestResult(ObjectEntry& entry) {
  const ProcessId owner = GetOwnerId(entry.id);
  if (entry.is_owned()) {
    if (entry.GetState() == ObjectEntry::State::kReleased) on_missing_(entry);
  } else if (endpoint_.IsDown(owner)) {
    SetResult(entry, MakeOwnerDiedError(owner, "has died"));
  } else if (!std::exchange(entry.GetBorrowerState().subscribed, true)) {
    pubsub_.Subscribe(wire::CHANNEL_LOCATIONS, owner, {entry.id.sequence});
  }
}

void ObjectDirectory::WaitReadyAsync(ObjectEntry& entry, Callback callback) {
  entry.has_waiters_ = true;
  waiters_[&entry].push_back(std::move(callback));
  Resolve(entry);
}

void ObjectDirectory::SetResult(ObjectEntry& entry, ObjectResult result) {
  const bool is_owned = entry.is_owned();
  const std::optional<Attempt> replaced =
      is_owned && entry.location() != nullptr ? GetCurrentAttempt(entry) : std::nullopt;
  if (const auto* error = std::get_if<ErrorPtr>(&result)) {
    unread_errors_.OnErrorStored(*error);
    ++error_count_;
  } else {
    entry.error_read_ = false;
  }
  if (const ErrorPtr* error = entry.error()) unread_errors_.OnErrorRemoved(*error);
  reference_counter_.SetResult(entry, std::move(result));
  entry.value_evicted_ = false;
  ++result_count_;
  if (is_owned) {
    entry.GetOwnerState().repinning = false;
    if (replaced && replaced != GetCurrentAttempt(entry)) {
      EvictAttempt(entry.id.sequence, *replaced);
    }
    if (const wire::ObjectLocation* location = entry.location()) TrackPrimaryCopy(entry, *location);
    if (!entry.ready()) return;
    if (entry.borrower_count() != 0) PublishLocation(entry);
  }
  if (!entry.has_waiters_) return;
  notify_task_.Schedule();
  ready_entries_.emplace_back(RefKind::kTransit, entry);
}

void ObjectDirectory::TrackPrimaryCopy(ObjectEntry& entry, const wire::ObjectLocation& location) {
  const ProcessId raylet = GetRayletId({location.node()});
  if (endpoint_.IsDown(raylet)) {
    on_missing_(entry);
    return;
  }
  endpoint_.Watch(raylet);
  pubsub_.AddSubscriber(wire::CHANNEL_EVICTION, raylet, {entry.id.sequence, location.attempt()});
}

void ObjectDirectory::NotifyWaiters() {
  // By index, since a callback may set the results of more entries.
  for (std::size_t i = 0; i < ready_entries_.size(); ++i) {  // NOLINT(*-loop-convert): it grows
    ObjectEntry& entry = ready_entries_[i][0];
    if (!entry.has_waiters_) continue;
    if (!entry.ready()) {
      Resolve(entry);
      continue;
    }
    entry.has_waiters_ = false;
    const auto waiters = waiters_.extract(&entry);
    for (const Callback& callback : waiters.mapped()) callback(entry);
  }
  ready_entries_.clear();
}

void ObjectDirectory::ResetResult(ObjectEntry& entry) {
  if (const ErrorPtr* error = entry.error()) unread_errors_.OnErrorRemoved(*error);
  if (entry.is_owned()) {
    entry.GetOwnerState().repinning = false;
    if (entry.location() != nullptr) EvictAttempt(entry.id.sequence, {entry.location()->attempt()});
  }
  reference_counter_.SetResult(entry, Pending{});
}

void ObjectDirectory::EvictBorrowedValue(ObjectEntry& entry) {
  if (entry.is_owned() || entry.value() == nullptr) return;
  if (entry.value()->payload.size() <= kAlwaysInlineBytes) return;
  if (entry.ref_count(RefKind::kSubmitted) != 0 || entry.ref_count(RefKind::kTransit) != 0) return;
  ResetResult(entry);
  entry.value_evicted_ = true;
}

void ObjectDirectory::EvictAttempt(std::uint64_t sequence, Attempt attempt) {
  pubsub_.Publish(wire::CHANNEL_EVICTION, {sequence, attempt.value});
}

void ObjectDirectory::OnErase(ObjectEntry& entry) {
  if (entry.has_waiters_) waiters_.erase(&entry);
  if (const ErrorPtr* error = entry.error()) unread_errors_.OnErrorRemoved(*error);
  if (entry.is_owned()) {
    // The usual case: an inline result of a finished task has no copy on any node.
    if (std::holds_alternative<SmallValue>(entry.result()) && entry.producer() == nullptr) return;
    const std::optional<Attempt> current = GetCurrentAttempt(entry);
    const std::optional<Attempt> running = GetRunningAttempt(entry);
    if (current) EvictAttempt(entry.id.sequence, *current);
    if (running && running != current) EvictAttempt(entry.id.sequence, *running);
  } else if (entry.GetBorrowerState().subscribed) {
    pubsub_.Unsubscribe(wire::CHANNEL_LOCATIONS, GetOwnerId(entry.id), {entry.id.sequence});
  }
}

void ObjectDirectory::AddCopyLocation(const wire::ObjectLocation& copy) {
  const Topic topic{copy.sequence(), copy.attempt()};
  pubsub_.AddSubscriber(wire::CHANNEL_EVICTION, GetRayletId({copy.node()}), topic);
  OnCopySubscribed(GetRayletId({copy.node()}), topic);
}

void ObjectDirectory::OnCopySubscribed(ProcessId raylet, Topic topic) {
  const ObjectEntry* entry = reference_counter_.FindOwned(topic.sequence);
  const Attempt attempt{topic.number};
  if (entry == nullptr ||
      (GetCurrentAttempt(*entry) != attempt && GetRunningAttempt(*entry) != attempt)) {
    pubsub_.PublishTo(wire::CHANNEL_EVICTION, raylet, topic);
  }
}

void ObjectDirectory::PackValue(ProcessId to, const ObjectEntry& entry, wire::Value& packed) {
  if (const auto* small_value = std::get_if<SmallValue>(&entry.result())) {
    packed.mutable_payload()->assign(small_value->bytes.data(), small_value->size);
  } else if (const ObjectValue* value = entry.value()) {
    packed.set_payload(value->payload);
    if (!value->refs.empty()) {
      borrower_protocol_.PackRefs(to, value->refs.refs(), *packed.mutable_refs());
    }
    if (value->location) *packed.mutable_location() = *value->location;
  }
}

std::optional<ObjectValue> ObjectDirectory::UnpackValue(ProcessId from, wire::Value& packed,
                                                        RefOrigin origin, CallSiteId site,
                                                        RefSpan transferred) {
  std::vector<detail::RefState*> refs;
  const bool is_valid =
      borrower_protocol_.UnpackRefs(from, packed.refs(), origin, site, refs, transferred);
  ObjectValue value{std::move(*packed.mutable_payload()), ScopedRefs(RefKind::kContained, refs)};
  if (!is_valid || (packed.has_location() && !IsWellFormed(packed.location()))) return std::nullopt;
  if (packed.has_location()) value.location.reset(packed.release_location());
  return value;
}

void ObjectDirectory::OnLocationSubscribed(std::uint64_t sequence) {
  ObjectEntry* entry = reference_counter_.FindOwned(sequence);
  if (entry == nullptr) {
    pubsub_.Publish(wire::CHANNEL_LOCATIONS, {sequence}, [](ProcessId, wire::ObjectResult& result) {
      *result.mutable_error() = MakeErrorInfo(wire::ERROR_OBJECT_LOST, "The object was freed.");
    });
  } else if (entry->ready()) {
    PublishLocation(*entry);
  } else {
    Resolve(*entry);
  }
}

void ObjectDirectory::PublishLocation(const ObjectEntry& entry) {
  pubsub_.Publish(wire::CHANNEL_LOCATIONS, {entry.id.sequence},
                  [&](ProcessId reader, wire::ObjectResult& result) {
                    if (const ErrorPtr* error = entry.error()) {
                      *result.mutable_error() = **error;
                    } else if (const auto* actor = std::get_if<ActorAddress>(&entry.result())) {
                      result.set_actor(actor->process.value);
                      result.set_actor_concurrency(actor->concurrency);
                    } else {
                      PackValue(reader, entry, *result.mutable_value());
                    }
                  });
}

void ObjectDirectory::OnLocationPublished(ObjectId id, wire::ObjectResult& result) {
  ObjectEntry* entry = reference_counter_.FindBorrowed(id);
  if (entry != nullptr && !entry->GetBorrowerState().subscribed) entry = nullptr;
  if (result.has_value()) {
    OnValuePublished(GetOwnerId(id), entry, *result.mutable_value());
  } else if (entry != nullptr) {
    entry->GetBorrowerState().subscribed = false;
    if (!entry->pending()) return;
    SetResult(*entry, result.has_actor()
                          ? ObjectResult(ActorAddress{{result.actor()}, result.actor_concurrency()})
                          : ObjectResult(std::make_shared<const wire::ErrorInfo>(result.error())));
  }
}

void ObjectDirectory::OnValuePublished(ProcessId owner, ObjectEntry* entry, wire::Value& packed) {
  // Unpack even if `entry` is null: the nested refs' registrations must be counted and released.
  std::optional<ObjectValue> value = UnpackValue(owner, packed, RefOrigin::kValue,
                                                 entry != nullptr ? entry->site() : CallSiteId{});
  if (entry == nullptr) return;
  if (!value) {
    entry->GetBorrowerState().subscribed = false;
    SetResult(*entry,
              MakeErrorPtr(wire::ERROR_OBJECT_LOST, "The object's owner sent a malformed value."));
    return;
  }
  const ObjectResult result = MakeResult(*std::move(value));
  const auto* shared = std::get_if<ValuePtr>(&result);
  // Retain `entry` until this process is registered as a borrower of the nested refs. While `entry`
  // is borrowed, its owner keeps those refs alive.
  borrower_protocol_.RegisterBorrowsAsync(
      shared != nullptr ? (*shared)->refs.refs() : RefSpan{},
      [this, outer = ScopedRefs(RefKind::kTransit, *entry), result](bool registered) {
        outer[0].GetBorrowerState().subscribed = false;
        if (!outer[0].pending()) return;
        if (registered) {
          SetResult(outer[0], result);
        } else {
          // A nested ref was freed, so the owner has died or has reconstructed the value since.
          RequestResult(outer[0]);
        }
      });
}

void ObjectDirectory::HandlePeerDeath(ProcessId peer, const wire::DeathInfo& death) {
  const std::vector<ObjectEntry*> borrowed_entries =
      reference_counter_.GetEntriesBorrowedFrom(peer);
  if (borrowed_entries.empty()) return;
  const ErrorPtr error = MakeOwnerDiedError(peer, FormatDeathCause(death));
  for (ObjectEntry* entry : borrowed_entries) {
    entry->GetBorrowerState().subscribed = false;
    if (entry->error() == nullptr) SetResult(*entry, error);
  }
}

}  // namespace tenure
