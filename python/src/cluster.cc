#include "python/src/cluster.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tenure/cluster.h>
#include <tenure/detail/actor_backend.h>
#include <tenure/detail/error_backend.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "python/src/call_sites.h"
#include "python/src/calls/call.h"
#include "python/src/runtime.h"
#include "python/src/values/object_ref.h"

namespace tenure::python {
namespace {

std::optional<std::string> FormatOptionalId(ObjectId id) {
  if (id == ObjectId{}) return std::nullopt;
  return id.Hex();
}

// As the tools show the IDs of jobs and processes.
nb::str FormatNumericId(std::uint64_t id) { return nb::str("{:016x}").format(id); }

void BindNodes(nb::module_& module) {
  nb::class_<NodeInfo>(module, "NodeInfo")
      .def_prop_ro("id", [](const NodeInfo& node) { return node.id.Hex(); })
      .def_ro("alive", &NodeInfo::alive)
      .def_ro("hostname", &NodeInfo::hostname)
      .def_ro("resources", &NodeInfo::resources)
      .def_ro("available_resources", &NodeInfo::available_resources)
      .def_ro("labels", &NodeInfo::labels)
      .def_ro("address", &NodeInfo::address)
      .def_ro("is_head", &NodeInfo::is_head)
      .def_ro("draining", &NodeInfo::draining)
      .def_ro("object_store_bytes", &NodeInfo::object_store_bytes)
      .def_ro("death_cause", &NodeInfo::death_cause);
  module.def("get_nodes", [] { return RunQuery(GetNodes); });
  module.def("get_memory_stats", [] {
    const MemoryStats stats = RunQuery(ClusterMemory);
    return nb::make_tuple(stats.objects, stats.store_bytes, stats.spilled_bytes,
                          stats.total_spilled_bytes);
  });
}

void BindRuntimeContext(nb::module_& module) {
  using Context = RuntimeContext;
  nb::class_<Context>(module, "RuntimeContext")
      .def_prop_ro("job_id", [](const Context& self) { return FormatNumericId(self.job_id); })
      .def_prop_ro("worker_id", [](const Context& self) { return FormatNumericId(self.worker_id); })
      .def_prop_ro("node_id", [](const Context& self) { return self.node_id.Hex(); })
      .def_prop_ro("task_id", [](const Context& self) { return FormatOptionalId(self.task_id); })
      .def_prop_ro("actor_id", [](const Context& self) { return FormatOptionalId(self.actor_id); })
      .def_ro("gpu_ids", &Context::gpu_ids)
      .def_ro("attempt_number", &Context::attempt_number)
      .def_ro("actor_restart_count", &Context::actor_restart_count);
  module.def("get_runtime_context", [] { return RunQuery(GetRuntimeContext); });
  module.def("get_assigned_resources", [] { return RunQuery(GetAssignedResources); });
  module.def("get_job_namespace", [] { return RunQuery(detail::GetJobNamespace); });
  module.def("is_stop_requested",
             [] { return RunQuery(detail::GetStopReason) != detail::StopReason::kNone; });
}

// Returns the handle and the metadata, or None.
nb::object FindNamedActor(std::string_view name, detail::NamespaceOption name_space) {
  const CallSite site = GetCallerSite();
  try {
    detail::ActorInfo actor =
        RunQuery([&] { return detail::FindActorInfo(name, name_space, site); });
    return nb::make_tuple(WrapHandle(std::move(actor.handle)),
                          nb::bytes(actor.metadata.data(), actor.metadata.size()));
  } catch (const NotFoundError&) {
    return nb::none();
  }
}

nb::list ListNamedActors(bool all_namespaces) {
  const auto actors = RunQuery([all_namespaces] {
    return all_namespaces ? detail::ListActorsInAllNamespaces()
                          : detail::ListActorsInNamespace(std::nullopt);
  });
  nb::list names;
  for (const detail::NamedActor& actor : actors) {
    names.append(nb::make_tuple(DecodeText(actor.name), DecodeText(actor.name_space)));
  }
  return names;
}

void BindActors(nb::module_& module) {
  module.def("find_actor", &FindNamedActor, nb::arg("name"), nb::arg("namespace").none());
  module.def("list_named_actors", &ListNamedActors);
  module.def("get_current_actor", [] {
    const CallSite site = GetCallerSite();
    return WrapHandle(CallCore([site] { return detail::GetCurrentActorHandle({}, site); }));
  });
  module.def("exit_actor", [](std::string_view cause) {
    const CoreCall call;
    detail::ExitCurrentActor({.finish_queued_calls = false, .cause = cause});
  });
  module.def("kill_actor", [](nb::handle actor, bool no_restart) {
    const detail::Handle& handle = GetCheckedHandle(actor);
    const CoreCall call;
    if (no_restart) {
      detail::KillActor(handle);
    } else {
      detail::KillActorAllowingRestart(handle);
    }
  });
}

}  // namespace

void BindCluster(nb::module_& module) {
  BindNodes(module);
  BindRuntimeContext(module);
  BindActors(module);
  module.def("cancel_task", [](nb::handle ref, bool force, bool recursive) {
    const detail::Handle& handle = GetCheckedHandle(ref);
    const CoreCall call;
    detail::CancelTask(handle, force, recursive);
  });
}

}  // namespace tenure::python
