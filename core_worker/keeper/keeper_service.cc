#include "core_worker/keeper/keeper_service.h"

#include "common/metrics/metric_table.h"
#include "core_worker/keeper/object_cloner.h"

namespace tenure {
namespace {

constexpr std::size_t kMaxDetachedPageBytes = std::size_t{64} << 10;

// `inputs` is the object that holds the constructor's arguments, and then its dependencies.
TaskSpec MakeConstructorSpec(FunctionId function, CallSiteId site, const ScopedRefs& inputs,
                             ObjectEntry* placement_group) {
  TaskSpec spec;
  spec.function = function;
  spec.site = site;
  ObjectEntry& arguments = inputs[0];
  RefSpan argument_refs;
  if (const auto* small_value = std::get_if<SmallValue>(&arguments.result())) {
    spec.payload.assign(small_value->bytes.data(), small_value->size);
  } else if (const ObjectValue* value = arguments.value()) {
    if (!value->location) spec.payload = value->payload;
    argument_refs = value->refs.refs();
  }
  TaskInputs::Builder builder(argument_refs, inputs.refs().subspan(1));
  if (arguments.location() != nullptr) builder.SetStoredArguments(arguments);
  if (placement_group != nullptr) builder.SetPlacementGroup(*placement_group);
  spec.inputs = builder.Build();
  return spec;
}

// Returns null unless `request` is for an actor in a group. The caller must add a reference.
ObjectEntry* GetPlacementGroupEntry(BorrowerProtocol& borrower_protocol,
                                    const wire::DetachRequest& request, CallSiteId site) {
  const wire::RequestLease& lease = request.detach().actor().lease();
  if (!lease.has_bundle()) return nullptr;
  return &borrower_protocol.GetOrCreateEntry(ToObjectId(lease.bundle()), RefOrigin::kTaskArgument,
                                             site);
}

}  // namespace

Keeper::Keeper(const KeeperDependencies& core) : core_(core), job_requests_(core.endpoint) {
  handlers_.push_back(
      core.endpoint.On<wire::DetachRequest>(std::bind_front(&Keeper::OnRequest, this)));
  handlers_.push_back(core.endpoint.OnDown([this](ProcessId process, const wire::DeathInfo&) {
    if (const auto ending = ending_jobs_.extract(process)) EndJob(ending.mapped());
  }));
  // No lookup can find a replaced actor, so from now on only its handles keep it alive.
  core.name_client.SetNameLostHandler([this](ObjectId actor) { detached_.erase(actor); });
}

void Keeper::ListDetached(const wire::DetachedCursor& from, wire::DetachedPage& page) const {
  std::size_t bytes = 0;
  const auto add = [&](const ScopedName& name, const DetachedEntry& detached) {
    const ObjectEntry& entry = detached.object[0];
    wire::DetachedPage::Item& item = *page.add_items();
    item.set_is_actor(entry.origin() == RefOrigin::kActor);
    item.set_name_space(name.first);
    item.set_name(name.second);
    item.set_type(detached.type);
    SetObjectId(*item.mutable_object(), entry.id);
    item.set_site(core_.reference_counter.sites().GetEncoded(entry.site()));
    item.set_size(entry.GetValueBytes());
    if (const auto* address = std::get_if<ActorAddress>(&entry.result())) {
      item.set_process(address->process.value);
    }
    bytes += item.ByteSizeLong();
  };
  for (auto next = from.names_done() ? published_.end()
                                     : published_.lower_bound({from.name_space(), from.name()});
       next != published_.end(); ++next) {
    if (bytes >= kMaxDetachedPageBytes) {
      page.mutable_next()->set_name_space(next->first.first);
      return page.mutable_next()->set_name(next->first.second);
    }
    add(next->first, next->second);
  }
  for (auto next = detached_.lower_bound({core_.endpoint.self().value, from.actor()});
       next != detached_.end(); ++next) {
    if (bytes >= kMaxDetachedPageBytes) {
      page.mutable_next()->set_names_done(true);
      return page.mutable_next()->set_actor(next->first.sequence);
    }
    add(next->second.actor_name, next->second);
  }
}

bool Keeper::OnRequest(ProcessId from, const wire::DetachRequest& request) {
  const CallSiteId site = core_.reference_counter.sites().Intern(request.site());
  std::vector<detail::RefState*> entries;
  const bool is_valid = core_.borrower_protocol.UnpackRefs(from, request.refs(),
                                                           RefOrigin::kTaskArgument, site, entries);
  const ScopedRefs refs(RefKind::kTransit, entries);
  if (!is_valid || refs.empty() != request.has_unpublish()) return false;

  // The group is not copied, so it is retained until the reply, by when its actor holds it.
  ScopedRefs group;
  if (ObjectEntry* entry = GetPlacementGroupEntry(core_.borrower_protocol, request, site)) {
    group = ScopedRefs(RefKind::kTransit, *entry);
    entries.push_back(entry);
  }
  const ReplyCallback send_reply = [this, from, group,
                                    id = request.request()](const Outcome& outcome) {
    wire::DetachReply reply;
    reply.set_request(id);
    reply.set_name_taken(outcome.name_taken);
    if (outcome.error) *reply.mutable_error() = *outcome.error;
    if (outcome.result != nullptr) {
      core_.borrower_protocol.PackRefs(from, *outcome.result, *reply.mutable_refs());
    }
    core_.endpoint.Send(from, reply);
  };
  core_.borrower_protocol.RegisterBorrowsAsync(
      entries, [this, request, refs, site, send_reply](bool registered) {
        // A ref can have been freed only if the requester has died.
        if (registered) ServeRequest(request, refs.refs(), site, send_reply);
      });
  return true;
}

void Keeper::ServeRequest(const wire::DetachRequest& request, RefSpan refs, CallSiteId site,
                          const ReplyCallback& send_reply) {
  if (request.has_unpublish()) {
    UnpublishObject({wire::NAMES_OBJECTS, request.name(), request.name_space()}, send_reply);
    return;
  }
  ObjectCloner::CloneObjects(
      core_, refs, site, [=, this](const ScopedRefs& copies, const ErrorPtr& error) {
        if (error) {
          send_reply({error});
        } else if (request.has_publish()) {
          PublishObject(request, copies, send_reply);
        } else {
          // The actor gets its own job, because its creator's job ends with that job's driver.
          wire::StartJob start;
          start.set_copy_of(request.detach().actor().lease().job());
          job_requests_.Send(core_.endpoint.raylet(), start, [=, this](wire::JobStarted* job) {
            if (job == nullptr) return;  // the local raylet has died
            if (job->has_job()) {
              CreateDetachedActor(request, site, copies, {job->job()}, send_reply);
            } else {
              send_reply({ErrorPtr(job->release_failure())});
            }
          });
        }
      });
}

void Keeper::PublishObject(const wire::DetachRequest& request, const ScopedRefs& value,
                           const ReplyCallback& send_reply) {
  const NameClient::Name name{wire::NAMES_OBJECTS, request.name(), request.name_space()};
  auto on_bound = [this, name, type = request.type(), value, send_reply](const ErrorPtr& error) {
    if (!error) {
      published_[{name.name_space, name.text}] = {ScopedRefs(RefKind::kContained, value[0]), type};
    }
    send_reply({error});
  };
  core_.name_client.BindName(name, value[0].id, request.type(),
                             NameClient::ConflictPolicy::kReplace, std::move(on_bound));
}

void Keeper::UnpublishObject(const NameClient::Name& name, const ReplyCallback& send_reply) {
  const ScopedName key{name.name_space, name.text};
  const auto published = published_.extract(key);
  if (!published) {
    send_reply({NameClient::MakeNotFoundError(name)});
    return;
  }
  const ObjectId object = published.mapped().object[0].id;
  core_.name_client.UnbindName(name, object, [this, key, object, send_reply] {
    // The same object may have been published again just ahead of this unbinding.
    const auto republished = published_.find(key);
    if (republished != published_.end() && republished->second.object[0].id == object) {
      published_.erase(republished);
    }
    send_reply({});
  });
}

void Keeper::CreateDetachedActor(const wire::DetachRequest& request, CallSiteId site,
                                 const ScopedRefs& inputs, JobId job,
                                 const ReplyCallback& send_reply) {
  wire::ActorSpec spec = request.detach().actor();
  spec.mutable_lease()->set_job(job.value);
  const ActorName name{request.name(), request.type(), request.name_space(),
                       request.detach().conflict_policy()};
  core_.actor_manager.CreateActor(
      MakeConstructorSpec({request.detach().function()}, site, inputs,
                          GetPlacementGroupEntry(core_.borrower_protocol, request, site)),
      spec, name,
      [this, send_reply, name](ObjectEntry& actor, const NameClient::LookupResult& binding) {
        if (actor.error() == nullptr) {
          detached_[actor.id] = {
              ScopedRefs(RefKind::kContained, actor), name.type, {name.name_space, name.name}};
        }
        send_reply({binding.error, binding.error ? nullptr : &actor, !binding.object.empty()});
      },
      [this, job](ObjectId actor, ProcessId process) { OnActorEnded(actor, process, job); });
}

// The end of its job would cut short the destructor, and free the objects that others still borrow.
void Keeper::OnActorEnded(ObjectId actor, ProcessId process, JobId job) {
  detached_.erase(actor);
  if (process && !core_.endpoint.IsDown(process)) {
    ending_jobs_.emplace(process, job);
  } else {
    EndJob(job);
  }
}

void Keeper::EndJob(JobId job) {
  wire::EndJob request;
  request.set_job(job.value);
  core_.endpoint.Send(core_.endpoint.raylet(), request);
}

}  // namespace tenure
