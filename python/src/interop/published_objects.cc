#include "python/src/interop/published_objects.h"

#include <nanobind/stl/string_view.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/interop.h>
#include <tenure/errors.h>

#include <string_view>

#include "python/src/call_sites.h"
#include "python/src/runtime.h"
#include "python/src/values/object_ref.h"

namespace tenure::python {
namespace {

void PublishRef(std::string_view name, nb::handle ref) {
  const detail::Handle& handle = GetCheckedHandle(ref);
  EnsureSession();
  CallCore([&] { detail::PublishPythonValue(name, handle); });
}

nb::object LookUpRef(std::string_view name) {
  EnsureSession();
  const CallSite site = GetCallerSite();
  try {
    return WrapHandle(CallCore([&] { return detail::LookupPythonValue(name, site); }));
  } catch (const TypeMismatchError& error) {
    throw nb::type_error(error.what());
  }
}

void UnpublishName(std::string_view name) {
  EnsureSession();
  CallCore([name] { detail::UnpublishValue(name); });
}

}  // namespace

void BindPublishedObjects(nb::module_& module) {
  module.attr("ANONYMOUS_NAMESPACE_PREFIX") = detail::kAnonymousNamespacePrefix;
  module.def("publish", &PublishRef, nb::arg("name"), nb::arg("ref").none());
  module.def("lookup", &LookUpRef);
  module.def("unpublish", &UnpublishName);
}

}  // namespace tenure::python
