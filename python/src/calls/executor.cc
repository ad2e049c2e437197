#include "python/src/calls/executor.h"

#include <tenure/detail/error_backend.h>
#include <tenure/errors.h>
#include <tenure/runtime.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "python/src/calls/call.h"
#include "python/src/calls/function_cache.h"
#include "python/src/calls/stop_requests.h"
#include "python/src/errors.h"
#include "python/src/runtime.h"
#include "python/src/values/value_decoder.h"
#include "python/src/values/value_encoder.h"

namespace tenure::python {
namespace {

using detail::FunctionKind;

// A tenure._execution.actor_instance.ActorInstance, with the methods that it has resolved.
class PythonActor {
 public:
  explicit PythonActor(nb::object instance) : instance_(std::move(instance)) {
    if (nb::cast<bool>(instance_.attr("defers_calls"))) {
      dispatch_call_ = instance_.attr("dispatch_call");
    }
  }

  // The deleter of the library's pointer, which it calls without the GIL.
  static void Destroy(PythonActor* actor) {
    const GilLock gil;
    const nb::object instance = actor->instance_;
    delete actor;  // its methods refer to the user's object
    try {
      instance.attr("destroy")();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(instance);
    }
  }

  LoadedFunction FindMethod(std::string_view name) {
    const auto found = methods_.find(name);
    if (found != methods_.end()) return found->second;
    const nb::object resolved = instance_.attr("resolve_method")(DecodeText(name));
    return methods_.emplace(name, LoadedFunction{resolved[0], resolved[1]}).first->second;
  }
  // Null unless every call is deferred.
  [[nodiscard]] nb::handle dispatch_call() const { return dispatch_call_; }

 private:
  nb::object instance_;
  nb::object dispatch_call_;
  std::map<std::string, LoadedFunction, std::less<>> methods_;
};

// The decoded arguments of a call, in the layout of the vectorcall protocol.
class CallArguments {
 public:
  CallArguments(ValueDecoder& decoder, const detail::Invocation& invocation) {
    const std::size_t count = decoder.reader().ReadCount();
    const std::size_t keyword_count = decoder.reader().ReadCount();
    if (keyword_count > count || count > decoder.reader().remaining_bytes()) {
      detail::ThrowMalformed("a call has an invalid number of arguments");
    }
    if (keyword_count != 0) {
      nb::list keywords;
      while (keywords.size() < keyword_count) keywords.append(decoder.ReadValue());
      keywords_ = nb::tuple(keywords);
    }
    positional_count_ = count - keyword_count;
    values_.reserve(count + kMaxPrefixCount);
    values_.resize(kMaxPrefixCount);
    std::size_t dependency_count = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const ValueTag tag = decoder.ReadTag();
      if (tag == ValueTag::kDependency) {
        values_.push_back(DecodeValue(invocation.GetDependency(dependency_count)));
        ++dependency_count;
      } else {
        values_.push_back(decoder.ReadValue(tag));
      }
    }
  }

  // Returns callable(*prefix, *args, **kwargs).
  template <class... Objects>
  nb::object PassTo(nb::handle callable, const Objects&... prefix) {
    static_assert(sizeof...(prefix) < kMaxPrefixCount && sizeof(nb::object) == sizeof(PyObject*));
    nb::object* const first = values_.data() + kMaxPrefixCount - sizeof...(prefix);
    std::ranges::move(std::array<nb::object, sizeof...(prefix)>{nb::borrow(prefix)...}, first);
    const std::size_t count = positional_count_ + sizeof...(prefix);
    return StealOrThrow(PyObject_Vectorcall(callable.ptr(), reinterpret_cast<PyObject**>(first),
                                            count | PY_VECTORCALL_ARGUMENTS_OFFSET,
                                            keywords_.ptr()));
  }

 private:
  // One more than PassTo needs, since a bound method puts `self` before the first argument.
  static constexpr std::size_t kMaxPrefixCount = 3;

