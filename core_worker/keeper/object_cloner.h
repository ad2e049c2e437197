#pragma once

#include <functional>
#include <memory>

#include "core_worker/keeper/keeper_dependencies.h"

namespace tenure {

// Deep-copies borrowed objects, with the objects nested in them, to new objects that this process
// owns and that are pinned on its node. Actors and objects that it already owns are not copied.
class ObjectCloner {
 public:
  // `copies` has the same order as the originals. It is empty if `error` is not null.
  using Callback = std::function<void(ScopedRefs copies, ErrorPtr error)>;

  // Waits until `originals` are ready. This process must be registered as their borrower.
  static void CloneObjects(const KeeperDependencies& core, RefSpan originals, CallSiteId site,
                           Callback done);

 private:
  struct CloneOperation;
};

}  // namespace tenure
