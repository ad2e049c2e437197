#pragma once

// The options that determine where and when a task or an actor runs. They are validated when it is
// submitted.

#include <tenure/detail/export.h>
#include <tenure/detail/handle.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/shared_options.h>
#include <tenure/ids.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tenure {
class PlacementGroup;
}

namespace tenure::detail {

[[noreturn]] TENURE_API void ThrowNullPlacementGroup();

enum class SchedulingStrategy : std::uint8_t { kDefault, kSpread, kOnNode, kPreferNode };

// Requires that a node has the label `key` with one of `values` or, if `negated`, that it does not.
struct LabelRequirement {
  std::string key;
  std::vector<std::string> values;
  bool negated = false;

  bool operator==(const LabelRequirement&) const = default;
};

// The part of SchedulingOptions that holds no reference, and so can be cached.
struct SchedulingParameters {
  std::map<std::string, double, std::less<>> resources;  // including "GPU" and "memory"
  // Merged over the variables that the submitting task or actor was given.
  std::map<std::string, std::string, std::less<>> environment;
  std::vector<LabelRequirement> labels;  // all must hold
  SchedulingStrategy strategy = SchedulingStrategy::kDefault;
  NodeId node;  // for kOnNode and kPreferNode
  int priority = 0;
  // For tasks: a worker exits once it has run this many. Zero for no limit.
  int max_calls = 0;
  // A request that fits no node prints a warning and waits for one, instead of failing.
  bool waits_if_infeasible = false;
  int bundle_index = -1;  // of `placement_group`; -1 for any
  bool captures_child_tasks = false;
  // Without a group or a strategy of its own, it joins the group of a parent that captures it.
  bool inherits_placement_group = true;

  bool operator==(const SchedulingParameters&) const = default;
};

// The options that most tasks and actors do not set.
struct SchedulingOptions : SchedulingParameters {
  Handle placement_group;
};

// Provides the setters to `Builder`, whose options() has the members `cpus` and `scheduling`.
template <class Builder>
class SchedulingOptionsBuilder {
 public:
  // The CPUs reserved while the task runs (1 by default) or the actor lives (0 by default).
  // Fractions are allowed.
  Builder& Cpus(double amount) {
    builder().options().cpus = amount;
    return builder();
  }
  // CUDA_VISIBLE_DEVICES lists the reserved devices. Fractions are allowed.
  Builder& Gpus(double amount) { return Resource("GPU", amount); }
  // Reserves part of the node's "memory" resource. The process is not limited to that amount.
  Builder& Memory(double bytes) { return Resource("memory", bytes); }
  // "GPU", "memory", or a custom resource of some node.
  Builder& Resource(std::string_view name, double amount) {
    scheduling().resources.insert_or_assign(std::string(name), amount);
    return builder();
  }
  // Runs in a process that was started with this environment variable. The tasks and actors that it
  // submits inherit the variable.
  Builder& Env(std::string_view name, std::string_view value) {
    scheduling().environment.insert_or_assign(std::string(name), std::string(value));
    return builder();
  }

  // Each of the next three replaces an earlier one.

  // Uses the feasible nodes in round-robin order.
  Builder& Spread() { return SetStrategy(SchedulingStrategy::kSpread, {}); }
  // Runs only on `node`. The result is UnschedulableError if it is dead or lacks a resource.
  Builder& OnNode(NodeId node) { return SetStrategy(SchedulingStrategy::kOnNode, node); }
  // Runs on `node`, after its running tasks if need be, and elsewhere if it cannot run there.
  Builder& PreferNode(NodeId node) { return SetStrategy(SchedulingStrategy::kPreferNode, node); }

  // Runs only on a node that was started with this label. Every label given must match.
  Builder& NodeLabel(std::string_view key, std::string_view value) {
    LabelRequirement& label = scheduling().labels.emplace_back();
    label.key = key;
    label.values.emplace_back(value);
    return builder();
  }
  // Among the requests that wait for a resource, a higher `priority` starts first. The default is
  // 0. A running task is never interrupted.
  Builder& Priority(int priority) {
    scheduling().priority = priority;
    return builder();
  }

  // Takes its resources from that bundle of `group`, or with -1 from any bundle that has them free.
  // Remote() throws UsageError if they exceed the bundle. The builder holds the group.
  Builder& InGroup(const RefBase<PlacementGroup>& group, int bundle_index = -1) {
    if (!group) ThrowNullPlacementGroup();
    SchedulingOptions& options = scheduling();
    options.placement_group = PrivateAccess::GetHandle(group);
    options.bundle_index = bundle_index;
    return builder();
  }
  // With InGroup: the tasks and actors that it submits, and theirs, join the group too, unless they
  // have a group or a strategy of their own.
  Builder& CaptureChildTasks(bool capture = true) {
    scheduling().captures_child_tasks = capture;
    return builder();
  }

 private:
  Builder& builder() { return static_cast<Builder&>(*this); }
  SchedulingOptions& scheduling() { return builder().options().scheduling.GetMutable(); }
  Builder& SetStrategy(SchedulingStrategy strategy, NodeId node) {
    SchedulingOptions& options = scheduling();
    options.strategy = strategy;
    options.node = node;
    return builder();
  }
};

}  // namespace tenure::detail