  std::vector<nb::object> values_;
  nb::object keywords_;
  std::size_t positional_count_ = 0;
};

PyObject* latest_task_name = nullptr;

// One invocation, from its `invoke` until that returns. Needs the GIL.
class Execution {
 public:
  Execution(detail::Invocation& invocation, FunctionKind kind)
      : invocation_(invocation), kind_(kind), outer_(std::exchange(current_, this)) {}
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution() { current_ = outer_; }

  static void Invoke(void* kind, detail::Invocation& invocation) {
    const GilLock gil;
    Execution(invocation, *static_cast<const FunctionKind*>(kind)).Run();
  }

  static nb::object FindCurrentCall() {
    return current_ != nullptr ? nb::borrow(current_->GetCall()) : nb::none();
  }

  // The handler of SIGINT, which a stop request sends. The signal may arrive after its task.
  static void HandleInterrupt(nb::handle /*signal_number*/, nb::handle /*frame*/) {
    if (current_ == nullptr || !current_->is_interruptible_) return;
    if (detail::GetStopReason() == detail::StopReason::kNone) return;
    current_->is_interruptible_ = false;
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw nb::python_error();
  }

 private:
  void Run() {
    is_interruptible_ = kind_ == FunctionKind::kTask;
    try {
      RunFunction();
    } catch (const std::exception&) {
      is_interruptible_ = false;
      if (is_storing_result_) throw;
      RestorePythonError(std::current_exception());
      SendError(nb::python_error());
    }
    if (!call_) return;
    Call& call = *nb::inst_ptr<Call>(call_);
    if (!call.is_deferred()) call.EndInvocation();
  }

  void RunFunction() {
    ValueDecoder decoder(invocation_.GetArguments());
    return_mode_ = static_cast<ReturnMode>(decoder.reader().ReadByte());
    if (kind_ == FunctionKind::kConstructor) return ConstructActor(decoder);
    auto* const actor = static_cast<PythonActor*>(invocation_.GetActorInstance());
    if (kind_ == FunctionKind::kMethod) {
      const std::string_view name = decoder.ReadSizedBytes();
      worker_options_ = decoder.ReadSizedBytes();
      function_ = actor->FindMethod(name);
    } else {
      std::uint64_t key = 0;
      std::memcpy(&key, decoder.reader().ReadBytes(sizeof(key)), sizeof(key));
      worker_options_ = decoder.ReadSizedBytes();
      function_ = FindOrLoadFunction(key, decoder.reader().ReadRef());
      Py_XSETREF(latest_task_name, function_.name.inc_ref().ptr());
    }
    if (kind_ == FunctionKind::kMethod && actor->dispatch_call()) {
      CallArguments(decoder, invocation_)
          .PassTo(actor->dispatch_call(), GetCall(), function_.callable);
      return;
    }
    SendResult(CallArguments(decoder, invocation_).PassTo(function_.callable));
  }

  void ConstructActor(ValueDecoder& decoder) {
    static constinit LazySymbol create_instance("tenure._execution.actor_instance",
                                                "create_instance");
    RouteStopRequestsToActor();
    worker_options_ = decoder.ReadSizedBytes();
    const nb::object definition = LoadDefinition(detail::Handle(decoder.reader().ReadRef()));
    function_ = {definition[0], definition[1]};
    nb::object instance =
        CallArguments(decoder, invocation_).PassTo(*create_instance, GetCall(), function_.callable);
    invocation_.SetActorInstance(
        std::shared_ptr<PythonActor>(new PythonActor(std::move(instance)), &PythonActor::Destroy));
  }

  void SendResult(nb::handle result) {
    static constinit LazySymbol send_results("tenure._execution.results", "send_results");
    if (return_mode_ != ReturnMode::kSingle || call_ || IsActorCallCancelled()) {
      (*send_results)(GetCall(), result);
      return;
    }
    is_interruptible_ = false;
    ValueEncoder encoder;
    encoder.WriteValue(result);
    is_storing_result_ = true;
    encoder.Send([this](const detail::OutgoingValue& value) { invocation_.Return(value); });
  }

