#include "python/src/calls/call.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tenure/detail/error_backend.h>
#include <tenure/errors.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "python/src/values/object_ref.h"

namespace tenure::python {
namespace {

PyObject* deferred_call_variable = nullptr;  // a contextvars.ContextVar

// A message may have lone surrogates.
std::string EncodeText(nb::handle text) {
  const auto bytes = nb::borrow<nb::bytes>(
      StealOrThrow(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace")));
  return {bytes.c_str(), bytes.size()};
}

}  // namespace

Call::Call(detail::Invocation& invocation, detail::FunctionKind kind, ReturnMode return_mode,
           nb::object function_name, nb::object worker_options)
    : invocation_(&invocation),
      kind_(kind),
      return_mode_(return_mode),
      function_name_(std::move(function_name)),
      worker_options_(std::move(worker_options)) {}

detail::Invocation& Call::GetInvocation() const {
  if (invocation_ == nullptr) throw std::runtime_error("The call has ended.");
  return *invocation_;
}

detail::StreamWriter& Call::GetStreamWriter() {
  if (stream_writer_ == nullptr) stream_writer_ = detail::OpenStreamWriter(GetInvocation());
  return *stream_writer_;
}

void Call::SendResult(const ValueEncoder& encoder) {
  detail::Invocation& invocation = GetInvocation();
  try {
    encoder.Send([&](const detail::OutgoingValue& value) { invocation.Return(value); });
  } catch (const Error&) {
    // The library must see its own exception, since it may retry a call that found the store full.
    if (!failure_) failure_ = std::current_exception();
    throw;
  }
  ++returned_count_;
}

void Call::ReturnValue(nb::handle value) {
  ValueEncoder encoder;
  encoder.WriteValue(value);
  SendResult(encoder);
}

void Call::ReturnError(const nb::bytes& payload) {
  ValueEncoder encoder;
  encoder.WriteTag(ValueTag::kError);
  encoder.WriteValue(payload);
  const std::size_t result_count = std::max<std::size_t>(GetInvocation().GetSplitCount(), 1);
  while (returned_count_ < result_count && !failure_) SendResult(encoder);
}

void Call::WriteItem(nb::handle value) {
  detail::StreamWriter& writer = GetStreamWriter();
  if (!writer.BeginItem()) return;
  ValueEncoder encoder;
  encoder.WriteValue(value);
  encoder.Send([&](const detail::OutgoingValue& item) { writer.Write(item); });
}

bool Call::IsStopRequested() const {
  const detail::CallScope scope(GetInvocation());
  return detail::GetStopReason() != detail::StopReason::kNone;
}

void Call::Defer() {
  detail::DeferCall(GetInvocation());
  is_deferred_ = true;
  DeferredCallScope::has_deferred_calls_ = true;
}

void Call::EndInvocation() {
  stream_writer_.reset();
  invocation_ = nullptr;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Call::Finish() {
  detail::Invocation& invocation = GetInvocation();
  is_finish_pending_ = scope_count_ != 0;
  if (is_finish_pending_) return;
  stream_writer_.reset();
  invocation_ = nullptr;
  const std::exception_ptr failure = std::exchange(failure_, nullptr);
  const CoreCall call;
  detail::FinishCall(invocation, [&failure] {
    if (failure) std::rethrow_exception(failure);
  });
}

void DeferredCallScope::Enter() {
  PyObject* value = nullptr;
  if (PyContextVar_Get(deferred_call_variable, nullptr, &value) != 0) throw nb::python_error();
  call_ = nb::steal(value);
  if (!call_ || !nb::isinstance<Call>(call_)) return;
  Call& call = *nb::inst_ptr<Call>(call_);
  if (call.invocation_ == nullptr) return;  // a background task has outlived the call
  ++call.scope_count_;
  scope_.emplace(*call.invocation_);
}

void DeferredCallScope::Leave() {
  scope_.reset();
  Call& call = *nb::inst_ptr<Call>(call_);
  --call.scope_count_;
  if (call.is_finish_pending_) call.Finish();
}

void BindCall(nb::module_& module) {
  deferred_call_variable =
      StealOrThrow(PyContextVar_New("tenure.deferred_call", Py_None)).release().ptr();
  module.attr("deferred_call") = nb::handle(deferred_call_variable);

  nb::enum_<ReturnMode>(module, "ReturnMode")
      .value("SINGLE", ReturnMode::kSingle)
      .value("NONE", ReturnMode::kNone)
      .value("SPLIT", ReturnMode::kSplit)
      .value("STREAM", ReturnMode::kStream)
      .value("DYNAMIC", ReturnMode::kDynamic);
  nb::enum_<detail::StreamStatus>(module, "StreamStatus")
      .value("WRITABLE", detail::StreamStatus::kWritable)
      .value("SUSPENDED", detail::StreamStatus::kSuspended)
      .value("CLOSED", detail::StreamStatus::kClosed);

  nb::class_<Call>(module, "Call")
      .def_ro("function_name", &Call::function_name_)
      .def_ro("worker_options", &Call::worker_options_)
      .def_ro("return_mode", &Call::return_mode_)
      .def_ro("returned_count", &Call::returned_count_)
      .def_rw("exits_actor", &Call::exits_actor_)
      .def_prop_ro(
          "is_constructor",
          [](const Call& call) { return call.kind_ == detail::FunctionKind::kConstructor; })
      .def_prop_ro("return_count",
                   [](const Call& call) { return call.GetInvocation().GetSplitCount(); })
      .def_prop_ro("task_id",
                   [](const Call& call) { return detail::GetTaskId(call.GetInvocation()).Hex(); })
      .def("return_value", &Call::ReturnValue, nb::arg("value").none())
      .def("return_error", &Call::ReturnError)
      .def("set_failure",
           [](Call& call, nb::handle type_name, nb::handle message, nb::handle description,
              const nb::bytes& payload, bool should_retry, bool is_cancelled) {
             if (call.failure_) return;
             call.failure_ = std::make_exception_ptr(detail::CallFailure{
                 EncodeText(type_name), EncodeText(message), EncodeText(description),
                 std::string(payload.c_str(), payload.size()), should_retry, is_cancelled});
           })
      .def("write_item", &Call::WriteItem, nb::arg("value").none())
      .def("flush_stream",
           [](Call& call) {
             detail::StreamWriter& writer = call.GetStreamWriter();
             return CallCore([&] { return writer.Flush(); });
           })
      .def("wait_for_stream",
           [](Call& call) {
             detail::StreamWriter& writer = call.GetStreamWriter();
             return CallCore([&] { return writer.Wait(); });
           })
      .def("get_resume_ref",
           [](Call& call) { return WrapHandle(call.GetStreamWriter().GetResumeRef()); })
      .def("is_stop_requested", &Call::IsStopRequested)
      .def("set_concurrency_groups",
           [](Call& call, const std::vector<std::uint32_t>& limits) {
             detail::SetConcurrencyGroups(call.GetInvocation(), limits);
           })
      .def("defer", &Call::Defer)
      .def("finish", &Call::Finish);
}

}  // namespace tenure::python
