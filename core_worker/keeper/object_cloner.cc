#include "core_worker/keeper/object_cloner.h"

#include <map>

#include "common/placement/placement_groups.h"

namespace tenure {

struct ObjectCloner::CloneOperation : std::enable_shared_from_this<CloneOperation> {
  struct Node {
    ScopedRefs original;
    ObjectResult result;  // the original's, as of when it became ready
    ScopedRefs copy;
    std::shared_ptr<const wire::ObjectLocation> location;
  };

  CloneOperation(const KeeperDependencies& core_worker, RefSpan originals, CallSiteId copy_site,
                 Callback callback)
      : core(core_worker),
        roots(RefKind::kTransit, originals),
        site(copy_site),
        done(std::move(callback)) {}

  void VisitObjects(RefSpan start) {
    std::vector<detail::RefState*> stack(start.begin(), start.end());
    while (!stack.empty()) {
      ObjectEntry& entry = ToEntry(stack.back());
      stack.pop_back();
      Node& node = nodes[entry.id];
      if (node.original.empty()) {
        node.original = ScopedRefs(RefKind::kTransit, entry);
      } else if (!std::holds_alternative<Pending>(node.result)) {
        continue;
      }
      if (entry.is_owned() || IsPlacementGroupId(entry.id)) continue;
      if (!entry.ready()) {
        ++pending_step_count;
        core.directory.WaitReadyAsync(entry, [self = shared_from_this()](ObjectEntry& ready) {
          self->VisitObjects(ScopedRefs(RefKind::kTransit, ready).refs());
        });
        continue;
      }
      node.result = entry.result();
      // The error reaches the requester, in the reply or through the copy.
      if (entry.error() != nullptr) core.directory.unread_errors().MarkErrorRead(entry);
      if (entry.value() != nullptr) {
        std::ranges::copy(entry.value()->refs.refs(), std::back_inserter(stack));
      }
    }
    if (--pending_step_count == 0) PinCopies();
  }

  void PinCopies() {
    for (detail::RefState* root : roots.refs()) {
      if (const ErrorPtr* failed = ToEntry(root).error()) {
        done({}, *failed);
        return;
      }
    }
    pending_step_count = 1;
    for (auto& [id, node] : nodes) {
      if (node.original[0].is_owned() || IsPlacementGroupId(id) ||
          std::holds_alternative<ActorAddress>(node.result)) {
        node.copy = node.original;
        continue;
      }
      node.copy = ScopedRefs(RefKind::kTransit,
                             core.reference_counter.CreateOwnedEntry(RefOrigin::kPut, site));
      const auto* value = std::get_if<ValuePtr>(&node.result);
      if (value != nullptr && (*value)->location) PinCopy(node, (*value)->location);
    }
    if (--pending_step_count == 0) Complete();
  }

  void PinCopy(Node& node, const std::shared_ptr<const wire::ObjectLocation>& source) {
    ++pending_step_count;
    core.pin_client.PinObjectAs(
        GetNodeId(core.endpoint.self()), *source, node.copy[0], Attempt{},
        [self = shared_from_this(), &node, source](auto location, const ErrorPtr& pin_error) {
          node.location = std::move(location);
          if (pin_error) self->error = pin_error;
          if (pin_error && pin_error->kind() == wire::ERROR_OBJECT_LOST) {
            self->core.recovery_manager.ReportLostCopy(node.original[0], *source, *pin_error);
          }
          if (--self->pending_step_count == 0) self->Complete();
        });
  }

  ScopedRefs GetCopies(RefSpan originals, RefKind kind) {
    std::vector<detail::RefState*> copies;
    for (const detail::RefState* ref : originals) copies.push_back(&nodes.at(ref->id).copy[0]);
    return {kind, copies};
  }

  void Complete() {
    if (error && error->kind() == wire::ERROR_OBJECT_LOST) {
      // The loss has been reported, so the owner now gives another location or an error.
      CloneObjects(core, roots.refs(), site, done);
      return;
    }
    if (error) {
      done({}, error);
      return;
    }
    for (auto& [id, node] : nodes) {
      if (node.copy[0].id == id) continue;
      if (const auto* value = std::get_if<ValuePtr>(&node.result)) {
        node.result = MakeResult(ObjectValue{(*value)->payload,
                                             GetCopies((*value)->refs.refs(), RefKind::kContained),
                                             node.location});
      }
      core.directory.SetResult(node.copy[0], node.result);
    }
    done(GetCopies(roots.refs(), RefKind::kTransit), nullptr);
  }

  const KeeperDependencies& core;
  ScopedRefs roots;
  CallSiteId site;
  Callback done;
  std::map<ObjectId, Node> nodes;
  std::size_t pending_step_count = 1;
  ErrorPtr error;
};

void ObjectCloner::CloneObjects(const KeeperDependencies& core, RefSpan originals, CallSiteId site,
                                Callback done) {
  std::make_shared<CloneOperation>(core, originals, site, std::move(done))->VisitObjects(originals);
}

}  // namespace tenure
