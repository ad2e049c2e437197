#include "core_worker/naming/name_client.h"

#include <absl/strings/str_cat.h>

namespace tenure {
namespace {

wire::NameRequest MakeNameRequest(const NameClient::Name& name) {
  wire::NameRequest request;
  request.set_space(name.space);
  request.set_name(name.text);
  request.set_name_space(name.name_space);
  return request;
}

wire::NameRequest MakeBindRequest(const NameClient::Name& name, ObjectId object,
                                  const std::string& type) {
  wire::NameRequest request = MakeNameRequest(name);
  request.set_write(true);
  SetObjectId(*request.mutable_desired(), object);
  request.mutable_desired()->set_type(type);
  return request;
}

std::string QuoteName(const std::string& name, const std::string& name_space) {
  const std::string quoted = absl::StrCat("\"", name, "\"");
  return name_space.empty() ? quoted
                            : absl::StrCat(quoted, " in the namespace \"", name_space, "\"");
}

// `reply` is null if the local raylet has died.
ErrorPtr TakeReplyError(wire::NameReply* reply) {
  if (reply != nullptr) return ErrorPtr(reply->release_error());
  return MakeErrorPtr(wire::ERROR_CONNECTION, "Lost the connection to the local raylet.");
}

const wire::Binding* FindBinding(const wire::NameReply* reply) {
  return reply != nullptr && reply->has_binding() ? &reply->binding() : nullptr;
}

ErrorPtr MakeNameTakenError(const wire::NameRequest& request) {
  const bool is_group = request.space() == wire::NAMES_PLACEMENT_GROUPS;
  return MakeErrorPtr(
      wire::ERROR_USAGE,
      absl::StrCat(is_group ? "A placement group" : "A live actor", " already has the name ",
                   QuoteName(request.name(), request.name_space()),
                   is_group ? ". Use GetPlacementGroup, remove it"
                            : ". Use GetIfExists or ReplaceExisting, Kill it",
                   ", or choose another name."));
}

}  // namespace

NameClient::NameClient(Endpoint& endpoint, BorrowerProtocol& borrower_protocol)
    : endpoint_(endpoint),
      borrower_protocol_(borrower_protocol),
      requests_(endpoint),
      takeover_handler_(endpoint.On<wire::TakeOverNameRequest>(
          std::bind_front(&NameClient::OnTakeOverRequest, this))) {}

void NameClient::SendRequest(wire::NameRequest request, ReplyCallback callback) {
  requests_.Send(endpoint_.raylet(), request,
                 [callback = std::move(callback)](wire::NameReply* reply) {
                   callback(FindBinding(reply), TakeReplyError(reply));
                 });
}

void NameClient::SendThroughOwner(const wire::NameRequest& swap, const ReplyCallback& callback) {
  wire::TakeOverNameRequest request;
  *request.mutable_swap() = swap;
  requests_.Send({swap.expected().owner()}, request,
                 [this, swap, callback](wire::NameReply* reply) {
                   if (reply == nullptr) {
                     SendRequest(swap, callback);
                   } else {
                     callback(FindBinding(reply), TakeReplyError(reply));
                   }
                 });
}

void NameClient::OnTakeOverRequest(ProcessId from, const wire::TakeOverNameRequest& request) {
  const ObjectId previous = ToObjectId(request.swap().expected());
  const Name name{request.swap().space(), request.swap().name(), request.swap().name_space()};
  SendRequest(request.swap(), [this, from, previous, name, id = request.request()](
                                  const wire::Binding* current, const ErrorPtr& error) {
    wire::NameReply reply;
    reply.set_request(id);
    if (current != nullptr) *reply.mutable_binding() = *current;
    if (error) *reply.mutable_error() = *error;
    endpoint_.Send(from, reply);
    CheckNameLost(name, previous, current, error);
  });
}

void NameClient::CheckNameLost(const Name& name, ObjectId object, const wire::Binding* current,
                               const ErrorPtr& error) {
  if (error) {
    // A swap that timed out may have been applied.
    if (error->kind() != wire::ERROR_CONNECTION || endpoint_.IsDown(endpoint_.raylet())) return;
    SendRequest(MakeNameRequest(name),
                std::bind_front(&NameClient::CheckNameLost, this, name, object));
  } else if (current == nullptr || ToObjectId(*current) != object) {
    taking_over_.erase(object);
    if (on_name_lost_) on_name_lost_(object);
  }
}

void NameClient::ListNames(wire::NameSpace space, const std::optional<std::string>& name_space,
                           const std::function<void(ListResult)>& done) {
  wire::NameRequest request = MakeNameRequest({space, "", name_space.value_or("")});
  request.set_list(name_space ? wire::NameRequest::ONE_NAMESPACE
                              : wire::NameRequest::ALL_NAMESPACES);
  ListRemainingNames(std::move(request), std::make_shared<ListResult>(), done);
}

void NameClient::ListRemainingNames(wire::NameRequest request,
                                    const std::shared_ptr<ListResult>& result,
                                    const std::function<void(ListResult)>& done) {
  requests_.Send(endpoint_.raylet(), request, [=, this](wire::NameReply* reply) {
    if (ErrorPtr error = TakeReplyError(reply)) {
      done({.error = std::move(error)});
      return;
    }
    result->names.insert(result->names.end(), reply->names().begin(), reply->names().end());
    if (!reply->has_next()) {
      done(std::move(*result));
      return;
    }
    wire::NameRequest next = request;
    next.set_name(reply->next().name());
    next.set_name_space(reply->next().name_space());
    ListRemainingNames(std::move(next), result, done);
  });
}

void NameClient::BorrowObject(const wire::Binding& binding, CallSiteId site,
                              std::function<void(ScopedRefs)> done) {
  const ScopedRefs object(RefKind::kTransit, borrower_protocol_.GetOrCreateEntry(
                                                 ToObjectId(binding), RefOrigin::kName, site));
  borrower_protocol_.RegisterBorrowsAsync(
      object.refs(), [this, object, done = std::move(done)](bool registered) {
        const bool alive = registered && !endpoint_.IsDown(GetOwnerId(object[0].id)) &&
                           object[0].error() == nullptr;
        done(alive ? object : ScopedRefs());
      });
}

ErrorPtr NameClient::MakeNotFoundError(const Name& name) {
  if (name.space == wire::NAMES_PLACEMENT_GROUPS) {
    return MakeErrorPtr(
        wire::ERROR_NOT_FOUND,
        absl::StrCat("No placement group has the name ", QuoteName(name.text, name.name_space),
                     ". Unless it is detached, a group ends with its last holder."));
  }
  return MakeErrorPtr(
      wire::ERROR_NOT_FOUND,
      name.space == wire::NAMES_ACTORS
          ? absl::StrCat(
                "No live actor has the name ", QuoteName(name.text, name.name_space),
                ". A Detached actor ends by Kill or StopActor, by dying with no restarts left, or "
                "with the keeper, as when the head node stops. Any other also ends with its last "
                "handle or its owner.")
          : absl::StrCat("No object is published under the name ",
                         QuoteName(name.text, name.name_space), "."));
}

void NameClient::LookUpName(const Name& name, CallSiteId site,
                            std::function<void(LookupResult)> done) {
  LookUpExcluding(name, site, {}, std::move(done));
}

void NameClient::LookUpExcluding(const Name& name, CallSiteId site, ObjectId excluded,
                                 std::function<void(LookupResult)> done) {
  SendRequest(MakeNameRequest(name),
              [=, this, done = std::move(done)](auto* binding, ErrorPtr error) {
                if (binding == nullptr) {
                  done({.error = error ? std::move(error) : MakeNotFoundError(name)});
                  return;
                }
                BorrowObject(*binding, site, [=, this, found = *binding](ScopedRefs object) {
                  if (!object.empty()) {
                    done({std::move(object), found.type()});
                  } else if (ToObjectId(found) != excluded) {
                    LookUpExcluding(name, site, ToObjectId(found),
                                    done);  // the name may have just been rebound
                  } else {
                    done({.error = MakeNotFoundError(name)});
                  }
                });
              });
}

void NameClient::BindName(const Name& name, ObjectId object, const std::string& type,
                          ConflictPolicy conflict_policy,
                          const std::function<void(ErrorPtr)>& done) {
  if (conflict_policy == ConflictPolicy::kTakeOver) taking_over_.insert(object);
  CompareAndSwap(MakeBindRequest(name, object, type), conflict_policy,
                 [this, object, done](LookupResult result) {
                   taking_over_.erase(object);
                   done(std::move(result.error));
                 });
}

void NameClient::TryBindName(const Name& name, ObjectId object, const std::string& type,
                             const std::function<void(LookupResult)>& done) {
  CompareAndSwap(MakeBindRequest(name, object, type), ConflictPolicy::kFail, done);
}

void NameClient::CompareAndSwap(const wire::NameRequest& request, ConflictPolicy conflict_policy,
                                const std::function<void(LookupResult)>& done) {
  const bool is_takeover = conflict_policy == ConflictPolicy::kTakeOver;
  const ReplyCallback on_reply = [=, this](const wire::Binding* current, ErrorPtr error) {
    const ObjectId desired = ToObjectId(request.desired());
    // A swap that was repeated after a reconnection may find its own successor.
    const bool was_superseded = is_takeover && !taking_over_.contains(desired);
    if (error || was_superseded || (current != nullptr && ToObjectId(*current) == desired)) {
      done({.error = std::move(error)});
      return;
    }
    wire::NameRequest retry = request;
    retry.clear_expected();
    if (current != nullptr) SetObjectId(*retry.mutable_expected(), ToObjectId(*current));
    if (current == nullptr || conflict_policy != ConflictPolicy::kFail) {
      CompareAndSwap(retry, conflict_policy, done);
      return;
    }
    BorrowObject(*current, {}, [=, this, type = current->type()](ScopedRefs bound_object) {
      if (bound_object.empty()) {
        CompareAndSwap(retry, conflict_policy, done);
        return;
      }
      done({std::move(bound_object), type, MakeNameTakenError(retry)});
    });
  };
  if (is_takeover && request.has_expected()) {
    SendThroughOwner(request, on_reply);
  } else {
    SendRequest(request, on_reply);
  }
}

void NameClient::UnbindName(const Name& name, ObjectId object, std::function<void()> done) {
  wire::NameRequest request = MakeNameRequest(name);
  request.set_write(true);
  SetObjectId(*request.mutable_expected(), object);
  SendRequest(std::move(request), [done = std::move(done)](const wire::Binding*, const ErrorPtr&) {
    if (done) done();
  });
}

}  // namespace tenure
