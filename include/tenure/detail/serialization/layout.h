#pragma once

// Describes a type's layout as text, so that separately built programs can tell whether they agree
// on it. The text has one definition for each aggregate, enum and TenureFields class that the type
// contains, and does not depend on the compiler:
//
//   struct Model {std::string name; std::vector<Layer> layers}; struct Layer {float scale}

#include <tenure/detail/backend.h>
#include <tenure/detail/serialization/layout_builder.h>
#include <tenure/detail/serialization/reflection.h>
#include <tenure/detail/serialization/type_traits.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>

namespace tenure::detail {

template <class T>
void AddDefinitions(LayoutBuilder& builder);

template <class T>
TypeLayout GetTypeLayout() {
  return {typeid(T).name(), &AddDefinitions<std::remove_cv_t<T>>};
}

// Field names. The compiler prints a pointer into a static object as a chain of member accesses,
// which ends with the field's name. The object is never constructed or accessed.

template <class T>
union UnconstructedObject {
  constexpr UnconstructedObject() : unused() {}
  constexpr ~UnconstructedObject() {}  // NOLINT(modernize-use-equals-default): would be deleted
  char unused;
  T value;
};

template <class T>
inline UnconstructedObject<T> unconstructed_object;

// clang before 18 accepts a pointer to a subobject as a template argument only inside a class.
template <class Field>
struct FieldAddress {
  Field* pointer;
};

template <auto Address>
consteval const char* GetFieldSignature() {
  return __PRETTY_FUNCTION__;
}

template <class T, std::size_t Index>
consteval auto GetFieldAddress() {
  namespace pfr = tenure_boost::pfr::detail;
  // Const, so that a bit-field binds to a temporary, which is not a constant but does compile.
  const T& object = unconstructed_object<T>.value;
  const auto fields = pfr::tie_as_tuple(object, pfr::size_t_<CountFields<T>()>{});
  auto& field = pfr::sequence_tuple::get<Index>(fields);
  return FieldAddress<std::remove_reference_t<decltype(field)>>{__builtin_addressof(field)};
}

// Empty if `T` has a bit-field or is packed. g++ cannot bind a reference to a packed field, and
// although clang can, the two must agree.
template <class T, std::size_t Index, bool kIsPacked>
consteval const char* GetFieldName() {
  if constexpr (!kIsPacked && requires { GetFieldSignature<GetFieldAddress<T, Index>()>(); }) {
    return GetFieldSignature<GetFieldAddress<T, Index>()>();
  } else {
    return "";
  }
}

template <class T, class... Fields, std::size_t... I>
void AddAggregate(LayoutBuilder& builder, TypeList<Fields...> /*fields*/,
                  std::index_sequence<I...> /*indices*/) {
  const TypeLayout types[] = {detail::GetTypeLayout<Fields>()...};
  constexpr bool kIsPacked = ((alignof(Fields) > alignof(T)) || ...);
  static constexpr const char* kNames[] = {GetFieldName<T, I, kIsPacked>()...};
  builder.AddAggregate(typeid(T).name(), types, kNames);
}

// Enumerator names. The compiler prints a value by its name if it has one.

// The values that are probed: -8 to 255, and the larger powers of two, for flags.
inline constexpr std::size_t kConsecutiveEnumProbes = 264;

template <class Enum>
constexpr std::size_t CountEnumProbes() {
  if (std::is_same_v<std::underlying_type_t<Enum>, bool>) return 2;
  if (sizeof(Enum) == 1) return 256;
  return kConsecutiveEnumProbes + (sizeof(Enum) < 8 ? 8 * sizeof(Enum) : 64) - 8;
}

template <class Enum>
constexpr std::int64_t GetEnumProbe(std::size_t index) {
  auto value = static_cast<std::int64_t>(index) - (sizeof(Enum) == 1 ? 0 : 8);
  if (index >= kConsecutiveEnumProbes) {
    value = static_cast<std::int64_t>(std::uint64_t{256} << (index - kConsecutiveEnumProbes));
  }
  return static_cast<std::int64_t>(static_cast<std::underlying_type_t<Enum>>(value));
}

template <auto Value>
struct Enumerator;

template <class... Enumerators>
consteval const char* GetEnumSignature() {
  return __PRETTY_FUNCTION__;
}

template <class Enum, std::size_t... I>
void AddEnum(LayoutBuilder& builder, std::index_sequence<I...> /*indices*/) {
  using Underlying = std::underlying_type_t<Enum>;
  // A name lookup instantiates the enumerators of a class template's member; clang needs that.
  static_assert(!requires { Enum::tenure_no_such_enumerator; });
  // Unlike a static_cast, a bit cast is a constant even outside the range of the enumerators.
  static constexpr const char* kSignature = GetEnumSignature<
      Enumerator<__builtin_bit_cast(Enum, static_cast<Underlying>(GetEnumProbe<Enum>(I)))>...>();
  static constexpr std::int64_t kValues[] = {GetEnumProbe<Enum>(I)...};
  builder.AddEnum(typeid(Enum).name(), typeid(Underlying).name(), kSignature, kValues);
}

// TenureFields classes. Their members may be private, so offsets take the place of names.

template <class T>
inline const HookCall* hook_calls = nullptr;

// Adds itself to hook_calls<T> before main, so that a call behind a condition is known too.
template <class T, class... Fields>
struct HookCallRegistration {
  HookCallRegistration() { hook_calls<T> = &call; }

