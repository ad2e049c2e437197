#pragma once

// The definition of Error::GetCause.

#include <tenure/detail/error_backend.h>
#include <tenure/detail/serialization/codec.h>
#include <tenure/detail/serialization/layout.h>
#include <tenure/errors.h>

#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <variant>

namespace tenure {
namespace detail {

// Any use of Read() in a program registers the serializable type E before main, in every process.
template <class E>
class CauseRegistration {
 public:
  static std::optional<E> Read(const Error& error) {
    static_cast<void>(&kRegisteredAtStartup);
    std::optional<E> cause;
    ReadCause(error, typeid(E).name(), GetTypeDescription(),
              [&](const IncomingValue& value) { cause.emplace(detail::Decode<E>(value)); });
    return cause;
  }

 private:
  static TypeDescription GetTypeDescription() {
    static const ValueType<E> kType;
    return kType.description();
  }

  static void Encode(const std::exception_ptr& exception,
                     FunctionRef<void(const OutgoingValue&, const TypeDescription&)> receive) {
    try {
      std::rethrow_exception(exception);
    } catch (const E& cause) {
      detail::Encode(cause,
                     [&](const OutgoingValue& value) { receive(value, GetTypeDescription()); });
    }
  }

  static inline const bool kRegisteredAtStartup = RegisterCauseType(typeid(E).name(), &Encode);
};

template <class E, class Base>
concept AddsNoMembersTo = std::is_base_of_v<Base, E> && sizeof(E) == sizeof(Base);

// Constructing one from its message, or from nothing, loses no state.
template <class E>
concept MessageOnlyException =
    (AddsNoMembersTo<E, std::exception> || AddsNoMembersTo<E, std::runtime_error> ||
     AddsNoMembersTo<E, std::logic_error> || AddsNoMembersTo<E, Error> ||
     std::is_same_v<E, std::bad_variant_access>) &&
    (std::is_constructible_v<E, std::string> || std::is_default_constructible_v<E>);

// Converts to std::future_errc and std::regex_constants::error_type, whose headers are not
// included.
struct EnumeratorValue {
  template <class Enum>
    requires std::is_enum_v<Enum>
  operator Enum() const {  // NOLINT(google-explicit-constructor): the type cannot be named
    return static_cast<Enum>(value);
  }

  int value;
};

template <class E>
E MakeStandardCause(const Error& error) {
  const StandardCause cause = GetStandardCause(error);
  if constexpr (requires { E(cause.what_argument, "", "", cause.code).path2(); }) {
    if (cause.paths.empty()) return E(cause.what_argument, cause.code);
    if (cause.paths.size() == 1) return E(cause.what_argument, cause.paths[0], cause.code);
    return E(cause.what_argument, cause.paths[0], cause.paths[1], cause.code);
  } else if constexpr (AddsNoMembersTo<E, std::system_error> &&
                       std::is_constructible_v<E, std::error_code, std::string>) {
    return E(cause.code, cause.what_argument);
  } else if constexpr (AddsNoMembersTo<E, std::system_error> &&
                       std::is_constructible_v<E, std::string, std::error_code>) {
    return E(cause.what_argument, cause.code);
  } else if constexpr (MessageOnlyException<E> && std::is_constructible_v<E, std::string>) {
    return E(error.message());
  } else if constexpr (MessageOnlyException<E>) {
    return E();
  } else if constexpr (std::is_base_of_v<std::exception, E> &&
                       requires { E(EnumeratorValue{}).code(); }) {
    return E(EnumeratorValue{cause.code.value()});
  } else {
    static_assert(
        sizeof(E) == 0,
        "tenure: GetCause<E> needs a standard exception or a serializable type, so give E "
        "a TenureFields hook that lists its members.");
  }
}

// A constructor may have added to the message, and a TenureFields hook cannot list it.
template <class E>
void RestoreMessage(E& cause, const std::string& message) {
  if constexpr (std::is_convertible_v<E*, std::runtime_error*>) {
    static_cast<std::runtime_error&>(cause) = std::runtime_error(message);
  } else if constexpr (std::is_convertible_v<E*, std::logic_error*>) {
    static_cast<std::logic_error&>(cause) = std::logic_error(message);
  }
}

}  // namespace detail

template <class E>
std::optional<E> Error::GetCause() const {
  using Cause = std::remove_cv_t<E>;
  if (!detail::HasCauseOfType(*this, typeid(Cause).name())) return std::nullopt;
  std::optional<Cause> cause;
  if constexpr (detail::GetSerializationKind<Cause>() == detail::SerializationKind::kUnsupported) {
    cause.emplace(detail::MakeStandardCause<Cause>(*this));
  } else if (std::optional<Cause> decoded = detail::CauseRegistration<Cause>::Read(*this)) {
    cause.emplace(*std::move(decoded));
  }
  if (cause) detail::RestoreMessage(*cause, message());
  return cause;
}

}  // namespace tenure
