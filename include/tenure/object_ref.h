#pragma once

#include <tenure/detail/ref_base.h>
#include <tenure/ids.h>

#include <cstddef>

namespace tenure {

// A counted reference to an immutable value of type T, which may not exist yet. The object lives
// while any ref to it does, in any process. A default or moved-from ref is null. As with
// shared_ptr, threads may share an object freely, but not write to one ObjectRef at once.
//
// It has Id(), Reset(), an explicit conversion to bool, comparisons and std::hash.
template <class T>
class ObjectRef : public detail::RefBase<ObjectRef<T>> {
 public:
  using element_type = T;

  ObjectRef() = default;
};

}  // namespace tenure

template <class T>
struct std::hash<tenure::ObjectRef<T>> {
  std::size_t operator()(const tenure::ObjectRef<T>& ref) const noexcept {
    return std::hash<tenure::ObjectId>{}(ref.Id());
  }
};
