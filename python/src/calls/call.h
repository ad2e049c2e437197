#pragma once

#include <tenure/detail/async_backend.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/stream_backend.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>

#include "python/src/calls/call_format.h"
#include "python/src/interpreter.h"
#include "python/src/values/value_encoder.h"

namespace tenure::python {

// An invocation as tenure._execution sees it. One is created only if the call leaves the usual
// path: it fails, is deferred, or has several results. Needs the GIL.
class Call {
 public:
  Call(detail::Invocation& invocation, detail::FunctionKind kind, ReturnMode return_mode,
       nb::object function_name, nb::object worker_options);

  [[nodiscard]] bool exits_actor() const { return exits_actor_; }
  [[nodiscard]] bool is_deferred() const { return is_deferred_; }
  // For a call that is not deferred, when its `invoke` ends. Throws its failure, if it has one.
  void EndInvocation();

 private:
  friend class DeferredCallScope;
  friend void BindCall(nb::module_& module);

  // Raises RuntimeError if the call has ended.
  [[nodiscard]] detail::Invocation& GetInvocation() const;
  detail::StreamWriter& GetStreamWriter();

  void SendResult(const ValueEncoder& encoder);
  void ReturnValue(nb::handle value);
  // Gives each remaining ref a value that raises the serialized exception.
  void ReturnError(const nb::bytes& payload);
  void WriteItem(nb::handle value);
  [[nodiscard]] bool IsStopRequested() const;
  void Defer();
  void Finish();

  detail::Invocation* invocation_;  // null once the call has ended
  const detail::FunctionKind kind_;
  const ReturnMode return_mode_;
  const nb::object function_name_;
  const nb::object worker_options_;
  std::unique_ptr<detail::StreamWriter> stream_writer_;
  std::exception_ptr failure_;  // the first one
  std::size_t returned_count_ = 0;
  std::size_t scope_count_ = 0;
  bool exits_actor_ = false;
  bool is_deferred_ = false;
  bool is_finish_pending_ = false;  // until `scope_count_` is zero
};

// Makes the library attribute the calling thread's work to the call in `_core.deferred_call`, if
// there is one: the tasks of an event loop share a thread. Needs the GIL at both ends.
class DeferredCallScope {
 public:
  DeferredCallScope() {
    if (has_deferred_calls_) Enter();
  }
  DeferredCallScope(const DeferredCallScope&) = delete;
  DeferredCallScope& operator=(const DeferredCallScope&) = delete;
  ~DeferredCallScope() {
    if (scope_) Leave();
  }

 private:
  friend class Call;

  void Enter();
  void Leave();

  static inline bool has_deferred_calls_ = false;

  nb::object call_;
  std::optional<detail::CallScope> scope_;
};

void BindCall(nb::module_& module);

}  // namespace tenure::python
