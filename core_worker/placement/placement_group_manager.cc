#include "core_worker/placement/placement_group_manager.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "common/types/scheduling_class.h"

namespace tenure {
namespace {

constexpr std::size_t kMaxDescribedBundles = 4;

// `reply` is null if `peer`, as the message names it, has died.
template <class Reply>
ErrorPtr GetReplyError(const Reply* reply, const char* peer) {
  if (reply == nullptr) {
    return MakeErrorPtr(wire::ERROR_CONNECTION,
                        absl::StrCat("Cannot create the placement group: ", peer, " has died."));
  }
  return reply->has_error() ? std::make_shared<wire::ErrorInfo>(reply->error()) : nullptr;
}

std::string DescribeBundles(std::span<const ResourceSet> bundles) {
  const std::string text = absl::StrJoin(
      bundles.first(std::min(bundles.size(), kMaxDescribedBundles)), "; ",
      [](std::string* out, const ResourceSet& bundle) { out->append(FormatResources(bundle)); });
  return bundles.size() > kMaxDescribedBundles ? text + "; ..." : text;
}

}  // namespace

PlacementGroupManager::PlacementGroupManager(Endpoint& endpoint,
                                             ReferenceCounter& reference_counter,
                                             BorrowerProtocol& borrower_protocol,
                                             ObjectDirectory& directory, NameClient& name_client)
    : endpoint_(endpoint),
      reference_counter_(reference_counter),
      borrower_protocol_(borrower_protocol),
      directory_(directory),
      name_client_(name_client),
      requests_(endpoint),
      list_requests_(endpoint),
      locate_requests_(endpoint) {
  handlers_.push_back(endpoint.On<wire::DetachPlacementGroup>(
      std::bind_front(&PlacementGroupManager::HandleDetach, this)));
  handlers_.push_back(endpoint.On<wire::RemovePlacementGroup>(
      std::bind_front(&PlacementGroupManager::HandleRemove, this)));
}

void PlacementGroupManager::CreateGroupAsync(wire::PlacementGroupSpec spec, CallSiteId site,
                                             const CreateCallback& done) {
  spec.set_site(reference_counter_.sites().GetText(site));
  if (!spec.is_detached()) {
    CreateOwnedGroup(spec, site, done);
    return;
  }
  wire::LocateKeeperRequest request;
  locate_requests_.Send(endpoint_.raylet(), request, [=, this](const auto* reply) {
    if (const ErrorPtr error = GetReplyError(reply, "the local raylet")) {
      done({.error = error});
    } else {
      SendToKeeper({reply->keeper()}, spec, site, done);
    }
  });
}

void PlacementGroupManager::CreateOwnedGroup(const wire::PlacementGroupSpec& spec, CallSiteId site,
                                             const CreateCallback& done) {
  ObjectEntry& entry = reference_counter_.CreateOwnedEntry(RefOrigin::kPlacementGroup, site,
                                                           kPlacementGroupSequenceTag);
  const ScopedRefs group(RefKind::kTransit, entry);
  directory_.SetResult(entry, MakeResult(spec.SerializeAsString()));
  owned_groups_.try_emplace(entry.id.sequence);
  wire::RegisterPlacementGroup request;
  request.set_sequence(entry.id.sequence);
  *request.mutable_spec() = spec;
  requests_.Send(endpoint_.raylet(), request, [=, this](const wire::PlacementGroupReply* reply) {
    if (const ErrorPtr error = GetReplyError(reply, "the local raylet")) {
      done({.error = error});
    } else if (spec.name().empty()) {
      done({.group = group});
    } else {
      BindName(group, spec, done);
    }
  });
}

void PlacementGroupManager::BindName(const ScopedRefs& group, const wire::PlacementGroupSpec& spec,
                                     const CreateCallback& done) {
  const NameClient::Name name{wire::NAMES_PLACEMENT_GROUPS, spec.name(), spec.name_space()};
  // Recorded first: a request that times out may still bind it, and a lookup may find it early.
  owned_groups_.at(group[0].id.sequence).name = name;
  name_client_.BindName(
      name, group[0].id, /*type=*/"", NameClient::ConflictPolicy::kFail,
      [group, done](const ErrorPtr& error) { done({error ? ScopedRefs() : group, error}); });
}

void PlacementGroupManager::SendToKeeper(ProcessId keeper, const wire::PlacementGroupSpec& spec,
                                         CallSiteId site, const CreateCallback& done) {
  wire::DetachPlacementGroup request;
  *request.mutable_spec() = spec;
  request.set_site(reference_counter_.sites().GetEncoded(site));
  requests_.Send(keeper, request, [=, this](const wire::PlacementGroupReply* reply) {
    if (const ErrorPtr error = GetReplyError(reply, "the keeper, which owns detached groups,")) {
      done({.error = error});
      return;
    }
    std::vector<detail::RefState*> group;
    borrower_protocol_.UnpackRefs(keeper, reply->refs(), RefOrigin::kResult, site, group);
    done({.group = ScopedRefs(RefKind::kTransit, group)});
  });
}

void PlacementGroupManager::HandleDetach(ProcessId from,
                                         const wire::DetachPlacementGroup& request) {
  const auto send_reply = [this, from, id = request.request()](const CreateResult& result) {
    wire::PlacementGroupReply reply;
    reply.set_request(id);
    if (result.error) {
      *reply.mutable_error() = *result.error;
    } else {
      ObjectEntry& group = result.group[0];
      const auto owned = owned_groups_.find(group.id.sequence);
      if (!owned->second.is_removed) {
        owned->second.detached_ref = ScopedRefs(RefKind::kContained, group);
      }
      borrower_protocol_.PackRefs(from, group, *reply.mutable_refs());
    }
    endpoint_.Send(from, reply);
  };
  CreateOwnedGroup(request.spec(), reference_counter_.sites().Intern(request.site()), send_reply);
}

void PlacementGroupManager::RemoveGroupAsync(ObjectId group, std::function<void()> done) {
  wire::RemovePlacementGroup request;
  request.set_sequence(group.sequence);
  // If the owner has died, so has the group.
  requests_.Send(GetOwnerId(group), request, [done = std::move(done)](const auto*) { done(); });
}

void PlacementGroupManager::HandleRemove(ProcessId from,
                                         const wire::RemovePlacementGroup& request) {
  const auto forward_request = [this, from, request] {
    wire::RemovePlacementGroup forwarded = request;
    requests_.Send(endpoint_.raylet(), forwarded,
                   [this, from, id = request.request()](const auto*) {
                     wire::PlacementGroupReply reply;
                     reply.set_request(id);
                     endpoint_.Send(from, reply);
                   });
  };
  const auto owned = owned_groups_.find(request.sequence());
  if (owned == owned_groups_.end()) {
    forward_request();
    return;
  }
  owned->second.is_removed = true;
  owned->second.detached_ref.Reset();
  const NameClient::Name name = std::exchange(owned->second.name, {});
  if (name.text.empty()) {
    forward_request();
  } else {
    name_client_.UnbindName(name, {endpoint_.self().value, request.sequence()}, forward_request);
  }
}

ObjectEntry& PlacementGroupManager::GetReadyObject(ObjectEntry& group, CallSiteId site) {
  const auto [entry, is_new] = ready_waits_.try_emplace(group.id);
  ReadyWait& wait = entry->second;
  if (!is_new) return *reference_counter_.FindOwned(wait.ready_sequence);
  ObjectEntry& ready = reference_counter_.CreateOwnedEntry(RefOrigin::kPlacementGroup, site);
  wait.group = ScopedRefs(RefKind::kTransit, group);
  wait.ready_sequence = ready.id.sequence;
  awaited_groups_[ready.id.sequence] = group.id;
  wire::AwaitPlacementGroup request;
  SetObjectId(request, group.id);
  wait.request =
      requests_.Send(GetCoordinatorId(group.id), request,
                     std::bind_front(&PlacementGroupManager::HandleAwaitReply, this, group.id));
  return ready;
}

void PlacementGroupManager::HandleAwaitReply(ObjectId group,
                                             const wire::PlacementGroupReply* reply) {
  const auto wait = ready_waits_.extract(group);
  awaited_groups_.erase(wait.mapped().ready_sequence);
  ObjectEntry& ready = *reference_counter_.FindOwned(wait.mapped().ready_sequence);
  if (reply != nullptr && !reply->has_error()) {
    directory_.SetResult(ready, MakeResult(std::string()));
    return;
  }
  const ErrorPtr error = std::make_shared<wire::ErrorInfo>(
      reply != nullptr ? reply->error() : MakeGroupOwnerDiedError(group));
  directory_.SetResult(ready, error);
  directory_.unread_errors().TrackError(error, ready.site());
}

ObjectId PlacementGroupManager::FindAwaitedGroup(const ObjectEntry& ready) const {
  const auto found = awaited_groups_.find(ready.id.sequence);
  return found != awaited_groups_.end() ? found->second : ObjectId{};
}

void PlacementGroupManager::ListGroupsAsync(ObjectId group, std::function<void(Infos)> done) {
  const bool lists_all = group == ObjectId{};
  wire::ListPlacementGroups request;
  SetObjectId(request, group);
  request.set_includes_other_nodes(lists_all);
  list_requests_.Send(
      lists_all ? endpoint_.raylet() : GetCoordinatorId(group), request,
      [done = std::move(done)](const wire::ListPlacementGroupsReply* reply) {
        done(reply != nullptr ? Infos(reply->groups().begin(), reply->groups().end()) : Infos());
      });
}

const PlacementGroupManager::CachedBundles* PlacementGroupManager::FindBundles(
    const ObjectEntry& group) {
  if (const auto found = bundle_cache_.find(group.id); found != bundle_cache_.end()) {
    return &found->second;
  }
  wire::PlacementGroupSpec spec;
  const auto* small_value = std::get_if<SmallValue>(&group.result());
  const bool is_parsed = small_value != nullptr
                             ? spec.ParseFromArray(small_value->bytes.data(), small_value->size)
                             : group.value() && spec.ParseFromString(group.value()->payload);
  if (!is_parsed) return nullptr;
  CachedBundles& cached = bundle_cache_[group.id];
  for (BundleSpec& bundle : GetBundles(spec))
    cached.by_index.push_back(std::move(bundle.resources));
  const std::set<ResourceSet> distinct(cached.by_index.begin(), cached.by_index.end());
  cached.distinct.assign(distinct.begin(), distinct.end());
  return &cached;
}

std::optional<std::string> PlacementGroupManager::ValidateDemand(const ObjectEntry& group,
                                                                 int bundle_index,
                                                                 const ResourceSet& demand) {
  const CachedBundles* bundles = FindBundles(group);
  if (bundles == nullptr) return std::nullopt;  // its owner has died, which the task will report
  if (bundle_index < -1 || std::cmp_greater_equal(bundle_index, bundles->by_index.size())) {
    return absl::StrCat("Invalid bundle index ", bundle_index, " for InGroup: expected 0 to ",
                        bundles->by_index.size() - 1, ", or -1 for any bundle.");
  }
  const std::span<const ResourceSet> selected =
      bundle_index < 0 ? std::span(bundles->distinct)
                       : std::span(bundles->by_index).subspan(bundle_index, 1);
  if (std::ranges::any_of(selected, [&](const auto& bundle) { return Covers(bundle, demand); })) {
    return std::nullopt;
  }
  return absl::StrCat(
      "A request for ", FormatResources(demand), " does not fit ",
      bundle_index < 0 ? "any bundle" : absl::StrCat("bundle ", bundle_index),
      " of its placement group, which has ", DescribeBundles(selected),
      ". Request less, or reserve more. A task requests 1 CPU unless Cpus is given.");
}

void PlacementGroupManager::UnregisterGroup(const ObjectEntry& group) {
  const auto owned = owned_groups_.extract(group.id.sequence);
  if (!owned) return;
  if (!owned.mapped().name.text.empty()) name_client_.UnbindName(owned.mapped().name, group.id);
  wire::UnregisterPlacementGroup message;
  message.set_sequence(group.id.sequence);
  endpoint_.Send(endpoint_.raylet(), message);
}

void PlacementGroupManager::EraseRecords(const ObjectEntry& entry) {
  if (IsPlacementGroupId(entry.id)) {
    bundle_cache_.erase(entry.id);
    if (entry.is_owned()) UnregisterGroup(entry);
    return;
  }
  const auto awaited = awaited_groups_.extract(entry.id.sequence);
  if (!awaited) return;
  const ObjectId group = awaited.mapped();
  requests_.Cancel(GetCoordinatorId(group), ready_waits_.extract(group).mapped().request);
}

}  // namespace tenure
