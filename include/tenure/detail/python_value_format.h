#pragma once

// The payload of a Python value is kValueMagic and one item. An item is a ValueTag and its data.
// Counts, refs and large arrays are written as in tenure/detail/serialization/byte_stream.h.
//
// A buffer is its size. One over detail::kInlineLimit is then the value's next large array. The
// bytes of any other follow, at a multiple of kBufferAlignment from the start of the payload.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tenure::python {

// Distinguishes Python values from C++ values, which have no header. The last byte is a version.
inline constexpr std::array<std::uint8_t, 4> kValueMagic{0xf7, 'P', 'Y', 1};
inline constexpr std::size_t kBufferAlignment = 64;
// NumPy's character for each dtype index.
inline constexpr std::string_view kDtypeCodes = "dflB?bhHiILqQeFD";

enum class ValueTag : std::uint8_t {
  kNone,
  kFalse,
  kTrue,
  kInteger,     // 8 bytes
  kFloat,       // 8 bytes
  kString,      // a count, and UTF-8
  kBytes,       // a count, and the bytes
  kRef,         // the value's next ref
  kList,        // a count, and that many items
  kTuple,       // the same
  kArray,       // a NumPy array: its dtype's index, its rank, each dimension, and a buffer
  kPickle,      // a count of refs, a count of buffers, the buffers, a count, and the pickle
  kError,       // an item, which is a serialized exception that reading the value raises
  kDependency,  // only as an argument: the value of the call's next dependency
  // Only the conversion of a C++ value writes these.
  kUnsigned,   // 8 bytes
  kCppString,  // a count, and the bytes: a str if they are valid UTF-8, and bytes otherwise
  kSet,        // a count, and that many items
  kDict,       // a count, and that many pairs of a key and a value
};

}  // namespace tenure::python
