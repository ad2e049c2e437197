#pragma once

#include <tenure/detail/backend.h>
#include <tenure/detail/function_ref.h>
#include <tenure/detail/handle.h>
#include <tenure/detail/shared_bytes.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core_worker/interop/cpp_type.h"

namespace tenure::interop {

// Returns a ref to the value of `ref`, of C++ type `type`, in the other language's format.
using RefConverter =
    detail::FunctionRef<detail::Handle(detail::RefState* ref, const CppType& type)>;

// A serialized value that owns its payload, its refs and its large arrays.
class ValueBuffer {
 public:
  void WriteBytes(const void* data, std::size_t size) {
    payload_.append(static_cast<const char*>(data), size);
  }
  void WritePadding(std::size_t alignment) { payload_.append(-payload_.size() % alignment, '\0'); }
  void AddRef(detail::Handle ref) {
    refs_.push_back(ref.state());
    handles_.push_back(std::move(ref));
  }
  void AddLargeArray(detail::SharedBytes array) { arrays_.push_back(std::move(array)); }

  // Valid until the buffer changes.
  [[nodiscard]] detail::IncomingValue GetView() const {
    return {std::as_bytes(std::span(payload_)), refs_, arrays_};
  }

 private:
  std::string payload_;
  std::vector<detail::RefState*> refs_;
  std::vector<detail::Handle> handles_;
  std::vector<detail::SharedBytes> arrays_;
};

// Returns send(OutgoingValue) for `value`.
template <class Send>
auto SendValue(const detail::IncomingValue& value, const Send& send) {
  const auto write = [&value](std::byte* payload) { std::ranges::copy(value.payload, payload); };
  return send(detail::OutgoingValue{value.payload.size(), write, value.refs, value.arrays});
}

}  // namespace tenure::interop
