#include "core_worker/ownership/pin_client.h"

#include "common/types/object_location.h"

namespace tenure {

void PinClient::PinObjectAs(NodeId node, const wire::ObjectLocation& source, ObjectEntry& entry,
                            Attempt attempt, Callback callback) {
  wire::PinObjectAs request;
  *request.mutable_source() = source;
  wire::ObjectLocation& target = *request.mutable_as();
  SetObjectId(target, entry.id);
  target.set_attempt(attempt.value);
  target.set_includes_payload(source.includes_payload());
  target.set_site(reference_counter_.sites().GetEncoded(entry.site()));
  requests_.Send(
      GetRayletId(node), request,
      [node, retained = ScopedRefs(RefKind::kTransit, entry),
       callback = std::move(callback)](wire::ObjectPinned* reply) {
        if (reply != nullptr && IsWellFormed(reply->location())) {
          callback(std::shared_ptr<const wire::ObjectLocation>(reply->release_location()), nullptr);
        } else if (reply != nullptr && reply->has_failure()) {
          callback(nullptr, ErrorPtr(reply->release_failure()));
        } else {
          callback(nullptr, MakeErrorPtr(wire::ERROR_OBJECT_LOST, "Node " + node.Hex() + " died."));
        }
      });
}

}  // namespace tenure
