#pragma once

#include <tenure/call_site.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/call_builder.h>
#include <tenure/detail/functions.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/scheduling_options.h>
#include <tenure/object_ref.h>
#include <tenure/stop_token.h>

#include <type_traits>
#include <utility>

namespace tenure {
namespace detail {

template <auto F>
struct TaskFunction {
  using FunctionSignature = decltype(detail::DeduceSignature(F));

  static void Invoke(void* /*context*/, Invocation& call) {
    auto function = F;  // a lambda may be mutable
    detail::RunFunction<FunctionSignature>(call,
                                           [&]<class... A>(A&&... arguments) -> decltype(auto) {
                                             return function(std::forward<A>(arguments)...);
                                           });
  }
  static void DescribeSignature(void* /*context*/,
                                FunctionRef<void(const TypeDescription&)> receive) {
    detail::DescribeSignatureTypes<typename FunctionSignature::Result>(
        DemangleTypeName(typeid(typename FunctionSignature::FunctionType).name()),
        typename FunctionSignature::Parameters{}, receive);
  }
  static const Function* GetFunction() {
    return FunctionRegistration<FunctionKind::kTask, TaskTag<F>, TaskFunction>::GetFunction();
  }
};

}  // namespace detail

// The options of a task, and Remote(arguments...), which submits one and returns `Refs`. A builder
// is reusable. Remote() throws UsageError for an invalid option.
template <class Function, class Refs>
class TaskBuilder : public detail::CallBuilder<TaskBuilder, Function, Refs, detail::TaskTarget>,
                    public detail::SchedulingOptionsBuilder<TaskBuilder<Function, Refs>> {
 public:
  using TaskBuilder::CallBuilder::CallBuilder;

 private:
  friend detail::SchedulingOptionsBuilder<TaskBuilder>;
};

// Returns a builder for calls of F, a function or a captureless lambda, on any worker:
//
//   ObjectRef<int> sum = Task<Add>().Cpus(0.5).Remote(40, 2);
template <auto F>
[[nodiscard]] auto Task(CallSite site = CallSite()) {
  if constexpr (std::is_member_pointer_v<decltype(F)>) {
    static_assert(!std::is_member_pointer_v<decltype(F)>,
                  "tenure: a method needs an actor, so write handle.Task<&Class::Method>().");
  } else if constexpr (requires {
                         typename std::type_identity_t<decltype(detail::DeduceSignature(F))>;
                       }) {
    using Function = detail::TaskFunction<F>;
    return TaskBuilder<Function, detail::DefaultRefs<Function>>({}, site);
  } else {
    static_assert(sizeof(F) == 0,
                  "tenure: Task<F> needs a function, or a lambda with no auto parameters, because "
                  "its parameters' types determine how arguments are serialized.");
  }
}

// Exists only for its compile error.
template <class Function>
  requires(!std::is_same_v<Function, CallSite>)
void Task(Function /*function*/) {
  static_assert(sizeof(Function) == 0,
                "tenure: the function is a template argument, so write Task<Function>(). A lambda "
                "cannot capture: pass what it needs to Remote.");
}

// Prevents a queued call from running: its refs get TaskCancelledError. A running call's stop token
// is set; see GetStopToken. A finished call is not affected. Any holder of the ref may cancel.
template <class T>
void Cancel(const ObjectRef<T>& ref) {
  detail::CancelTask(detail::PrivateAccess::GetHandle(ref), false);
}

struct Recursive {};

// Also cancels, recursively, the unfinished calls that a running call has submitted.
template <class T>
void Cancel(const ObjectRef<T>& ref, Recursive /*recursive*/) {
  detail::CancelTask(detail::PrivateAccess::GetHandle(ref), false, true);
}

struct Force {};

// Also stops a running task, by killing its worker, and cancels the tasks that it submitted.
template <class T>
void Cancel(const ObjectRef<T>& ref, Force /*force*/) {
  detail::CancelTask(detail::PrivateAccess::GetHandle(ref), true);
}

}  // namespace tenure
