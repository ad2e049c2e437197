#pragma once

// A Python value as a graph, which a process with no interpreter can inspect.

#include <tenure/detail/handle.h>
#include <tenure/detail/serialization/byte_stream.h>
#include <tenure/detail/shared_bytes.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core_worker/interop/cpp_type.h"

namespace tenure::interop {

// It points into the IncomingValue that it was parsed from. A pickle may share nodes, or form a
// cycle, so only a CppType may drive a recursion over it.
struct PythonValue {
  struct None {};
  using Integer = __int128_t;
  struct Text {
    std::string_view utf8;
  };
  struct Bytes {
    std::span<const std::byte> data;
    const detail::SharedBytes* large_array = nullptr;  // set if `data` is outside the payload
  };
  struct Collection {
    enum class Kind : std::uint8_t { kList, kTuple, kSet, kDict };
    Kind kind;
    std::vector<PythonValue*> elements;  // a dict's keys alternate with its values
  };
  struct Array {
    Bytes bytes;
    NumberType dtype;
    std::uint32_t rank = 0;
  };
  // An argument that stands for the value of the call's next dependency.
  struct Dependency {};
  // A function or a class, which a pickle calls to construct a value.
  enum class Global : std::uint8_t {
    kRestoreRef,
    kDtype,
    kScalar,
    kFromBuffer,
    kReconstruct,
    kNdarray,
  };

  template <class T>
  [[nodiscard]] const T* GetIf() const {
    return std::get_if<T>(&data);
  }
  // Returns "a str", or "a 2-dimensional float32 array".
  [[nodiscard]] std::string Describe() const;

  std::variant<None, bool, Integer, double, Text, Bytes, detail::RefState*, Collection, Array,
               Dependency, Global, NumberType>
      data;
};

// Owns the nodes of one graph.
class PythonValueArena {
 public:
  template <class T>
  PythonValue* Add(T data) {
    PythonValue& value = values_.emplace_back();
    value.data.emplace<T>(std::move(data));
    return &value;
  }

 private:
  std::deque<PythonValue> values_;
};

// Throws TypeMismatchError for `description`, a value that no CppType accepts.
[[noreturn]] void ThrowUnconvertible(const std::string& description);

template <class Number>
Number ReadNumber(detail::Reader& reader) {
  Number number{};
  std::memcpy(&number, reader.ReadBytes(sizeof(number)), sizeof(number));
  return number;
}

// Reads a little-endian integer of `size` bytes, at most 15.
PythonValue::Integer ReadInteger(detail::Reader& reader, std::size_t size, bool is_signed);

inline PythonValue::Text ReadText(detail::Reader& reader, std::size_t size) {
  return {{reinterpret_cast<const char*>(reader.ReadBytes(size)), size}};
}

inline PythonValue::Bytes ReadByteString(detail::Reader& reader, std::size_t size) {
  return {{reader.ReadBytes(size), size}};
}

}  // namespace tenure::interop
