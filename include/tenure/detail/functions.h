#pragma once

// Signature deduction, registration and execution of tasks, methods and constructors.

#include <tenure/call_site.h>
#include <tenure/detail/arguments.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/serialization/codec.h>
#include <tenure/detail/serialization/layout.h>
#include <tenure/errors.h>
#include <tenure/object_ref.h>

#include <cstddef>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

namespace tenure::detail {

template <class Owner, class Returned, class... Declared>
struct Signature {
  static_assert(((!std::is_lvalue_reference_v<Declared> ||
                  std::is_const_v<std::remove_reference_t<Declared>>) &&
                 ...),
                "tenure: a parameter cannot be a mutable reference, because the caller would never "
                "see the change; take it by value or by const&, and return the result.");

  using Self = Owner;  // the reference that a method is called on
  using Result = std::remove_cvref_t<Returned>;
  using Parameters = TypeList<typename DecodedParameter<std::remove_cvref_t<Declared>>::Type...>;
  using FunctionType = Returned(Declared...);
};

// These match noexcept functions too.
template <class R, class... P>
Signature<void, R, P...> DeduceSignature(R (*)(P...));
template <class C, class R, class... P>
Signature<C&, R, P...> DeduceSignature(R (C::*)(P...));
template <class C, class R, class... P>
Signature<C&, R, P...> DeduceSignature(R (C::*)(P...) const);
template <class C, class R, class... P>
Signature<C&, R, P...> DeduceSignature(R (C::*)(P...) &);
template <class C, class R, class... P>
Signature<C&, R, P...> DeduceSignature(R (C::*)(P...) const&);
template <class C, class R, class... P>
Signature<C&&, R, P...> DeduceSignature(R (C::*)(P...) &&);
template <class C, class R, class... P>
Signature<C&&, R, P...> DeduceSignature(R (C::*)(P...) const&&);
template <class Lambda>
auto DeduceSignature(const Lambda&) -> decltype(detail::DeduceSignature(&Lambda::operator()));

// The types whose mangled names identify a function across processes.
template <auto F>
struct TaskTag {};
template <class Class, auto Method>
struct MethodTag {};
template <class Class, class... Parameters>
struct ConstructorTag {};

// The actor's class, or null for a task.
template <class Tag>
inline constexpr const std::type_info* kClassOfTag = nullptr;
template <class Class, auto Method>
inline constexpr const std::type_info* kClassOfTag<MethodTag<Class, Method>> = &typeid(Class);
template <class Class, class... Parameters>
inline constexpr const std::type_info* kClassOfTag<ConstructorTag<Class, Parameters...>> =
    &typeid(Class);

// How a function that returns `Result` is called and run.
template <class Result>
struct ResultTraits;

// Passes `receive` a signature called `name`, with the layouts of the serialized types.
template <class Result, class... Parameters>
void DescribeSignatureTypes(const std::string& name, TypeList<Parameters...> /*parameters*/,
                            FunctionRef<void(const TypeDescription&)> receive) {
  const TypeLayout types[] = {detail::GetTypeLayout<Parameters>()...,
                              detail::GetTypeLayout<typename ResultTraits<Result>::Value>()};
  receive({name, DescribeLayout(types, HookRun::kUntilAllCallsSeen)});
}

// Any use of GetFunction() in a program registers the function before main, in every process.
// `Definition` has the static functions Invoke and DescribeSignature of a FunctionDefinition.
template <FunctionKind kKind, class Tag, class Definition>
class FunctionRegistration {
 public:
  // Also correct during static initialization, when kRegisteredAtStartup may not be set yet.
  static const Function* GetFunction() {
    static const Function* const kFunction = PrepareFunction(Register());
    static_cast<void>(&kRegisteredAtStartup);
    return kFunction;
  }

 private:
  static std::string GetName(void* /*context*/) {
    return ExtractFunctionName(kKind, typeid(Tag).name());
  }

  static const Function* Register() {
    constexpr bool kIsAsync =
        requires { ResultTraits<typename Definition::FunctionSignature::Result>::kIsAsync; };
    const std::type_info* actor_class = kClassOfTag<Tag>;
    static const Function* const kFunction =
        RegisterFunction({kKind, typeid(Tag).name(), __BASE_FILE__, nullptr, &Definition::Invoke,
                          &GetName, &Definition::DescribeSignature, kIsAsync,
                          actor_class != nullptr ? actor_class->name() : ""});
    return kFunction;
  }

  static inline const Function* const kRegisteredAtStartup = Register();
};

[[noreturn, gnu::cold]] inline void ThrowSplitCountMismatch(std::size_t expected_count,
                                                            std::size_t returned_count) {
  throw UsageError("The task was submitted with Returns(" + std::to_string(expected_count) +
                   "), but returned a vector of " + std::to_string(returned_count) + ".");
}

template <class T>
void ReturnValue(Invocation& call, const T& value) {
  detail::Encode(value, [&call](const OutgoingValue& bytes) { call.Return(bytes); });
}

template <class T>
void ReturnResult(Invocation& call, const T& result) {
  if constexpr (kIsSpecialization<T, std::vector>) {
    if (const std::size_t count = call.GetSplitCount(); count != 0) {
      if (result.size() != count) ThrowSplitCountMismatch(count, result.size());
      for (const auto& part : result) detail::ReturnValue<typename T::value_type>(call, part);
      return;
    }
  }
  detail::ReturnValue(call, result);
}

// Returns the result of produce(), which is a `Result`, through `call`.
template <class Result, class Produce>
void ReturnResultOf(Invocation& call, const Produce& produce) {
  if constexpr (std::is_void_v<Result>) {
    produce();
    call.Return(OutgoingValue{0, [](std::byte* /*payload*/) {}, {}, {}});
  } else {
    detail::ReturnResult<Result>(call, produce());
  }
}

template <class Result>
struct ResultTraits {
  using Value = Result;            // what is serialized
  using Refs = ObjectRef<Result>;  // what Remote() returns

  // Decodes the arguments, calls `function` and returns its result. None of them outlives this.
  template <class Parameters, class Callable>
  static void Run(Invocation& call, const Callable& function) {
    detail::WithDecodedArguments(call, Parameters{}, [&]<class... A>(A&&... arguments) {
      detail::ReturnResultOf<Result>(
          call, [&]() -> decltype(auto) { return function(std::forward<A>(arguments)...); });
    });
  }
};

template <class FunctionSignature, class Callable>
void RunFunction(Invocation& call, const Callable& function) {
  using Traits = ResultTraits<typename FunctionSignature::Result>;
  Traits::template Run<typename FunctionSignature::Parameters>(call, function);
}

}  // namespace tenure::detail
