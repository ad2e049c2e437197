#pragma once

#include <tenure/call_site.h>
#include <tenure/detail/actor_backend.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/call_builder.h>
#include <tenure/detail/functions.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/scheduling_options.h>
#include <tenure/object_ref.h>
#include <tenure/objects.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace tenure {
namespace detail {

template <class Class, auto Method>
struct MethodFunction {
  using FunctionSignature = decltype(detail::DeduceSignature(Method));

  static void Invoke(void* /*context*/, Invocation& call) {
    // The method may be a base class's.
    std::remove_reference_t<typename FunctionSignature::Self>& self =
        *static_cast<Class*>(call.GetActorInstance());
    detail::RunFunction<FunctionSignature>(
        call, [&]<class... A>(A&&... arguments) -> decltype(auto) {
          return (static_cast<typename FunctionSignature::Self>(self).*
                  Method)(std::forward<A>(arguments)...);
        });
  }
  static void DescribeSignature(void* /*context*/,
                                FunctionRef<void(const TypeDescription&)> receive) {
    std::string name = DemangleTypeName(typeid(Method).name());
    if constexpr (!std::is_same_v<std::remove_reference_t<typename FunctionSignature::Self>,
                                  Class>) {
      name += " inherited by " + DemangleTypeName(typeid(Class).name());
    }
    detail::DescribeSignatureTypes<typename FunctionSignature::Result>(
        name, typename FunctionSignature::Parameters{}, receive);
  }
  static const Function* GetFunction() {
    return FunctionRegistration<FunctionKind::kMethod, MethodTag<Class, Method>,
                                MethodFunction>::GetFunction();
  }
};

template <class Class, auto Method>
concept IsMethodOf =
    std::is_member_function_pointer_v<decltype(Method)> &&
    std::is_base_of_v<
        std::remove_reference_t<typename decltype(detail::DeduceSignature(Method))::Self>, Class>;

template <class Class, class... Parameters>
struct ConstructorFunction {
  static void Invoke(void* /*context*/, Invocation& call) {
    detail::WithDecodedArguments(
        call, TypeList<Parameters...>{}, [&]<class... A>(A&&... arguments) {
          call.SetActorInstance(std::make_shared<Class>(std::forward<A>(arguments)...));
        });
  }
  static void DescribeSignature(void* /*context*/,
                                FunctionRef<void(const TypeDescription&)> receive) {
    detail::DescribeSignatureTypes<void>(DemangleTypeName(typeid(void(Parameters...)).name()),
                                         TypeList<Parameters...>{}, receive);
  }
  static const Function* GetFunction() {
    return FunctionRegistration<FunctionKind::kConstructor, ConstructorTag<Class, Parameters...>,
                                ConstructorFunction>::GetFunction();
  }
};

// A constructor's parameter types cannot be deduced, so each argument is serialized as its own
// type, and a C string as a std::string.
template <class Argument>
using SerializedType = std::conditional_t<std::is_same_v<std::decay_t<Argument>, const char*> ||
                                              std::is_same_v<std::decay_t<Argument>, char*>,
                                          std::string, std::decay_t<Argument>>;

// The types that the constructor is called with, or void if it accepts no combination of refs and
// their values. From left to right, an argument stays a ref if the constructor accepts that.
template <class Class, class... Selected>
auto SelectConstructorParameters(TypeList<Selected...> selected, TypeList<> /*rest*/) {
  if constexpr (std::is_constructible_v<Class, Selected...>) return selected;
}

template <class Class, class... Selected, class Next, class... Rest>
auto SelectConstructorParameters(TypeList<Selected...> /*chosen*/,
                                 TypeList<Next, Rest...> /*rest*/) {
  using Value = typename ResolvedArgument<Next>::Type;
  using Unresolved = decltype(SelectConstructorParameters<Class>(TypeList<Selected..., Next>{},
                                                                 TypeList<Rest...>{}));
  if constexpr (std::is_void_v<Unresolved> && !std::is_void_v<Value>) {
    return SelectConstructorParameters<Class>(TypeList<Selected..., Value>{}, TypeList<Rest...>{});
  } else {
    return Unresolved();
  }
}

}  // namespace detail

