#include "python/src/interop/exported_functions.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tenure/detail/actor_backend.h>
#include <tenure/detail/interop.h>
#include <tenure/errors.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "python/src/call_sites.h"
#include "python/src/calls/call.h"
#include "python/src/calls/options.h"
#include "python/src/runtime.h"
#include "python/src/values/object_ref.h"
#include "python/src/values/value_encoder.h"

namespace tenure::python {
namespace {

// What every call of one exported function with one set of options has in common.
class ExportedCallPlan {
 public:
  ExportedCallPlan(const detail::ExportedFunction& function, nb::handle call_options,
                   nb::handle scheduling, bool retries_exceptions)
      : function_(function),
        options_(ToTaskOptions(call_options, scheduling)),
        return_count_(
            std::max<std::size_t>(1, nb::cast<std::size_t>(call_options.attr("return_count")))) {
    detail::SelectCppWorker(options_);
    if (retries_exceptions) {
      options_.call.GetMutable().retry_on.push_back(typeid(std::exception).name());
    }
  }

  // `arguments` has one element for each parameter.
  [[nodiscard]] nb::list Submit(const nb::tuple& arguments) const {
    ValueEncoder encoder;
    detail::RefList dependencies;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const nb::handle argument = PyTuple_GET_ITEM(arguments.ptr(), i);
      if (IsObjectRef(argument) && !function_.parameters.at(i).is_ref) {
        encoder.WriteTag(ValueTag::kDependency);
        dependencies.Add(GetHandle(argument).state());
      } else {
        encoder.WriteValue(argument);
      }
    }
    nb::list refs;
    for (detail::Handle& result : SubmitEncoded(encoder, dependencies)) {
      refs.append(WrapHandle(std::move(result)));
    }
    return refs;
  }

 private:
  [[nodiscard]] std::vector<detail::Handle> SubmitEncoded(
      const ValueEncoder& encoder, const detail::RefList& dependencies) const {
    const CallSite site = GetCallerSite();
    const DeferredCallScope scope;
    try {
      return encoder.Send([&](const detail::OutgoingValue& value) {
        return detail::SubmitExportedTask(function_, value, dependencies.span(), options_,
                                          return_count_, site);
      });
    } catch (const TypeMismatchError& error) {
      throw nb::type_error(error.what());
    }
  }

  const detail::ExportedFunction& function_;
  detail::TaskOptions options_;
  const std::size_t return_count_;
};

// `path_bytes` is canonical.
std::vector<const detail::ExportedFunction*> LoadExportedFunctions(const nb::bytes& path_bytes) {
  EnsureSession();
  const std::string path(path_bytes.c_str(), path_bytes.size());
  CoreCall call;
  call.ReleaseGil();
  detail::LoadTaskLibraryFile(path);
  return detail::ListExportedFunctions(path);
}

}  // namespace

void BindExportedFunctions(nb::module_& module) {
  nb::class_<detail::ExportedParameter>(module, "ExportedParameter")
      .def_ro("name", &detail::ExportedParameter::name)
      .def_ro("description", &detail::ExportedParameter::description);
  nb::class_<detail::ExportedFunction>(module, "ExportedFunction")
      .def_ro("name", &detail::ExportedFunction::name)
      .def_ro("signature", &detail::ExportedFunction::signature)
      .def_ro("parameters", &detail::ExportedFunction::parameters)
      .def_ro("error", &detail::ExportedFunction::error);
  nb::class_<ExportedCallPlan>(module, "ExportedCallPlan")
      .def(nb::init<const detail::ExportedFunction&, nb::handle, nb::handle, bool>())
      .def("submit", &ExportedCallPlan::Submit);
  module.def("load_exported_functions", &LoadExportedFunctions, nb::rv_policy::reference);
}

}  // namespace tenure::python
