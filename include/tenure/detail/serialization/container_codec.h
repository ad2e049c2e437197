#pragma once

// The encoding of containers and container adaptors.

#include <tenure/detail/serialization/byte_stream.h>
#include <tenure/detail/serialization/codec_base.h>
#include <tenure/detail/serialization/type_traits.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <type_traits>
#include <utility>

namespace tenure::detail {

// The reader default-constructs a container's comparator and hasher.
template <class T>
concept HasStatefulComparator =
    (!std::is_empty_v<typename T::key_compare>) || (!std::is_empty_v<typename T::hasher>) ||
    (Adaptor<T> && !std::is_empty_v<typename T::value_compare>);

template <class T>
constexpr void CheckOrdering() {
  static_assert(
      !HasStatefulComparator<T>,
      "tenure: a container whose comparison or hash has state cannot be serialized; use a "
      "function object with no members.");
}

// A count, then the elements.
template <class T>
struct Codec<T, SerializationKind::kContainer> {
  using Element = typename T::value_type;
  static constexpr bool kIsContiguous = TriviallySerializable<Element> &&
                                        std::contiguous_iterator<typename T::const_iterator> &&
                                        requires(T& elements) { elements.resize(0); };

  template <class Out>
  static void Write(Out& out, const T& container) {
    CheckOrdering<T>();
    const auto count = static_cast<std::size_t>(std::ranges::distance(container));
    detail::WriteCount(out, count);
    if constexpr (kIsContiguous) {
      out.WriteBytes(container.data(), count * sizeof(Element));
    } else {
      out.Enter();
      for (const auto& element : container) detail::Write<Out, Element>(out, element);
      out.Leave();
    }
  }

  static T Read(Reader& in) {
    const std::uint64_t count = in.ReadCount();
    if constexpr (kIsContiguous) {
      return ReadContiguous(in.ReadElementBytes(count, sizeof(Element)), count);
    } else {
      if (count > in.remaining_bytes()) ThrowMalformed("it is truncated");
      T container;
      in.Enter();
      ReadElements(in, count, container);
      in.Leave();
      return container;
    }
  }

 private:
  static T ReadContiguous(const std::byte* bytes, std::size_t count) {
    if constexpr (alignof(Element) == 1) {
      return T(reinterpret_cast<const Element*>(bytes),
               reinterpret_cast<const Element*>(bytes) + count);
    } else {
      // resize() zero-fills new elements. In small chunks, they are overwritten while in cache.
      constexpr std::size_t kChunkElements = 16384 / sizeof(Element) + 1;
      T elements;
      elements.reserve(count);
      for (std::size_t copied_count = 0; copied_count < count; copied_count = elements.size()) {
        elements.resize(count - copied_count < kChunkElements ? count
                                                              : copied_count + kChunkElements);
        std::memcpy(static_cast<void*>(elements.data() + copied_count),
                    bytes + copied_count * sizeof(Element),
                    (elements.size() - copied_count) * sizeof(Element));
      }
      return elements;
    }
  }

  static void ReadElements(Reader& in, std::size_t count, T& container) {
    if constexpr (requires { container.reserve(count); }) {
      // An element may be far larger than its encoding, and `count` is untrusted.
      const std::size_t max_reservation = in.remaining_bytes() * 32 / sizeof(Element);
      container.reserve(count < max_reservation ? count : max_reservation);
    }
    for (; count > 0; --count) {
      if constexpr (requires { typename T::mapped_type; }) {
        auto key = detail::Read<typename T::key_type>(in);
        container.emplace_hint(container.end(), std::move(key),
                               detail::Read<typename T::mapped_type>(in));
      } else if constexpr (requires { typename T::key_type; }) {
        container.emplace_hint(container.end(), detail::Read<Element>(in));
      } else if constexpr (requires { container.before_begin(); }) {
        container.push_front(detail::Read<Element>(in));
      } else {
        container.push_back(detail::Read<Element>(in));
      }
    }
    if constexpr (requires { container.before_begin(); }) container.reverse();
  }
};

template <class T>
struct Codec<T, SerializationKind::kAdaptor> {
  // The standard gives each adaptor a protected member `c`.
  struct AdaptorAccess : T {
    static constexpr auto GetContainerMember() { return &AdaptorAccess::c; }
  };

  template <class Out>
  static void Write(Out& out, const T& adaptor) {
    CheckOrdering<T>();
    detail::Write(out, adaptor.*AdaptorAccess::GetContainerMember());
  }
  static T Read(Reader& in) {
    T adaptor;
    detail::ReadInto(in, adaptor.*AdaptorAccess::GetContainerMember());
    return adaptor;
  }
};

}  // namespace tenure::detail
