#pragma once

// Classifies types by how they are serialized. Most standard types are detected by their members,
// so that a program compiles only the standard headers that it uses.

#include <tenure/detail/serialization/reflection.h>
#include <tenure/serializer.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

namespace tenure {

template <class T>
class ObjectRef;
template <class Class>
class ActorHandle;
class PlacementGroup;
template <class T>
class Array;
template <class T>
class ArrayBuilder;

namespace detail {

template <class T, template <class...> class Template>
inline constexpr bool kIsSpecialization = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool kIsSpecialization<Template<Arguments...>, Template> = true;

// True of an instance of a template, but not of a class derived from one, which may have more
// members.
template <class T, class First>
inline constexpr bool kHasFirstTemplateArgument = false;
template <template <class...> class Template, class First, class... Rest>
inline constexpr bool kHasFirstTemplateArgument<Template<First, Rest...>, First> = true;

template <class T>
inline constexpr bool kIsStdArray = false;
template <class T, std::size_t N>
inline constexpr bool kIsStdArray<std::array<T, N>> = true;

template <class T>
inline constexpr bool kIsSizedTemplate = false;
template <template <std::size_t> class Template, std::size_t N>
inline constexpr bool kIsSizedTemplate<Template<N>> = true;

// Wins overload resolution against a base class's hook, which would omit the derived class's
// members.
template <class Fields, class T>
void TenureFields(Fields& fields, T& self) = delete;

struct IgnoreFields {
  template <class... Fields>
  void operator()(Fields&... /*fields*/) const {}
};

template <class T>
concept HasFieldsHook = requires(IgnoreFields& fields, T& self) { TenureFields(fields, self); };

template <class T>
concept HasSerializer = !requires { typename Serializer<T>::NotSpecialized; };

// What Serializer<T>::Encode returns.
template <class T>
using EncodedType = std::remove_cvref_t<decltype(Serializer<T>::Encode(std::declval<const T&>()))>;

// An object that a `T` can be read from: T itself, unless T is a view with another type's encoding.
template <class T>
struct StoredType {
  using Type = T;
};

// What is decoded for a parameter declared as `T`: T itself, unless T is a view that owns nothing.
// The type must convert to T.
template <class T>
struct DecodedParameter {
  using Type = T;
};

template <class T>
concept Pointer = std::is_pointer_v<T> || std::is_member_pointer_v<T> || std::is_function_v<T>;

template <class T>
concept View =
    std::ranges::enable_borrowed_range<T> || kIsSpecialization<T, std::reference_wrapper> ||
    kIsSpecialization<T, std::initializer_list> ||
    (std::ranges::enable_view<T> && !kIsSpecialization<T, std::optional>);

template <class T>
concept Container =
    requires(const T& container) {
      typename T::allocator_type;
      container.begin() != container.end();
    } && (kHasFirstTemplateArgument<T, typename T::value_type> ||
          kHasFirstTemplateArgument<T, typename T::key_type>);

// stack, queue and priority_queue.
template <class T>
concept Adaptor = requires(T& adaptor) {
  typename T::container_type;
  adaptor.pop();
} && kHasFirstTemplateArgument<T, typename T::value_type>;

template <class T>
concept Complex = requires(const T& number) { number.real() + number.imag(); } &&
                  kHasFirstTemplateArgument<T, typename T::value_type> &&
                  sizeof(T) == 2 * sizeof(typename T::value_type);

template <class T>
concept Bitset = kIsSizedTemplate<T> && requires(T& bits) { bits.flip().to_ullong(); };

template <class T>
concept Path = requires(const T& path) {
  T::preferred_separator;
  requires std::is_same_v<decltype(path.lexically_normal()), T>;
};

enum class SerializationKind : std::uint8_t {
  kTrivial,  // its bytes are its value: no pointer, no padding, and every bit pattern is valid
  kBool,
  kEmpty,
  kRef,
  kArray,
  kFixedArray,
  kTuple,
  kOptional,
  kVariant,
  kUniquePtr,
  kContainer,
  kAdaptor,
  kBitset,
  kPath,
  kSerializer,
  kFieldsHook,
  kAggregate,
  kUnsupported,
};

template <class T>
constexpr SerializationKind GetSerializationKind();

template <class T>
concept TriviallySerializable =
    GetSerializationKind<std::remove_cv_t<T>>() == SerializationKind::kTrivial;

template <class T, class... Fields>
constexpr bool IsTrivialWithoutPadding(TypeList<Fields...> /*fields*/) {
  return (TriviallySerializable<Fields> && ...) && (sizeof(Fields) + ...) == sizeof(T);
}

template <class T>
constexpr SerializationKind GetAggregateKind() {
  if constexpr (std::is_trivially_copy_assignable_v<T> && std::is_default_constructible_v<T>) {
    if (IsTrivialWithoutPadding<T>(FieldTypes<T>{})) return SerializationKind::kTrivial;
  }
  return SerializationKind::kAggregate;
}

template <class T>
constexpr SerializationKind GetClassKind() {
  // NOLINTBEGIN(bugprone-branch-clone): the order of the tests matters
  if constexpr (HasFieldsHook<T>) {
    return SerializationKind::kFieldsHook;
  } else if constexpr (kIsSpecialization<T, ObjectRef> || kIsSpecialization<T, ActorHandle> ||
                       std::is_same_v<T, PlacementGroup>) {
    return SerializationKind::kRef;
  } else if constexpr (kIsSpecialization<T, Array>) {
    return SerializationKind::kArray;
  } else if constexpr (View<T>) {
    return SerializationKind::kUnsupported;
  } else if constexpr (Container<T>) {
    return SerializationKind::kContainer;
  } else if constexpr (kIsStdArray<T>) {
    if (std::tuple_size_v<T> == 0) return SerializationKind::kEmpty;
    return TriviallySerializable<typename T::value_type> ? SerializationKind::kTrivial
                                                         : SerializationKind::kFixedArray;
  } else if constexpr (std::is_empty_v<T> && std::is_default_constructible_v<T>) {
    return SerializationKind::kEmpty;
  } else if constexpr (kIsSpecialization<T, std::pair> || kIsSpecialization<T, std::tuple>) {
    return SerializationKind::kTuple;
  } else if constexpr (kIsSpecialization<T, std::optional>) {
    return SerializationKind::kOptional;
  } else if constexpr (kIsSpecialization<T, std::variant>) {
    return SerializationKind::kVariant;
  } else if constexpr (kIsSpecialization<T, std::unique_ptr>) {
    return SerializationKind::kUniquePtr;
  } else if constexpr (kIsSpecialization<T, std::chrono::duration> ||
                       kIsSpecialization<T, std::chrono::time_point>) {
    return TriviallySerializable<typename T::rep> ? SerializationKind::kTrivial
                                                  : SerializationKind::kUnsupported;
  } else if constexpr (Complex<T>) {
    return TriviallySerializable<typename T::value_type> ? SerializationKind::kTrivial
                                                         : SerializationKind::kUnsupported;
  } else if constexpr (Adaptor<T>) {
    return SerializationKind::kAdaptor;
  } else if constexpr (Bitset<T>) {
    return SerializationKind::kBitset;
  } else if constexpr (Path<T>) {
    return SerializationKind::kPath;
  } else if constexpr (IsReflectable<T>()) {
    return GetAggregateKind<T>();
  } else {
    return SerializationKind::kUnsupported;
  }
  // NOLINTEND(bugprone-branch-clone)
}

// __int128 is not an arithmetic type under -std=c++20.
template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, __int128_t> ||
                 std::is_same_v<T, __uint128_t>;

template <class T>
constexpr SerializationKind GetSerializationKind() {
  if constexpr (std::is_same_v<T, bool>) {
    return SerializationKind::kBool;
  } else if constexpr (HasSerializer<T>) {
    return SerializationKind::kSerializer;
  } else if constexpr (Number<T>) {
    return SerializationKind::kTrivial;
  } else if constexpr (std::is_bounded_array_v<T>) {
    return TriviallySerializable<std::remove_extent_t<T>> ? SerializationKind::kTrivial
                                                          : SerializationKind::kFixedArray;
  } else if constexpr (std::is_class_v<T> || std::is_union_v<T>) {
    return GetClassKind<T>();
  } else {
    return SerializationKind::kUnsupported;
  }
}

// Whether a trivially copyable T has a detectable pointer, which is invalid in another process.
template <class T>
constexpr bool ContainsPointer() {
  constexpr auto kAnyContainsPointer = []<class... Parts>(TypeList<Parts...>) {
    return (ContainsPointer<std::remove_cv_t<Parts>>() || ...);
  };
  if constexpr (Pointer<T> || View<T>) {
    return true;
  } else if constexpr (std::is_array_v<T>) {
    return kAnyContainsPointer(TypeList<std::remove_extent_t<T>>{});
  } else if constexpr (kIsStdArray<T> || kIsSpecialization<T, std::optional>) {
    return kAnyContainsPointer(TypeList<typename T::value_type>{});
  } else if constexpr (kIsSpecialization<T, std::pair>) {
    return kAnyContainsPointer(TypeList<typename T::first_type, typename T::second_type>{});
  } else if constexpr (IsReflectable<T>()) {
    return kAnyContainsPointer(FieldTypes<T>{});
  } else {
    return false;
  }
}

template <class T>
constexpr void CheckArrayElement() {
  // Not is_trivially_copyable, which excludes std::pair because of its assignment operator.
  if constexpr (std::is_trivially_copy_constructible_v<T> && std::is_trivially_destructible_v<T>) {
    static_assert(!ContainsPointer<std::remove_cv_t<T>>(),
                  "tenure: an Array's elements cannot hold a pointer or a view, because an address "
                  "means nothing in another process.");
    static_assert(alignof(T) <= 64, "tenure: an Array's elements are aligned to at most 64 bytes.");
  } else {
    static_assert(sizeof(T) == 0,
                  "tenure: an Array's elements must be trivially copyable, because they are read "
                  "in place; use a std::vector for other types.");
  }
}

}  // namespace detail
}  // namespace tenure