  void SendError(const nb::python_error& error) {
    static constinit LazySymbol send_error("tenure._execution.results", "send_error");
    try {
      (*send_error)(GetCall(), error.value());
    } catch (const nb::python_error& secondary_error) {
      nb::inst_ptr<Call>(GetCall())->EndInvocation();
      throw std::runtime_error(std::string(error.what()) + "\nReporting that raised:\n" +
                               secondary_error.what());
    }
  }

  nb::handle GetCall() {
    if (!call_) {
      nb::object name = function_.name ? function_.name : nb::str("<definition not loaded>");
      call_ = nb::cast(Call(invocation_, kind_, return_mode_, std::move(name),
                            nb::bytes(worker_options_.data(), worker_options_.size())));
    }
    return call_;
  }

  static inline constinit thread_local Execution* current_ = nullptr;

  detail::Invocation& invocation_;
  const FunctionKind kind_;
  Execution* const outer_;
  ReturnMode return_mode_ = ReturnMode::kSingle;
  std::string_view worker_options_;
  LoadedFunction function_;
  nb::object call_;
  bool is_interruptible_ = false;
  bool is_storing_result_ = false;
};

const detail::Function* RegisterDispatcher(const FunctionKind& kind, std::string_view symbol) {
  return detail::RegisterFunction(
      {kind, symbol, "tenure._core", const_cast<FunctionKind*>(&kind), &Execution::Invoke,
       [](void* /*context*/) { return std::string("<python>"); },
       [](void* /*context*/, detail::FunctionRef<void(const detail::TypeDescription&)> receive) {
         receive({"Python call format 1", {}});
       }});
}

// The library ends a worker with std::exit. The GIL stays held, so that no daemon thread runs
// while other libraries destroy their static objects.
void RunExitHandlers() {
  static constinit LazySymbol run_exit_handlers("tenure._worker", "run_exit_handlers");
  PyGILState_Ensure();
  try {
    (*run_exit_handlers)();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("run_exit_handlers");
  }
}

void RunPythonWorker() {
  const nb::module_ signals = nb::module_::import_("signal");
  signals.attr("signal")(signals.attr("SIGINT"), nb::cpp_function(&Execution::HandleInterrupt,
                                                                  nb::arg(), nb::arg().none()));
  ObserveStopRequests();
  StartWorkerSession();
  if (std::atexit(&RunExitHandlers) != 0) throw std::bad_alloc();
  const nb::gil_scoped_release released;
  RunWorker();
}

}  // namespace

const detail::Function* GetDispatcher(FunctionKind kind) {
  static constexpr std::array kKinds{FunctionKind::kTask, FunctionKind::kMethod,
                                     FunctionKind::kConstructor};
  static const std::array kDispatchers{RegisterDispatcher(kKinds[0], "python task"),
                                       RegisterDispatcher(kKinds[1], "python method"),
                                       RegisterDispatcher(kKinds[2], "python constructor")};
  return kDispatchers[std::ranges::find(kKinds, kind) - kKinds.begin()];
}

void BindExecutor(nb::module_& module) {
  GetDispatcher(FunctionKind::kTask);  // registers all three
  module.def("run_worker", &RunPythonWorker);
  module.def("get_current_call", &Execution::FindCurrentCall);
  module.def("is_actor_call_cancelled", &IsActorCallCancelled);
  module.def("wait_for_stop_requests", &WaitForStopRequests);
  module.def("get_output_name", []() -> nb::object {
    static constinit LazySymbol get_name("tenure._execution.context", "get_output_name");
    return (*get_name)(latest_task_name != nullptr ? nb::handle(latest_task_name) : nb::none());
  });
}

}  // namespace tenure::python
