#include "core_worker/runtime/scheduling_class_cache.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <tenure/errors.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "common/types/resource_quantity.h"
#include "common/types/worker_environment.h"

namespace tenure {
namespace {

using detail::SchedulingStrategy;

// Below Linux's limit of 128 KiB for one variable, and its minimum limit for all of them.
constexpr std::size_t kMaxEnvironmentBytes = std::size_t{120} << 10;
constexpr std::size_t kMaxLabelBytes = std::size_t{64} << 10;

// Removes the variable, which does not describe the processes that a task starts.
std::vector<std::string> TakeListVariable(const char* name, char separator) {
  const char* text = std::getenv(name);
  if (text == nullptr) return {};
  std::vector<std::string> items = absl::StrSplit(text, separator, absl::SkipEmpty());
  unsetenv(name);
  return items;
}

WorkerEnvironment ReadWorkerEnvironment() {
  WorkerEnvironment environment{.gpu_ids = TakeListVariable(kWorkerGpusVariable, ',')};
  for (const std::string& name : TakeListVariable(kWorkerEnvironmentNamesVariable, '=')) {
    if (const char* value = std::getenv(name.c_str())) environment.variables[name] = value;
  }
  return environment;
}

// Read before user code can call setenv. Never destroyed, since static destructors may submit
// tasks.
const WorkerEnvironment* const kWorkerEnvironment = new WorkerEnvironment(ReadWorkerEnvironment());

StringMap ParseEnvironment(const detail::SchedulingParameters& parameters) {
  StringMap environment = kWorkerEnvironment->variables;
  for (const auto& [name, value] : parameters.environment) {
    const auto fail = [&variable = name](absl::string_view reason) {
      throw UsageError(absl::StrCat("Invalid Env(\"", absl::Utf8SafeCEscape(variable),
                                    "\", ...): ", reason, "."));
    };
    if (name.empty() || name.find('=') != std::string::npos ||
        name.find('\0') != std::string::npos) {
      fail("expected a name that is not empty, and has no '=' or NUL character");
    }
    if (name.starts_with(kReservedVariablePrefix)) {
      fail(absl::StrCat("names that start with ", kReservedVariablePrefix, " are reserved"));
    }
    if (value.find('\0') != std::string::npos) fail("expected a value that has no NUL character");
    environment[name] = value;
  }
  std::size_t total_bytes = 0;
  for (const auto& [name, value] : environment) total_bytes += name.size() + value.size() + 2;
  if (total_bytes > kMaxEnvironmentBytes) {
    throw UsageError(absl::StrCat("The variables of Env have ", total_bytes,
                                  " bytes, including inherited ones: expected at most ",
                                  kMaxEnvironmentBytes, "."));
  }
  return environment;
}

std::vector<LabelConstraint> ParseLabels(const detail::SchedulingParameters& parameters) {
  std::vector<LabelConstraint> constraints;
  std::size_t total_bytes = 0;
  for (const detail::LabelRequirement& label : parameters.labels) {
    if (label.key.empty()) {
      throw UsageError("Invalid NodeLabel(\"\", ...): expected a key that is not empty.");
    }
    total_bytes += label.key.size();
    for (const std::string& value : label.values) total_bytes += value.size();
    constraints.push_back({label.key, label.values, label.negated});
  }
  if (total_bytes > kMaxLabelBytes) {
    throw UsageError(absl::StrCat("The keys and values of NodeLabel have ", total_bytes,
                                  " bytes: expected at most ", kMaxLabelBytes, "."));
  }
  return constraints;
}

void ApplyStrategy(const detail::SchedulingParameters& parameters, SchedulingClass& result) {
  if (parameters.strategy == SchedulingStrategy::kDefault) return;
  if (parameters.strategy == SchedulingStrategy::kSpread) {
    result.preference = wire::PREFERENCE_SPREAD;
    return;
  }
  const bool is_required = parameters.strategy == SchedulingStrategy::kOnNode;
  if (parameters.node == NodeId{}) {
    throw UsageError(
        absl::StrCat("Invalid ", is_required ? "OnNode" : "PreferNode", "(", parameters.node.Hex(),
                     "): expected an ID from GetNodes or CurrentNode, not a null ID."));
  }
  if (is_required) {
    result.selector.node = parameters.node;
  } else {
    result.preference = wire::PREFERENCE_AFFINITY;
    result.preferred_node = parameters.node;
  }
}

}  // namespace

ResourceSet ParseResources(double cpus, const detail::SchedulingParameters& parameters) {
  auto amounts = parameters.resources;
  amounts.try_emplace(kCpu, cpus);
  ResourceSet resources;
  for (const auto& [name, amount] : amounts) {
    if (amount == 0) continue;
    if (name.empty()) {
      throw UsageError(absl::StrCat("The resource with amount ", amount, " has an empty name."));
    }
    if (std::isnan(amount) || amount < ToResourceUnits(1) || amount > kMaxResourceUnits) {
      throw UsageError(absl::StrCat("Invalid amount ", amount, " for resource \"", name,
                                    "\": expected 0, or a value from ", ToResourceUnits(1), " to ",
                                    kMaxResourceUnits, "."));
    }
    resources[name] = ToResourceQuantity(amount);
  }
  return resources;
}

const WorkerEnvironment& GetWorkerEnvironment() { return *kWorkerEnvironment; }

wire::RequestLease MakeLeaseRequest(JobId job, double cpus,
                                    const detail::SchedulingOptions* options) {
  const detail::SchedulingOptions defaults;
  const detail::SchedulingOptions& given = options != nullptr ? *options : defaults;
  if (given.max_calls < 0) {
    throw UsageError(absl::StrCat("Invalid max_calls ", given.max_calls,
                                  ": expected 1 or more, or 0 for no limit."));
  }
  SchedulingClass result{.job = job,
                         .resources = ParseResources(cpus, given),
                         .selector = {.labels = ParseLabels(given)},
                         .environment = ParseEnvironment(given),
                         .priority = given.priority,
                         .max_calls = static_cast<std::uint32_t>(given.max_calls),
                         .waits_if_infeasible = given.waits_if_infeasible};
  ApplyStrategy(given, result);
  if (given.placement_group.state() != nullptr) {
    result.bundle = {given.placement_group.id(), given.bundle_index, given.captures_child_tasks};
  }
  return MakeLeaseRequest(result);
}

SchedulingClassHandle SchedulingClassCache::Update(CoreWorker& core_worker,
                                                   const detail::TaskOptions& options,
                                                   bool is_async) {
  const detail::SchedulingOptions* scheduling = options.scheduling.get();
  wire::RequestLease request = MakeLeaseRequest(core_worker.job().id, options.cpus, scheduling);
  // A suspended task keeps its other resources, as a blocked one does, and so needs its lease.
  const auto is_cpu = [](const wire::Resource& resource) { return resource.name() == kCpu; };
  request.set_is_async(is_async && std::ranges::all_of(request.resources(), is_cpu));
  handle_.reset();
  is_async_ = is_async;
  cpus_ = options.cpus;
  if (scheduling != nullptr) {
    parameters_ = static_cast<const detail::SchedulingParameters&>(*scheduling);
    placement_group_ = scheduling->placement_group.id();
  } else {
    parameters_.reset();
  }
  return handle_.emplace(core_worker.GetSchedulingClass(request));
}

}  // namespace tenure