// The options of a method call, and Remote(arguments...), which submits one and returns `Refs`.
// Calls start in each caller's order. The builder keeps the actor alive, and is reusable.
template <class Function, class Refs>
class MethodBuilder
    : public detail::CallBuilder<MethodBuilder, Function, Refs, detail::MethodTarget> {
 public:
  using MethodBuilder::CallBuilder::CallBuilder;
};

// A counted reference to an actor, which is destroyed when it has no handle and no pending call. It
// is copied, compared, hashed and passed like an ObjectRef, and is null by default.
template <class Class>
class ActorHandle : public detail::RefBase<ActorHandle<Class>> {
 public:
  ActorHandle() = default;

  // Returns a builder for a call: handle.Task<&Counter::Add>().Remote(1).
  template <auto Method>
  [[nodiscard]] auto Task(CallSite site = CallSite()) const {
    if constexpr (detail::IsMethodOf<Class, Method>) {
      using Function = detail::MethodFunction<Class, Method>;
      return MethodBuilder<Function, detail::DefaultRefs<Function>>(
          {detail::PrivateAccess::GetHandle(*this), {}}, site);
    } else {
      static_assert(detail::IsMethodOf<Class, Method>,
                    "tenure: handle.Task<M> needs a method, not static, of the actor's class or of "
                    "a base class.");
    }
  }
};

// The options of an actor. A builder is reusable. Remote() throws UsageError for an invalid option.
template <class Class>
class ActorBuilder : public detail::SchedulingOptionsBuilder<ActorBuilder<Class>> {
 public:
  explicit ActorBuilder(CallSite site) : site_(site) {}

  // The name for GetActor, which must be unique among live actors.
  ActorBuilder& Name(std::string_view name) {
    options_.name = name;
    return *this;
  }
  // With Name: if a live actor has the name, Remote returns that one and ignores its arguments.
  // Callers that race get the same actor. Throws TypeMismatchError if it is of another class.
  ActorBuilder& GetIfExists(bool get_if_exists = true) {
    options_.get_if_exists = get_if_exists;
    return *this;
  }
  // With Name: if a live actor has the name, the new one takes it over once its constructor has
  // returned. The old actor serves its remaining handles and then ends, even if it was Detached.
  ActorBuilder& ReplaceExisting(bool replace_existing = true) {
    options_.replace_existing = replace_existing;
    return *this;
  }
  // Registers methods that only other programs call: Methods<&Counter::Add, &Counter::Reset>().
  template <auto... Method>
  ActorBuilder& Methods() {
    if constexpr ((detail::IsMethodOf<Class, Method> && ...)) {
      (detail::MethodFunction<Class, Method>::GetFunction(), ...);
    } else {
      static_assert((detail::IsMethodOf<Class, Method> && ...),
                    "tenure: Methods<M...> needs methods, not static, of the actor's class or of a "
                    "base class.");
    }
    return *this;
  }
  // The actor outlives its handles and its job, until Kill or StopActor.
  ActorBuilder& Detached(bool detached = true) {
    options_.detached = detached;
    return *this;
  }
  // The maximum number of restarts after its process dies: 0 by default, -1 for no limit.
  ActorBuilder& MaxRestarts(int restarts) {
    options_.max_restarts = restarts;
    return *this;
  }
  // The maximum number of calls in progress. If the class has Async methods, they share one thread,
  // and the default is 1,000. Otherwise each has its own thread, and the default is 1.
  ActorBuilder& MaxConcurrency(int calls) {
    options_.max_concurrency = calls;
    return *this;
  }