  const TypeLayout field_types[sizeof...(Fields) + 1] = {detail::GetTypeLayout<Fields>()...};
  const HookCall call{field_types, sizeof...(Fields), hook_calls<T>};
};

template <class T, class... Fields>
inline const HookCallRegistration<T, Fields...> kHookCallRegistration;

template <class T>
struct FieldObserver {
  template <class... Fields>
  void operator()(const Fields&... fields) const {
    const std::ptrdiff_t offsets[] = {GetOffset(std::addressof(fields))..., 0};
    observer(kHookCallRegistration<T, Fields...>.call, {offsets, sizeof...(Fields)});
  }

  [[nodiscard]] std::ptrdiff_t GetOffset(const volatile void* field) const {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(field) - reinterpret_cast<std::uintptr_t>(object);
    return offset < sizeof(T) ? static_cast<std::ptrdiff_t>(offset) : -1;
  }

  const T* object;
  LayoutBuilder::HookObserver observer;
};

template <class T>
void AddHookedClass(LayoutBuilder& builder) {
  if constexpr (std::is_default_constructible_v<T>) {
    const auto run_hook = [](LayoutBuilder::HookObserver observer) {
      T object = T();
      FieldObserver<T> fields{std::addressof(object), observer};
      TenureFields(fields, object);
    };
    builder.AddHookedClass(
        typeid(T).name(), hook_calls<T>, run_hook,
        !noexcept(TenureFields(std::declval<FieldObserver<T>&>(), std::declval<T&>())));
  }
}

// The object behind an ObjectRef may have a type that is incomplete here.
template <class T>
void AddIfComplete(LayoutBuilder& builder) {
  if constexpr (!std::is_void_v<T> && requires { sizeof(T); }) {
    detail::AddDefinitions<std::remove_cv_t<T>>(builder);
  }
}

template <template <class...> class Template, class... Arguments>
void AddTemplateArguments(LayoutBuilder& builder, const Template<Arguments...>* /*type*/) {
  (detail::AddIfComplete<Arguments>(builder), ...);
}

template <class... Fields>
constexpr auto MakeFieldIndices(TypeList<Fields...> /*fields*/) {
  return std::index_sequence_for<Fields...>{};
}

template <class T>
void AddClassDefinitions(LayoutBuilder& builder) {
  using enum SerializationKind;
  constexpr SerializationKind kKind = GetSerializationKind<T>();
  // NOLINTBEGIN(bugprone-branch-clone): the order of the tests matters
  if constexpr (kKind == kFieldsHook) {
    detail::AddHookedClass<T>(builder);
  } else if constexpr (kIsSpecialization<T, ObjectRef> || kKind == kUniquePtr) {
    detail::AddIfComplete<typename T::element_type>(builder);
  } else if constexpr (kKind == kArray) {
    using Element = std::remove_cv_t<typename T::value_type>;
    if (!std::is_arithmetic_v<Element>) builder.AddSize(typeid(Element).name(), sizeof(Element));
    detail::AddIfComplete<Element>(builder);
  } else if constexpr (kKind == kContainer || kKind == kAdaptor || kIsStdArray<T>) {
    detail::AddIfComplete<typename T::value_type>(builder);
  } else if constexpr (kKind == kTuple || kKind == kOptional || kKind == kVariant) {
    detail::AddTemplateArguments(builder, static_cast<const T*>(nullptr));
  } else if constexpr (kKind == kUnsupported) {
    builder.AddSize(typeid(T).name(), sizeof(T));
  } else if constexpr (kKind == kAggregate || (kKind == kTrivial && std::is_aggregate_v<T>)) {
    detail::AddAggregate<T>(builder, FieldTypes<T>{}, detail::MakeFieldIndices(FieldTypes<T>{}));
  }
  // NOLINTEND(bugprone-branch-clone)
  // Any other type is described by its name. An actor's methods are checked when they are called.
}

template <class T>
void AddDefinitions([[maybe_unused]] LayoutBuilder& builder) {
  if constexpr (HasSerializer<T>) {
    if constexpr (requires { typename EncodedType<T>; }) {
      const TypeLayout types[] = {detail::GetTypeLayout<EncodedType<T>>()};
      static constexpr const char* kNames[] = {"encoded"};
      builder.AddAggregate(typeid(T).name(), types, kNames);
    }
  } else if constexpr (std::is_enum_v<T>) {
    detail::AddEnum<T>(builder, std::make_index_sequence<CountEnumProbes<T>()>{});
  } else if constexpr (std::is_array_v<T>) {
    detail::AddIfComplete<std::remove_all_extents_t<T>>(builder);
  } else if constexpr (std::is_class_v<T> || std::is_union_v<T>) {
    detail::AddClassDefinitions<T>(builder);
  }
}

// The name and the layout of a published value's type.
template <class T>
struct ValueType {
  [[nodiscard]] TypeDescription description() const { return {name, layout}; }

  TypeLayout type{typeid(T).name(), &AddIfComplete<T>};
  std::string name = DemangleTypeName(type.mangled_name);
  std::string layout = DescribeLayout({&type, 1}, HookRun::kComplete);
};

}  // namespace tenure::detail
