#pragma once

// The encoding of each SerializationKind. Every value takes at least one byte, so a count can
// be checked against the remaining bytes before anything is allocated for it.

#include <tenure/array.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/serialization/byte_stream.h>
#include <tenure/detail/serialization/codec_base.h>
#include <tenure/detail/serialization/container_codec.h>
#include <tenure/detail/serialization/protobuf.h>
#include <tenure/detail/serialization/reflection.h>
#include <tenure/detail/serialization/type_traits.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

namespace tenure::detail {

template <class T>
struct Codec<T, SerializationKind::kTrivial> {
  template <class Out>
  static void Write(Out& out, const T& value) {
    out.WriteBytes(std::addressof(value), sizeof(T));
  }
  static auto Read(Reader& in) {
    T value;
    detail::ReadInto(in, value);
    return value;
  }
};

template <>
struct Codec<bool> {
  template <class Out>
  static void Write(Out& out, bool value) {
    detail::WriteByte(out, value ? 1 : 0);
  }
  static bool Read(Reader& in) { return in.ReadBool(); }
};

template <class T>
struct Codec<T, SerializationKind::kEmpty> {
  template <class Out>
  static void Write(Out& out, const T& /*value*/) {
    detail::WriteByte(out, 0);
  }
  static T Read(Reader& in) {
    in.ReadByte();
    return T();
  }
};

// A constructor's argument is serialized as its own type, and nullopt_t has no default constructor.
template <>
struct Codec<std::nullopt_t> {
  template <class Out>
  static void Write(Out& out, std::nullopt_t /*value*/) {
    detail::WriteByte(out, 0);
  }
  static std::nullopt_t Read(Reader& in) {
    in.ReadByte();
    return std::nullopt;
  }
};

// A flag for "not null". The ref itself is the next one in the table.
template <class T>
struct Codec<T, SerializationKind::kRef> {
  template <class Out>
  static void Write(Out& out, const T& ref) {
    RefState* state = PrivateAccess::GetHandle(ref).state();
    detail::Write(out, state != nullptr);
    if (state != nullptr) out.AddRef(state);
  }
  static T Read(Reader& in) {
    return PrivateAccess::WrapHandle<T>(Handle(in.ReadBool() ? in.ReadRef() : nullptr));
  }
};

// A size in bytes. A small array's bytes follow; a large array is the next one in the table.
template <class T>
struct Codec<Array<T>, SerializationKind::kArray> {
  template <class Out>
  static void WriteSmall(Out& out, std::span<const T> elements) {
    CheckArrayElement<T>();
    detail::WriteCount(out, elements.size_bytes());
    out.WriteBytes(elements.data(), elements.size_bytes());
  }
  template <class Out>
  static void Write(Out& out, const Array<T>& array) {
    if (array.size_bytes() <= kInlineLimit) return WriteSmall(out, array.span());
    detail::WriteCount(out, array.size_bytes());
    out.AddLargeArray(PrivateAccess::GetBytes(array));
  }
  static Array<T> Read(Reader& in) {
    CheckArrayElement<T>();
    const std::uint64_t size = in.ReadCount();
    Array<T> array;
    SharedBytes& bytes = PrivateAccess::GetBytes(array);
    if (size > kInlineLimit) {
      bytes = in.ReadLargeArray();
    } else if (size > 0) {
      bytes = CopyBytes({in.ReadBytes(size), size}, CallSite());
    }
    if (bytes.size != size || size % sizeof(T) != 0) ThrowMalformed("an array has the wrong size");
    return array;
  }
};

template <class T>
struct Codec<T, SerializationKind::kFixedArray> {
  template <class Out>
  static void Write(Out& out, const T& elements) {
    for (const auto& element : elements) detail::Write(out, element);
  }
  static auto Read(Reader& in) {
    if constexpr (std::is_default_constructible_v<T> && std::is_move_assignable_v<T>) {
      T elements;
      detail::ReadInto(in, elements);
      return elements;
    } else {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return detail::ReadAndConstruct<T>(in, TypeList<std::tuple_element_t<I, T>...>{});
      }(std::make_index_sequence<std::tuple_size_v<T>>{});
    }
  }
};

template <template <class...> class Tuple, class... Parts>
struct Codec<Tuple<Parts...>, SerializationKind::kTuple> {
  static_assert(
      !(std::is_reference_v<Parts> || ...),
      "tenure: a tuple of references cannot be serialized; use std::make_tuple, not std::tie.");

  template <class Out>
  static void Write(Out& out, const Tuple<Parts...>& tuple) {
    std::apply(FieldWriter<Out>{out}, tuple);
  }
  static Tuple<Parts...> Read(Reader& in) {
    return detail::ReadAndConstruct<Tuple<Parts...>>(in, TypeList<Parts...>{});
  }
};

template <class T>
struct Codec<std::optional<T>, SerializationKind::kOptional> {
  template <class Out>
  static void Write(Out& out, const std::optional<T>& optional) {
    detail::Write(out, optional.has_value());
    if (optional.has_value()) detail::Write(out, *optional);
  }
  static std::optional<T> Read(Reader& in) {
    if (!in.ReadBool()) return std::nullopt;
    return std::optional<T>(std::in_place, detail::Read<T>(in));
  }
};

template <class... Alternatives>
struct Codec<std::variant<Alternatives...>, SerializationKind::kVariant> {
  using Variant = std::variant<Alternatives...>;