  // Constructs the actor in a dedicated process; the handle is usable immediately. The constructor
  // gets ObjectRef arguments as refs if it accepts them, and otherwise their values.
  template <class... Arguments>
  ActorHandle<Class> Remote(Arguments&&... arguments) const {
    using Parameters = decltype(detail::SelectConstructorParameters<Class>(
        detail::TypeList<>{}, detail::TypeList<detail::SerializedType<Arguments>...>{}));
    if constexpr (std::is_void_v<Parameters>) {
      static_assert(!std::is_void_v<Parameters>,
                    "tenure: the actor's class has no public constructor that takes these "
                    "arguments, or the values of these ObjectRefs.");
      return {};
    } else {
      return Create(Parameters{}, std::forward<Arguments>(arguments)...);
    }
  }

 private:
  friend detail::SchedulingOptionsBuilder<ActorBuilder>;

  detail::ActorOptions& options() { return options_; }

  template <class... Parameters, class... Arguments>
  [[nodiscard]] ActorHandle<Class> Create(detail::TypeList<Parameters...> /*parameters*/,
                                          Arguments&&... arguments) const {
    const auto submit = [this](const detail::CallRequest& request) {
      return detail::CreateActor(request, options_, detail::DemangleTypeName(typeid(Class).name()));
    };
    return detail::PrivateAccess::WrapHandle<ActorHandle<Class>>(detail::WithCallRequest(
        detail::ConstructorFunction<Class, Parameters...>::GetFunction(), site_, submit,
        detail::PrepareArgument<Parameters>(std::forward<Arguments>(arguments))...));
  }

  CallSite site_;
  detail::ActorOptions options_;
};

// Returns a builder for an actor:
//
//   ActorHandle<Counter> counter = Actor<Counter>().Name("hits").Remote(0);
template <class Class>
[[nodiscard]] ActorBuilder<Class> Actor(CallSite site = CallSite()) {
  return ActorBuilder<Class>(site);
}

// Throws NotFoundError, or TypeMismatchError if the actor is of another class. A method whose
// signature differs in the actor's program fails with TypeMismatchError when it is called.
template <class Class>
ActorHandle<Class> GetActor(std::string_view name, CallSite site = CallSite()) {
  return detail::PrivateAccess::WrapHandle<ActorHandle<Class>>(
      detail::FindActor(name, detail::DemangleTypeName(typeid(Class).name()), site));
}

// Kills the actor's process, without running its destructor or restarting it. Its unfinished and
// later calls get ActorDiedError.
template <class Class>
void Kill(const ActorHandle<Class>& actor) {
  detail::KillActor(detail::PrivateAccess::GetHandle(actor));
}

// Frees the actor's name, lets it finish the calls that any process has already submitted, and runs
// its destructor. Later calls get ActorDiedError, and it is not restarted. At the timeout it is
// killed. Returns when it has ended, or at once inside the actor itself.
template <class Class>
void StopActor(const ActorHandle<Class>& actor, Timeout timeout = {}) {
  detail::StopActorGracefully(detail::PrivateAccess::GetHandle(actor), timeout.length());
}

// StopActor with no timeout for the actor that calls it. It returns, and the running call gives its
// result as usual. Throws UsageError outside an actor.
inline void ExitActor() { detail::ExitCurrentActor({}); }

// Returns a handle to the actor that calls it. Throws UsageError outside an actor, and
// TypeMismatchError in one of another class. An actor that stores its own handle keeps itself
// alive.
template <class Class>
ActorHandle<Class> GetCurrentActor(CallSite site = CallSite()) {
  return detail::PrivateAccess::WrapHandle<ActorHandle<Class>>(
      detail::GetCurrentActorHandle(detail::DemangleTypeName(typeid(Class).name()), site));
}

}  // namespace tenure

template <class Class>
struct std::hash<tenure::ActorHandle<Class>> {
  std::size_t operator()(const tenure::ActorHandle<Class>& actor) const noexcept {
    return std::hash<tenure::ObjectId>{}(actor.Id());
  }
};
