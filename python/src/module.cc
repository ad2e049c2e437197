// The extension module tenure._core. python/tenure/_core.pyi describes its contents.

#include "python/src/bootstrap.h"
#include "python/src/calls/call.h"
#include "python/src/calls/executor.h"
#include "python/src/calls/submitter.h"
#include "python/src/cluster.h"
#include "python/src/errors.h"
#include "python/src/interop/array_builder.h"
#include "python/src/interop/exported_functions.h"
#include "python/src/interop/published_objects.h"
#include "python/src/interpreter.h"
#include "python/src/objects.h"
#include "python/src/placement_groups.h"
#include "python/src/runtime.h"
#include "python/src/values/buffer.h"
#include "python/src/values/object_ref.h"
#include "python/src/values/value_decoder.h"

NB_MODULE(_core, module) {
  namespace python = tenure::python;
  // Handles and arrays in global variables outlive the module.
  nanobind::set_leak_warnings(false);
  python::CoreCall::InstallHooks();
  python::RegisterErrorTranslator();
  python::BindRuntime(module);
  python::BindBootstrap(module);
  python::BindObjectRef(module);
  python::BindBuffer(module);
  python::BindValueDecoder(module);
  python::BindObjects(module);
  python::BindCall(module);
  python::BindSubmitter(module);
  python::BindExecutor(module);
  python::BindCluster(module);
  python::BindPlacementGroups(module);
  python::BindArrayBuilder(module);
  python::BindExportedFunctions(module);
  python::BindPublishedObjects(module);
}
