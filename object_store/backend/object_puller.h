#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "common/types/ids.h"
#include "object_store/shared/extent_set.h"
#include "proto/object.pb.h"

namespace tenure {

// Copies objects from other nodes' stores. Use it only on the endpoint's thread. Each callback runs
// there exactly once, and never inside the call that received it.
class ObjectPuller {
 public:
  using PullId = StrongId<struct PullTag>;

  struct Part {
    int index = 0;  // into ObjectLocation.blobs
    Extent into;
  };

  virtual ~ObjectPuller() = default;

  // Copies `parts` of the object on `source.node` into the arena, which is no longer written once
  // `done` runs. Pulls that are `urgent` are sent first.
  virtual PullId Pull(const wire::ObjectLocation& source, std::vector<Part> parts, bool urgent,
                      std::function<void(std::optional<wire::ErrorInfo>)> done) = 0;
  // Makes `pull` fail asynchronously, unless it has already completed.
  virtual void Cancel(PullId pull) = 0;
};

}  // namespace tenure
