#include "core_worker/keeper/keeper_client.h"

namespace tenure {
namespace {

ErrorPtr MakeKeeperDiedError() {
  return MakeErrorPtr(
      wire::ERROR_CONNECTION,
      "The keeper, which owns published objects and detached actors, died before it "
      "replied. Try again: the head node starts a new one.");
}

}  // namespace

void KeeperClient::SendRequest(const wire::DetachRequest& request, RefSpan refs,
                               const std::function<void(Reply)>& done) {
  wire::LocateKeeperRequest locate_request;
  locate_requests_.Send(
      core_.endpoint.raylet(), locate_request,
      [this, request, retained = ScopedRefs(RefKind::kTransit, refs), done](auto* found) {
        if (found != nullptr && found->has_keeper()) {
          SendToKeeper({found->keeper()}, request, retained, done);
        } else {
          done({{},
                found ? std::make_shared<wire::ErrorInfo>(found->error()) : MakeKeeperDiedError()});
        }
      });
}

void KeeperClient::CreateActor(const wire::DetachRequest& request, const ScopedRefs& inputs,
                               const std::function<void(CreateActorResult)>& done) {
  SendRequest(request, inputs.refs(), [=, this](Reply reply) {
    const bool gets_existing =
        request.detach().conflict_policy() == wire::NAME_CONFLICT_GET_EXISTING;
    if (!reply.name_taken || !gets_existing) {
      done({std::move(reply.refs), std::move(reply.error), reply.name_taken});
      return;
    }
    core_.name_client.LookUpName(
        {wire::NAMES_ACTORS, request.name(), request.name_space()},
        core_.reference_counter.sites().Intern(request.site()),
        [=, this](NameClient::LookupResult existing) {
          if (existing.error && existing.error->kind() == wire::ERROR_NOT_FOUND) {
            CreateActor(request, inputs, done);  // it has ended since the keeper's reply
          } else {
            done({std::move(existing.object), existing.error, !existing.error, existing.type});
          }
        });
  });
}

void KeeperClient::SendToKeeper(ProcessId keeper, wire::DetachRequest request,
                                const ScopedRefs& refs, const std::function<void(Reply)>& done) {
  core_.borrower_protocol.PackRefs(keeper, refs.refs(), *request.mutable_refs());
  const CallSiteId site = core_.reference_counter.sites().Intern(request.site());
  detach_requests_.Send(
      keeper, request, [this, keeper, refs, site, done](wire::DetachReply* reply) {
        if (reply == nullptr) {
          done({{}, MakeKeeperDiedError()});
          return;
        }
        std::vector<detail::RefState*> result;
        core_.borrower_protocol.UnpackRefs(keeper, reply->refs(), RefOrigin::kResult, site, result);
        done({ScopedRefs(RefKind::kTransit, result), ErrorPtr(reply->release_error()),
              reply->name_taken()});
      });
}

}  // namespace tenure
