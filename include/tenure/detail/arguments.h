#pragma once

// A call's arguments: for each parameter, an ArgumentKind byte and then its data.

#include <tenure/call_site.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/serialization/byte_stream.h>
#include <tenure/detail/serialization/codec.h>
#include <tenure/object_ref.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

namespace tenure::detail {

enum class ArgumentKind : std::uint8_t {
  kValue,         // the value follows
  kDependency,    // it is the call's next dependency
  kDependencies,  // a count follows, of the call's next dependencies
};

// The parameter type that `Argument` resolves to as dependencies, or void if it is neither an
// ObjectRef nor a vector of them.
template <class Argument>
struct ResolvedArgument {
  using Type = void;
};
template <class T>
struct ResolvedArgument<ObjectRef<T>> {
  using Type = T;
};
template <class T>
  requires(!std::is_void_v<T>)
struct ResolvedArgument<std::vector<ObjectRef<T>>> {
  using Type = std::vector<T>;
};

template <class T>
struct StoredType<std::vector<T>> {
  using Type = std::vector<typename StoredType<T>::Type>;
};

template <class Argument, class Parameter>
concept ResolvesTo = std::is_same_v<
    typename StoredType<typename ResolvedArgument<std::remove_cvref_t<Argument>>::Type>::Type,
    typename StoredType<Parameter>::Type>;

template <class Argument, class Parameter>
concept BindsTo = std::is_same_v<std::remove_cvref_t<Argument>, Parameter> ||
                  ResolvesTo<Argument, Parameter> || std::is_convertible_v<Argument, Parameter>;

// Checks one argument, so that the compiler's diagnostic names both types.
template <class Argument, class Parameter>
void CheckArgumentBinds() {
  static_assert(BindsTo<Argument, Parameter>,
                "tenure: each argument of Remote() must convert to its parameter's type T, or be "
                "an ObjectRef<T> of exactly that T.");
}

struct Dependencies {
  ArgumentKind kind;
  Handles refs;
};

// Returns Dependencies, the argument itself, or its conversion to the parameter's type.
template <class Parameter, class Argument>
decltype(auto) PrepareArgument(Argument&& argument) {
  using ArgumentType = std::remove_cvref_t<Argument>;
  if constexpr (std::is_same_v<ArgumentType, Parameter>) {
    return static_cast<const Parameter&>(argument);
  } else if constexpr (!ResolvesTo<ArgumentType, Parameter>) {
    return static_cast<Parameter>(std::forward<Argument>(argument));
  } else if constexpr (kIsSpecialization<ArgumentType, ObjectRef>) {
    return Dependencies{ArgumentKind::kDependency, PrivateAccess::GetHandles(&argument, 1)};
  } else {
    return Dependencies{ArgumentKind::kDependencies,
                        PrivateAccess::GetHandles(argument.data(), argument.size())};
  }
}

template <class Out, class T>
void WriteArgument(Out& out, const T& argument) {
  if constexpr (std::is_same_v<T, Dependencies>) {
    detail::Write(out, argument.kind);
    if (argument.kind == ArgumentKind::kDependencies) detail::WriteCount(out, argument.refs.size());
  } else {
    detail::Write(out, ArgumentKind::kValue);
    detail::Write(out, argument);
  }
}

template <class T>
void CollectDependencies(RefList& list, const T& argument) {
  if constexpr (std::is_same_v<T, Dependencies>) {
    for (const Handle& ref : argument.refs) list.Add(ref.state());
  }
}

// Returns submit(CallRequest) for arguments that PrepareArgument has returned.
template <class Submit, class... Prepared>
auto WithCallRequest(const Function* function, CallSite site, const Submit& submit,
                     const Prepared&... arguments) {
  RefList dependencies;
  (detail::CollectDependencies(dependencies, arguments), ...);
  return detail::WithEncoding(
      [&]([[maybe_unused]] auto& out) { (detail::WriteArgument(out, arguments), ...); },
      [&](const OutgoingValue& value) {
        return submit(CallRequest{function, value, dependencies.span(), site});
      });
}

// Reads the arguments of one invocation, in order.
class ArgumentReader {
 public:
  explicit ArgumentReader(const Invocation& call) : call_(call), in_(call.GetArguments()) {}

  template <class Parameter>
  Parameter ReadNext() {
    const auto kind = Read<ArgumentKind>(in_);
    if (kind == ArgumentKind::kValue) return Read<Parameter>(in_);
    if (kind == ArgumentKind::kDependency) return ReadDependency<Parameter>();
    if constexpr (kIsSpecialization<Parameter, std::vector>) {
      if (kind == ArgumentKind::kDependencies) return ReadDependencies<Parameter>();
    }
    ThrowMalformed("an argument has an invalid ArgumentKind");
  }

  void Finish() const { in_.Finish(); }

 private:
  template <class T>
  T ReadDependency() {
    return Decode<T>(call_.GetDependency(next_dependency_index_++));
  }

  // The count is untrusted, so nothing is reserved: GetDependency throws at an invalid index.
  template <class Vector>
  Vector ReadDependencies() {
    Vector values;
    for (std::uint64_t count = in_.ReadCount(); count > 0; --count) {
      values.push_back(ReadDependency<typename Vector::value_type>());
    }
    return values;
  }

  const Invocation& call_;
  Reader in_;
  std::size_t next_dependency_index_ = 0;
};

template <std::size_t Index, class T>
struct DecodedArgument {
  T value;
};

// Calls run(arguments...) with rvalues, and destroys them.
template <class... Parameters, class Run>
void WithDecodedArguments(const Invocation& call, TypeList<Parameters...> /*parameters*/,
                          const Run& run) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    // Unlike a tuple, this is built in place and in order, and is quick to compile.
    struct DecodedArguments : DecodedArgument<I, Parameters>... {};
    ArgumentReader reader(call);
    [[maybe_unused]] DecodedArguments all{{reader.ReadNext<Parameters>()}...};
    reader.Finish();
    run(std::move(static_cast<DecodedArgument<I, Parameters>&>(all).value)...);
  }(std::index_sequence_for<Parameters...>{});
}

}  // namespace tenure::detail
