#pragma once

// What the submission of tasks and actors needs of placement groups.

#include <tenure/detail/scheduling_options.h>

#include <optional>

#include "core_worker/runtime/session.h"

namespace tenure::detail {

// Whether a task or an actor with `options`, which may be null, joins the group of `parent`.
inline bool InheritsPlacementGroup(const TaskContext& parent, const SchedulingOptions* options) {
  return parent.bundle.captures_child_tasks &&
         (options == nullptr ||
          (options->inherits_placement_group && options->placement_group.state() == nullptr &&
           options->strategy == SchedulingStrategy::kDefault && options->labels.empty()));
}

// Puts `options` in the calling task's group, unless it has ended. May release the lock.
std::optional<LocalRef> InheritPlacementGroup(
    SessionGuard& guard, SharedOptions<SchedulingOptions>& options) TENURE_REQUIRES_SESSION_LOCK;

// A copy of TaskOptions or ActorOptions that is in the calling task's group. It lives under the
// lock.
template <class Options>
class CapturedOptions {
 public:
  CapturedOptions(SessionGuard& guard, const Options& options) TENURE_REQUIRES_SESSION_LOCK
      : options_(options) {
    group_ = InheritPlacementGroup(guard, options_.scheduling);
  }

  [[nodiscard]] const Options& options() const { return options_; }

 private:
  // Outlives the Handle in `options_`, which would take the lock if it were the last one.
  std::optional<LocalRef> group_;
  Options options_;
};

// Returns the entry of `options.placement_group`, which must be set. Throws UsageError if the
// request could never run in that group. May release the lock.
ObjectEntry& ValidateGroupRequest(SessionGuard& guard, double cpus,
                                  const SchedulingOptions& options) TENURE_REQUIRES_SESSION_LOCK;

// The same, but returns null if `options` is null or has no group.
inline ObjectEntry* ValidatePlacementGroup(SessionGuard& guard, double cpus,
                                           const SchedulingOptions* options)
    TENURE_REQUIRES_SESSION_LOCK {
  if (options == nullptr || options->placement_group.state() == nullptr) return nullptr;
  return &ValidateGroupRequest(guard, cpus, *options);
}

}  // namespace tenure::detail
