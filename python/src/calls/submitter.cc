#include "python/src/calls/submitter.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <tenure/detail/actor_backend.h>
#include <tenure/detail/binding.h>
#include <tenure/detail/stream_backend.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "python/src/call_sites.h"
#include "python/src/calls/call.h"
#include "python/src/calls/call_format.h"
#include "python/src/calls/executor.h"
#include "python/src/calls/options.h"
#include "python/src/errors.h"
#include "python/src/runtime.h"
#include "python/src/values/object_ref.h"
#include "python/src/values/value_encoder.h"

namespace tenure::python {
namespace {

using detail::FunctionKind;

// The part of a call's payload that precedes its arguments.
class CallHeader {
 public:
  void WriteBytes(const void* data, std::size_t size) {
    bytes_.append(static_cast<const char*>(data), size);
  }
  void WriteSizedBytes(std::string_view bytes) {
    detail::WriteCount(*this, bytes.size());
    bytes_ += bytes;
  }
  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// What every call of one function with one set of options has in common.
struct CallPlan {
  const detail::Function* function = nullptr;
  CallHeader header;
  detail::Handle definition;  // null for a method
  detail::Handle actor;       // null unless it is a method
  ReturnMode return_mode = ReturnMode::kSingle;
  std::size_t return_count = 0;
  std::int64_t max_buffered = 0;
  detail::TaskOptions task_options;
  detail::MethodOptions method_options;
};

// Returns submit(CallRequest), which runs in a CoreCall. The last arguments belong to `keywords`,
// which is a tuple or null.
template <class Submit>
auto SubmitWithArguments(const CallPlan& plan, std::span<PyObject* const> arguments,
                         nb::handle keywords, const Submit& submit) {
  ValueEncoder encoder;
  encoder.WriteBytes(plan.header.bytes().data(), plan.header.bytes().size());
  if (plan.definition.state() != nullptr) encoder.AddRef(plan.definition.state());
  detail::WriteCount(encoder, arguments.size());
  detail::WriteCount(encoder, keywords ? PyTuple_GET_SIZE(keywords.ptr()) : 0);
  if (keywords) {
    for (const nb::handle keyword : nb::borrow<nb::tuple>(keywords)) encoder.WriteValue(keyword);
  }
  detail::RefList dependencies;
  for (PyObject* argument : arguments) {
    if (IsObjectRef(argument)) {
      encoder.WriteTag(ValueTag::kDependency);
      dependencies.Add(GetHandle(argument).state());
    } else {
      encoder.WriteValue(argument);
    }
  }
  const CallSite site = GetCallerSite();
  const DeferredCallScope scope;
  return encoder.Send([&](const detail::OutgoingValue& value) {
    return submit(detail::CallRequest{plan.function, value, dependencies.span(), site});
  });
}

nb::object SubmitSplitCall(const CallPlan& plan, std::span<PyObject* const> arguments,
                           nb::handle keywords) {
  std::vector<detail::Handle> results;
  const auto add_result = [&](detail::Handle result) { results.push_back(std::move(result)); };
  SubmitWithArguments(plan, arguments, keywords, [&](const detail::CallRequest& request) {
    if (plan.actor.state() != nullptr) {
      SubmitSplitMethod(plan.actor, request, plan.method_options, plan.return_count, add_result);
    } else {
      SubmitSplitTask(request, plan.task_options, plan.return_count, add_result);
    }
  });
  if (results.size() == 1) return WrapHandle(std::move(results[0]));
  nb::list refs;
  for (detail::Handle& result : results) refs.append(WrapHandle(std::move(result)));
  return refs;
}

nb::object SubmitStreamCall(const CallPlan& plan, std::span<PyObject* const> arguments,
                            nb::handle keywords) {
  static constinit LazySymbol generator_type("tenure._generators", "ObjectRefGenerator");
  detail::Handle stream =
      SubmitWithArguments(plan, arguments, keywords, [&](const detail::CallRequest& request) {
        return plan.actor.state() != nullptr
                   ? SubmitStreamMethod(plan.actor, request, plan.method_options, plan.max_buffered)
                   : SubmitStreamTask(request, plan.task_options, plan.max_buffered);
      });
  return (*generator_type)(WrapHandle(std::move(stream)));
}

nb::object SubmitCall(const CallPlan& plan, std::span<PyObject* const> arguments,
                      nb::handle keywords) {
  if (plan.return_mode == ReturnMode::kSplit) return SubmitSplitCall(plan, arguments, keywords);
  if (plan.return_mode == ReturnMode::kStream) return SubmitStreamCall(plan, arguments, keywords);
  detail::Handle result =
      SubmitWithArguments(plan, arguments, keywords, [&](const detail::CallRequest& request) {
        return plan.actor.state() != nullptr
                   ? SubmitMethod(plan.actor, request, plan.method_options)
                   : SubmitTask(request, plan.task_options);
      });
  return plan.return_mode == ReturnMode::kNone ? nb::none() : WrapHandle(std::move(result));
}

// The base of tenure._calls.RemoteCallable, whose methods it calls only when something changes.
class Submitter {
 public:
  static PyObject* CallRemote(PyObject* self, PyObject* const* arguments,
                              Py_ssize_t positional_count, PyObject* keywords) {
    return RunForPython([&] {
      if (!nb::inst_ready(self)) throw nb::type_error("The Submitter is not initialized.");
      Submitter& submitter = *nb::inst_ptr<Submitter>(self);
      submitter.CheckArguments(self, positional_count, keywords);
      if (submitter.plan_ == nullptr || submitter.session_id_ != GetSessionId()) {
        nb::handle(self).attr("_configure")();
      }
      // A copy, since another thread may replace the plan while the GIL is released.
      const std::shared_ptr<const CallPlan> plan = submitter.plan_;
      if (plan == nullptr) throw nb::type_error("The Submitter is not configured.");
      const std::size_t count =
          positional_count + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
      return SubmitCall(*plan, {arguments, count}, keywords);
    });
  }

