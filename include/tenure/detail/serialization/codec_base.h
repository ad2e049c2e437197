#pragma once

// The Codec template, and the functions through which its specializations call each other. Include
// codec.h, which has the specializations.

#include <tenure/detail/serialization/byte_stream.h>
#include <tenure/detail/serialization/reflection.h>
#include <tenure/detail/serialization/type_traits.h>

#include <cstring>
#include <memory>
#include <type_traits>

namespace tenure::detail {

// The primary template is for SerializationKind::kUnsupported.
template <class T, SerializationKind = GetSerializationKind<T>()>
struct Codec {
  static constexpr bool kShared =
      kIsSpecialization<T, std::shared_ptr> || kIsSpecialization<T, std::weak_ptr>;
  static constexpr bool kBuilder = kIsSpecialization<T, ArrayBuilder>;

  static_assert(
      !Pointer<T>,
      "tenure: a raw pointer cannot be serialized, because an address means nothing in another "
      "process; pass the value itself, a std::string or an ObjectRef.");
  static_assert(
      !View<T>,
      "tenure: a view (span, string_view, reference) cannot be serialized, because it does not "
      "own its data; use a std::string, a std::vector or a tenure::Array.");
  static_assert(
      !kShared,
      "tenure: a shared_ptr cannot be serialized, because its copy would no longer be shared; "
      "Put the value and pass the ObjectRef.");
  static_assert(
      !kBuilder,
      "tenure: an ArrayBuilder cannot be serialized, because it can still be written; pass "
      "std::move(builder).Seal().");
  static_assert(
      Pointer<T> || View<T> || kShared || kBuilder,
      "tenure: this type cannot be serialized, because it is not a plain aggregate (public "
      "members, no constructor, no base); give it a hook: friend void "
      "TenureFields(auto& fields, T& self) { fields(self.a, self.b); }. If you cannot "
      "change it, specialize tenure::Serializer<T>.");

  template <class Out>
  static void Write(Out& /*out*/, const T& /*value*/) {}
  static T Read(Reader& /*in*/) { __builtin_unreachable(); }
};

template <class Out, class T>
void Write(Out& out, const T& value) {
  Codec<std::remove_cv_t<T>>::Write(out, value);
}

template <class T>
std::remove_cv_t<T> Read(Reader& in) {
  return Codec<std::remove_cv_t<T>>::Read(in);
}

// For the fields of an object that exists already. Only this can read a C array.
template <class T>
void ReadInto(Reader& in, T& value) {
  if constexpr (TriviallySerializable<T>) {
    std::memcpy(static_cast<void*>(std::addressof(value)), in.ReadBytes(sizeof(T)), sizeof(T));
  } else if constexpr (GetSerializationKind<T>() == SerializationKind::kFixedArray) {
    for (auto& element : value) detail::ReadInto(in, element);
  } else {
    value = detail::Read<T>(in);
  }
}

// The `fields` argument of a TenureFields hook.
template <class Out>
struct FieldWriter {
  template <class... Fields>
  void operator()(const Fields&... fields) const {
    (detail::Write(out, fields), ...);
  }
  Out& out;
};

struct FieldReader {
  template <class... Fields>
  void operator()(Fields&... fields) const {
    (detail::ReadInto(in, fields), ...);
  }
  Reader& in;
};

// A braced initializer evaluates the parts in order.
template <class T, class... Parts>
T ReadAndConstruct(Reader& in, TypeList<Parts...> /*parts*/) {
  return T{detail::Read<Parts>(in)...};
}

}  // namespace tenure::detail
