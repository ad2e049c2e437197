#pragma once

#include <tenure/call_site.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/serialization/type_traits.h>
#include <tenure/detail/shared_bytes.h>
#include <tenure/errors.h>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

namespace tenure {

// Immutable, shared elements of a trivially copyable type, 64-byte aligned. A large Array is read
// in place from the node's shared memory. Its bytes stay valid for as long as any copy of the
// Array lives, even after every ref and the Runtime are gone. Copying an Array copies no element.
// It converts to std::span<const T>.
template <class T>
class Array {
 public:
  using value_type = T;
  using size_type = std::size_t;
  using const_iterator = const T*;
  using iterator = const_iterator;

  Array() = default;
  // Copies `elements`, once. Throws ObjectStoreFullError or OutOfDiskError.
  explicit Array(std::span<const T> elements, CallSite site = CallSite())
      : bytes_(detail::CopyBytes(std::as_bytes(elements), site)) {
    detail::CheckArrayElement<T>();
  }
  Array(const Array&) = default;
  Array& operator=(const Array&) = default;
  Array(Array&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Array& operator=(Array&& other) noexcept {
    bytes_ = std::exchange(other.bytes_, {});
    return *this;
  }
  ~Array() = default;

  [[nodiscard]] const T* data() const noexcept {
    return reinterpret_cast<const T*>(bytes_.data.get());
  }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size / sizeof(T); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return bytes_.size; }
  [[nodiscard]] bool empty() const noexcept { return bytes_.size == 0; }
  [[nodiscard]] const T* begin() const noexcept { return data(); }
  [[nodiscard]] const T* end() const noexcept { return data() + size(); }
  [[nodiscard]] std::span<const T> span() const noexcept { return {data(), size()}; }

  const T& operator[](std::size_t index) const noexcept { return data()[index]; }
  [[nodiscard]] const T& front() const noexcept { return *begin(); }
  [[nodiscard]] const T& back() const noexcept { return *(end() - 1); }
  // Throws std::out_of_range.
  [[nodiscard]] const T& at(std::size_t index) const {
    if (index >= size()) throw std::out_of_range("tenure::Array::at: the index is past the end");
    return data()[index];
  }

  // Compares the elements.
  friend bool operator==(const Array& a, const Array& b)
    requires std::equality_comparable<T>
  {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  friend struct detail::PrivateAccess;

  detail::SharedBytes bytes_;
};

namespace detail {

// Returns an Array that does not own `elements`, for writing them to a value with a single copy.
template <class T>
Array<T> BorrowArray(std::span<const T> elements) {
  Array<T> array;
  const std::span<const std::byte> bytes = std::as_bytes(elements);
  PrivateAccess::GetBytes(array) = {{std::shared_ptr<void>(), bytes.data()}, bytes.size()};
  return array;
}

}  // namespace detail

struct Uninitialized {
  explicit Uninitialized() = default;
};
inline constexpr Uninitialized kUninitialized{};

// An Array that is still being written, already in its final place. Dropping it unsealed gives
// the space back.
template <class T>
class ArrayBuilder {
 public:
  using value_type = T;
  using size_type = std::size_t;
  using iterator = T*;

  // `size` elements whose bytes are zero. Throws ObjectStoreFullError or OutOfDiskError.
  explicit ArrayBuilder(std::size_t size, CallSite site = CallSite())
      : bytes_(detail::AllocateZeroed(GetByteSize(size), site)) {
    detail::CheckArrayElement<T>();
  }
  // The same, without the zeroing. Write every element before Seal: the bytes may be those of a
  // freed object.
  ArrayBuilder(std::size_t size, Uninitialized /*tag*/, CallSite site = CallSite())
      : bytes_(detail::AllocateUninitialized(GetByteSize(size), site)) {
    detail::CheckArrayElement<T>();
  }
  ArrayBuilder(const ArrayBuilder&) = delete;
  ArrayBuilder& operator=(const ArrayBuilder&) = delete;
  ArrayBuilder(ArrayBuilder&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  ArrayBuilder& operator=(ArrayBuilder&& other) noexcept {
    bytes_ = std::exchange(other.bytes_, {});
    return *this;
  }
  ~ArrayBuilder() = default;

  [[nodiscard]] T* data() const noexcept { return reinterpret_cast<T*>(bytes_.data); }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.sealed.size / sizeof(T); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return bytes_.sealed.size; }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  [[nodiscard]] T* begin() const noexcept { return data(); }
  [[nodiscard]] T* end() const noexcept { return data() + size(); }
  [[nodiscard]] std::span<T> span() const noexcept { return {data(), size()}; }
  T& operator[](std::size_t index) const noexcept { return data()[index]; }

  // Copies nothing, and leaves the builder empty. Pointers into it must not be written through
  // afterwards.
  [[nodiscard]] Array<T> Seal() && noexcept {
    Array<T> array;
    detail::PrivateAccess::GetBytes(array) = detail::SealBytes(std::exchange(bytes_, {}));
    return array;
  }

  template <bool kMoved = false>
  Array<T> Seal() const& {
    static_assert(kMoved,
                  "tenure: sealing uses up the builder, so write std::move(builder).Seal().");
    return {};
  }

 private:
  static std::size_t GetByteSize(std::size_t size) {
    if (size > PTRDIFF_MAX / sizeof(T)) {
      throw ObjectStoreFullError("No store can hold an ArrayBuilder of " + std::to_string(size) +
                                 " elements. Check that the size is not negative.");
    }
    return size * sizeof(T);
  }

  detail::WritableBytes bytes_;
};

}  // namespace tenure
