#pragma once

#include <tenure/detail/backend.h>
#include <tenure/detail/python_value_format.h>
#include <tenure/detail/serialization/byte_stream.h>

#include <cstddef>
#include <string_view>

#include "python/src/interpreter.h"

namespace tenure::python {

// Parses one payload in the format of python_value_format.h. Needs the GIL. Throws Error if the
// payload is malformed.
class ValueDecoder {
 public:
  // Throws TypeMismatchError unless the payload starts with kValueMagic.
  explicit ValueDecoder(const detail::IncomingValue& value);

  ValueTag ReadTag() { return static_cast<ValueTag>(reader_.ReadByte()); }
  nb::object ReadValue() { return ReadValue(ReadTag()); }
  // For an item whose tag has been read.
  nb::object ReadValue(ValueTag tag);
  // A count, and that many bytes. The result points into the payload.
  std::string_view ReadSizedBytes();
  detail::Reader& reader() { return reader_; }

 private:
  nb::object ReadSequence(bool is_list);
  nb::object ReadDict();
  nb::object ReadCppString();
  nb::object ReadArray();
  nb::object ReadPickle();
  nb::object ReadBuffer();

  detail::Reader reader_;
  const std::size_t payload_size_;
  const detail::SharedBytes* const stored_payload_;
};

// An empty payload, such as that of a finished stream or a ready placement group, is None.
inline nb::object DecodeValue(const detail::IncomingValue& value) {
  if (value.payload.empty()) return nb::none();
  return ValueDecoder(value).ReadValue();
}

void BindValueDecoder(nb::module_& module);

}  // namespace tenure::python
