#pragma once

// Makes the functions of a shared library callable from Python.

#include <tenure/call_site.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/export.h>
#include <tenure/detail/serialization/type_traits.h>
#include <tenure/task.h>

#include <cstddef>
#include <span>
#include <string_view>
#include <type_traits>
#include <typeinfo>

namespace tenure {
namespace detail {

// Valid during RegisterExport.
struct ExportDefinition {
  std::string_view name;
  const void* library_address;  // any address inside the shared library
  void (*invoke)(void* context, Invocation& call);
  std::span<const char* const> types;            // mangled: the result's, then each parameter's
  std::span<const char* const> parameter_names;  // empty if they have none
};

// Safe before main. An invalid definition is reported when Python asks for the function.
TENURE_API void RegisterExport(const ExportDefinition& definition);

template <class T>
constexpr bool CrossesLanguages();

template <template <class...> class Template, class... Arguments>
constexpr bool AllArgumentsCross(const Template<Arguments...>* /*type*/) {
  return (detail::CrossesLanguages<Arguments>() && ...);
}

// Rejects the usual mistakes at compile time. core_worker/interop/cpp_type.cc has the exact rule.
template <class T>
constexpr bool CrossesLanguages() {
  if constexpr (std::is_void_v<T> || std::is_arithmetic_v<T> || std::is_same_v<T, std::byte>) {
    return true;
  } else {
    using enum SerializationKind;
    constexpr SerializationKind kKind = GetSerializationKind<std::remove_cv_t<T>>();
    if constexpr (kKind == kContainer) {
      return detail::CrossesLanguages<typename T::value_type>();
    } else if constexpr (kKind == kArray) {
      using Element = typename T::value_type;
      return Complex<Element> || detail::CrossesLanguages<Element>();
    } else if constexpr (kKind == kTuple || kKind == kOptional || kIsSpecialization<T, ObjectRef>) {
      return detail::AllArgumentsCross(static_cast<const T*>(nullptr));
    } else {
      return false;
    }
  }
}

template <auto F, std::size_t kNameCount, class... Parameters>
void ExportFunction(std::string_view name, const char* const* parameter_names, CallSite site,
                    TypeList<Parameters...> /*parameters*/) {
  using Result = typename TaskFunction<F>::FunctionSignature::Result;
  constexpr bool kCrosses = (CrossesLanguages<Result>() && ... && CrossesLanguages<Parameters>());
  static_assert(kCrosses,
                "tenure: an exported function takes and returns only numbers, strings, vectors, "
                "maps, sets, optionals, tuples, Arrays and ObjectRefs, because Python knows no "
                "other C++ type.");
  static_assert(kNameCount == 0 || kNameCount == sizeof...(Parameters),
                "tenure: Export needs one name for each parameter, or none.");
  if constexpr (kCrosses) {
    const char* const types[] = {typeid(Result).name(), typeid(Parameters).name()...};
    RegisterExport(
        {name, site.file, &TaskFunction<F>::Invoke, types, {parameter_names, kNameCount}});
  }
}

}  // namespace detail

// The result of Export, which exists to initialize a constant.
struct Exported {};

// Makes F an attribute `name` of Python's tenure.load_library(path). Use it at namespace scope, in
// the shared library at `path`:
//
//   const auto kExported = tenure::Export<Blur>("blur");
template <auto F>
Exported Export(std::string_view name, CallSite site = CallSite()) {
  detail::ExportFunction<F, 0>(name, nullptr, site,
                               typename detail::TaskFunction<F>::FunctionSignature::Parameters{});
  return {};
}

// The same, with names that errors show and that Python can use as keywords:
//
//   const auto kExported = tenure::Export<Blur>("blur", {"image", "radius"});
template <auto F, std::size_t N>
Exported Export(std::string_view name, const char* const (&parameter_names)[N],
                CallSite site = CallSite()) {
  detail::ExportFunction<F, N>(name, parameter_names, site,
                               typename detail::TaskFunction<F>::FunctionSignature::Parameters{});
  return {};
}

}  // namespace tenure
