#pragma once

#include <tenure/detail/handle.h>
#include <tenure/ids.h>

#include <compare>
#include <span>
#include <type_traits>
#include <utility>

namespace tenure::detail {

// The base of ObjectRef and ActorHandle. `Self` prevents comparing refs of different types.
template <class Self>
class RefBase {
 public:
  // All zero if null.
  [[nodiscard]] ObjectId Id() const noexcept { return handle_.id(); }
  // Releases the reference, and becomes null.
  void Reset() noexcept { handle_.Reset(); }
  explicit operator bool() const noexcept { return handle_.state() != nullptr; }

  friend bool operator==(const Self& a, const Self& b) noexcept { return a.Id() == b.Id(); }
  friend std::strong_ordering operator<=>(const Self& a, const Self& b) noexcept {
    return a.Id() <=> b.Id();
  }

 private:
  friend struct PrivateAccess;

  Handle handle_;
};

// Gives the library access to the private members of the public types.
struct PrivateAccess {
  template <class Ref>
  static const Handle& GetHandle(const RefBase<Ref>& ref) noexcept {
    return ref.handle_;
  }

  template <class Ref>
  static std::span<const Handle> GetHandles(const Ref* refs, std::size_t count) noexcept {
    static_assert(sizeof(Ref) == sizeof(Handle) && std::is_standard_layout_v<Ref>);
    return {reinterpret_cast<const Handle*>(refs), count};
  }

  template <class Ref>
  static Ref WrapHandle(Handle handle) noexcept {
    Ref ref;
    ref.handle_ = std::move(handle);
    return ref;
  }

  template <class ArrayType>
  static auto& GetBytes(ArrayType& array) noexcept {
    return array.bytes_;
  }
};

}  // namespace tenure::detail