  template <class Out>
  static void Write(Out& out, const Variant& variant) {
    if (variant.valueless_by_exception())
      ThrowUsageError("A valueless std::variant cannot be sent.");
    detail::WriteCount(out, variant.index());
    std::visit(FieldWriter<Out>{out}, variant);
  }
  static Variant Read(Reader& in) { return ReadAlternative<0>(in, in.ReadCount()); }

 private:
  template <std::size_t I>
  static Variant ReadAlternative(Reader& in, std::uint64_t index) {
    if (index == I) {
      return Variant(std::in_place_index<I>,
                     detail::Read<std::variant_alternative_t<I, Variant>>(in));
    }
    if constexpr (I + 1 < sizeof...(Alternatives)) return ReadAlternative<I + 1>(in, index);
    ThrowMalformed("a variant's index is out of range");
  }
};

template <class T, class Deleter>
struct Codec<std::unique_ptr<T, Deleter>, SerializationKind::kUniquePtr> {
  static_assert(std::is_same_v<Deleter, std::default_delete<T>> && !std::is_array_v<T> &&
                    (!std::is_polymorphic_v<T> || std::is_final_v<T>),
                "tenure: a unique_ptr to an array, to a base class or with its own deleter cannot "
                "be serialized, because its type does not say what it points to.");

  template <class Out>
  static void Write(Out& out, const std::unique_ptr<T>& pointer) {
    detail::Write(out, pointer != nullptr);
    if (pointer == nullptr) return;
    out.Enter();
    detail::Write(out, *pointer);
    out.Leave();
  }
  static std::unique_ptr<T> Read(Reader& in) {
    if (!in.ReadBool()) return nullptr;
    in.Enter();
    auto pointer = std::make_unique<T>(detail::Read<T>(in));
    in.Leave();
    return pointer;
  }
};

template <class T>
struct Codec<T, SerializationKind::kBitset> {
  template <class Out>
  static void Write(Out& out, const T& bits) {
    detail::Write(out, bits.to_string());
  }
  static T Read(Reader& in) {
    const auto digits = detail::Read<std::string>(in);
    if (digits.find_first_not_of("01") != std::string::npos) ThrowMalformed("a bit is not 0 or 1");
    return T(digits);
  }
};

template <class T>
struct Codec<T, SerializationKind::kPath> {
  template <class Out>
  static void Write(Out& out, const T& path) {
    detail::Write(out, path.native());
  }
  static T Read(Reader& in) { return T(detail::Read<typename T::string_type>(in)); }
};

template <class T>
struct Codec<T, SerializationKind::kSerializer> {
  static constexpr bool kIsValid = requires(const T& value) {
    { Serializer<T>::Decode(Serializer<T>::Encode(value)) } -> std::convertible_to<T>;
    requires !std::is_same_v<EncodedType<T>, T>;
  };
  static_assert(kIsValid,
                "tenure: a Serializer<T> needs static Encoded Encode(const T&) and static T "
                "Decode(Encoded), where Encoded is another serializable type.");

  template <class Out>
  static void Write(Out& out, const T& value) {
    if constexpr (kIsValid) {
      const auto encode = [&value]() -> EncodedType<T> { return Serializer<T>::Encode(value); };
      detail::Write(out, out.EncodeOnce(encode));
    }
  }
  static T Read(Reader& in) {
    if constexpr (kIsValid) return Serializer<T>::Decode(detail::Read<EncodedType<T>>(in));
    __builtin_unreachable();
  }
};

// A hook takes `self` as mutable, so that one function both reads and writes. Write does not modify
// it.
template <class T>
struct Codec<T, SerializationKind::kFieldsHook> {
  static_assert(std::is_default_constructible_v<T>,
                "tenure: a class with a TenureFields hook needs a public default constructor, "
                "because the reader fills in an object that exists already.");

  template <class Out>
  static void Write(Out& out, const T& value) {
    detail::WriteByte(out, 0);  // the hook may list nothing
    FieldWriter<Out> fields{out};
    TenureFields(fields, const_cast<T&>(value));
  }
  static T Read(Reader& in) {
    in.ReadByte();
    T value = T();
    FieldReader fields{in};
    TenureFields(fields, value);
    return value;
  }
};

template <class T>
struct Codec<T, SerializationKind::kAggregate> {
  template <class Out>
  static void Write(Out& out, const T& value) {
    // Mutable, so that a bit-field fails to compile instead of binding to a temporary.
    detail::VisitFields(const_cast<T&>(value), FieldWriter<Out>{out});
  }
  static T Read(Reader& in) {
    if constexpr (HasCArray(FieldTypes<T>{})) {
      T value{};
      detail::VisitFields(value, FieldReader{in});
      return value;
    } else {
      return detail::ReadAndConstruct<T>(in, FieldTypes<T>{});
    }
  }

 private:
  template <class... Fields>
  static constexpr bool HasCArray(TypeList<Fields...> /*fields*/) {
    return (std::is_array_v<Fields> || ...);
  }
};

// Returns send(OutgoingValue) for `value`.
template <class T, class Send>
auto Encode(const T& value, const Send& send) {
  return detail::WithEncoding([&value](auto& out) { detail::Write(out, value); }, send);
}

// Throws Error unless `value` is exactly one T.
template <class T>
T Decode(const IncomingValue& value) {
  Reader in(value);
  T decoded = detail::Read<T>(in);
  in.Finish();
  return decoded;
}

}  // namespace tenure::detail
