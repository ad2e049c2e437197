#include "python/src/calls/options.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "python/src/values/object_ref.h"

namespace tenure::python {
namespace {

template <class Field>
void ReadField(nb::handle options, const char* name, Field& field) {
  field = nb::cast<Field>(options.attr(name));
}

// A Python integer has no bound, and a limit beyond INT_MAX is never reached.
void ReadField(nb::handle options, const char* name, int& field) {
  const Py_ssize_t value = PyNumber_AsSsize_t(nb::getattr(options, name).ptr(), nullptr);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  field = static_cast<int>(std::clamp<Py_ssize_t>(value, INT_MIN, INT_MAX));
}

void ReadSchedulingOptions(nb::handle scheduling, detail::SchedulingOptions& options) {
  ReadField(scheduling, "resources", options.resources);
  ReadField(scheduling, "environment", options.environment);
  options.labels = ToLabelRequirements(scheduling.attr("labels"));
  ReadField(scheduling, "strategy", options.strategy);
  ReadField(scheduling, "node_id", options.node.value);
  ReadField(scheduling, "priority", options.priority);
  ReadField(scheduling, "max_calls", options.max_calls);
  ReadField(scheduling, "bundle_index", options.bundle_index);
  ReadField(scheduling, "captures_child_tasks", options.captures_child_tasks);
  ReadField(scheduling, "inherits_placement_group", options.inherits_placement_group);
  options.waits_if_infeasible = true;
  if (const nb::object group = scheduling.attr("placement_group"); !group.is_none()) {
    options.placement_group = GetCheckedHandle(group);
  }
}

void ReadCallOptions(nb::handle call, detail::SharedOptions<detail::CallOptions>& shared) {
  detail::CallOptions options;
  ReadField(call, "label", options.name);
  ReadField(call, "timeout", options.timeout_seconds);
  if (!options.name.empty() || options.timeout_seconds) shared.GetMutable() = std::move(options);
}

}  // namespace

std::vector<detail::LabelRequirement> ToLabelRequirements(nb::handle requirements) {
  std::vector<detail::LabelRequirement> labels;
  for (const nb::handle requirement : requirements) {
    detail::LabelRequirement& label = labels.emplace_back();
    ReadField(requirement, "key", label.key);
    ReadField(requirement, "values", label.values);
    ReadField(requirement, "negated", label.negated);
  }
  return labels;
}

detail::TaskOptions ToTaskOptions(nb::handle call, nb::handle scheduling) {
  detail::TaskOptions options;
  ReadField(scheduling, "cpus", options.cpus);
  ReadField(call, "max_retries", options.max_retries);
  ReadSchedulingOptions(scheduling, options.scheduling.GetMutable());
  ReadCallOptions(call, options.call);
  return options;
}

detail::MethodOptions ToMethodOptions(nb::handle call) {
  detail::MethodOptions options;
  ReadField(call, "max_retries", options.max_retries);
  ReadField(call, "concurrency_group", options.concurrency_group);
  ReadCallOptions(call, options.call);
  return options;
}

detail::ActorOptions ToActorOptions(nb::handle creation) {
  detail::ActorOptions options;
  const nb::object scheduling = creation.attr("scheduling");
  ReadField(scheduling, "cpus", options.cpus);
  ReadSchedulingOptions(scheduling, options.scheduling.GetMutable());
  ReadField(creation, "name", options.name);
  ReadField(creation, "namespace", options.name_space);
  ReadField(creation, "is_detached", options.detached);
  ReadField(creation, "max_restarts", options.max_restarts);
  ReadField(creation, "defers_calls", options.is_async);
  ReadField(creation, "max_concurrency", options.max_concurrency.emplace());
  ReadField(creation, "get_if_exists", options.get_if_exists);
  const auto metadata = nb::cast<nb::bytes>(creation.attr("metadata"));
  options.metadata.assign(metadata.c_str(), metadata.size());
  return options;
}

}  // namespace tenure::python