  void ConfigureTask(std::string_view name, nb::handle definition, std::uint64_t key,
                     nb::handle call_options, nb::handle scheduling) {
    CallPlan plan = BeginPlan(FunctionKind::kTask, name, call_options);
    plan.header.WriteBytes(&key, sizeof(key));
    plan.definition = GetCheckedHandle(definition);
    plan.task_options = ToTaskOptions(call_options, scheduling);
    FinishPlan(std::move(plan), call_options);
  }

  void ConfigureMethod(std::string_view name, nb::handle actor, std::string_view method_name,
                       nb::handle call_options) {
    CallPlan plan = BeginPlan(FunctionKind::kMethod, name, call_options);
    plan.header.WriteSizedBytes(method_name);
    plan.actor = GetCheckedHandle(actor);
    plan.method_options = ToMethodOptions(call_options);
    FinishPlan(std::move(plan), call_options);
  }

 private:
  void CheckArguments(nb::handle self, Py_ssize_t positional_count, nb::handle keywords) {
    const bool has_same_keywords =
        keywords.is(checked_keywords_) ||
        (keywords && checked_keywords_ && keywords.equal(checked_keywords_));
    if (positional_count == checked_count_ && has_same_keywords) return;
    self.attr("_check_arguments")(positional_count, keywords ? nb::borrow(keywords) : nb::tuple());
    checked_count_ = positional_count;
    checked_keywords_ = nb::borrow(keywords);
  }

  static CallPlan BeginPlan(FunctionKind kind, std::string_view name, nb::handle call_options) {
    CallPlan plan;
    plan.function = detail::NamePythonFunction(GetDispatcher(kind), name);
    plan.return_mode = nb::cast<ReturnMode>(call_options.attr("return_mode"));
    plan.return_count = nb::cast<std::size_t>(call_options.attr("return_count"));
    plan.max_buffered = nb::cast<std::int64_t>(call_options.attr("max_buffered"));
    if (plan.max_buffered < 0) plan.max_buffered = detail::kUnboundedMaxBuffered;
    plan.header.WriteBytes(&plan.return_mode, sizeof(plan.return_mode));
    return plan;
  }

  void FinishPlan(CallPlan plan, nb::handle call_options) {
    const auto worker_options = nb::cast<nb::bytes>(call_options.attr("worker_options"));
    plan.header.WriteSizedBytes({worker_options.c_str(), worker_options.size()});
    plan_ = std::make_shared<const CallPlan>(std::move(plan));
    session_id_ = GetSessionId();
  }

  std::shared_ptr<const CallPlan> plan_;
  std::uint64_t session_id_ = 0;
  // The shape of the last call that matched the function's signature.
  Py_ssize_t checked_count_ = -1;
  nb::object checked_keywords_;
};

// Returns the handle and the metadata, which are an existing actor's with `get_if_exists`.
nb::tuple CreatePythonActor(std::string_view class_name, nb::handle definition, nb::handle creation,
                            const nb::tuple& arguments, const nb::tuple& keywords) {
  CallPlan plan;
  plan.function = detail::NamePythonFunction(GetDispatcher(FunctionKind::kConstructor), class_name);
  plan.header.WriteBytes(&plan.return_mode, sizeof(plan.return_mode));
  plan.header.WriteSizedBytes({});
  plan.definition = GetCheckedHandle(definition);
  const detail::ActorOptions options = ToActorOptions(creation);
  detail::ActorInfo actor =
      SubmitWithArguments(plan, {PySequence_Fast_ITEMS(arguments.ptr()), arguments.size()},
                          keywords, [&](const detail::CallRequest& request) {
                            return detail::CreateOrFindActor(request, options, class_name);
                          });
  return nb::make_tuple(WrapHandle(std::move(actor.handle)),
                        nb::bytes(actor.metadata.data(), actor.metadata.size()));
}

}  // namespace

void BindSubmitter(nb::module_& module) {
  using Strategy = detail::SchedulingStrategy;
  nb::enum_<Strategy>(module, "SchedulingStrategy")
      .value("DEFAULT", Strategy::kDefault)
      .value("SPREAD", Strategy::kSpread)
      .value("ON_NODE", Strategy::kOnNode)
      .value("PREFER_NODE", Strategy::kPreferNode);

  static PyMethodDef methods[] = {
      {"remote", ToCFunction(&Submitter::CallRemote), METH_FASTCALL | METH_KEYWORDS,
       "remote($self, /, *args, **kwargs)\n--\n\nSubmits a call, and returns its ref or refs."},
      {}};
  static PyType_Slot slots[] = {{Py_tp_methods, methods}, {}};
  nb::class_<Submitter>(module, "Submitter", nb::type_slots(slots))
      .def(nb::init<>())
      .def("_configure_task", &Submitter::ConfigureTask)
      .def("_configure_method", &Submitter::ConfigureMethod);
  module.def("create_actor", &CreatePythonActor);
}

}  // namespace tenure::python
