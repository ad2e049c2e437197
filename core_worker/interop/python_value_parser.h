#pragma once

#include <tenure/detail/backend.h>
#include <tenure/detail/serialization/byte_stream.h>

#include <cstddef>

#include "core_worker/interop/python_value.h"

namespace tenure::interop {

// Parses the items of a payload in the format of tenure/detail/python_value_format.h. Throws
// TypeMismatchError for a value that no CppType accepts, and Error if the payload is malformed.
class PythonValueParser {
 public:
  // What `value` points to must outlive the parser. An empty payload is one None.
  explicit PythonValueParser(const detail::IncomingValue& value);

  // The result lasts as long as the parser.
  const PythonValue& ReadValue();
  // Throws Error unless everything has been read.
  void Finish() const { reader_.Finish(); }

 private:
  PythonValue* ReadItem();
  PythonValue* ReadCollection(PythonValue::Collection::Kind kind);
  PythonValue* ReadArray();
  PythonValue* ReadPickle();
  PythonValue::Bytes ReadBuffer();

  detail::Reader reader_;
  const std::size_t payload_size_;
  PythonValueArena arena_;
};

}  // namespace tenure::interop
