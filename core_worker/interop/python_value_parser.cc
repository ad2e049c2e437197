#include "core_worker/interop/python_value_parser.h"

#include <tenure/detail/python_value_format.h>

#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "core_worker/interop/pickle_parser.h"

namespace tenure::interop {

PythonValueParser::PythonValueParser(const detail::IncomingValue& value)
    : reader_(value), payload_size_(value.payload.size()) {
  const auto& magic = python::kValueMagic;
  if (payload_size_ != 0 &&
      std::memcmp(reader_.ReadBytes(magic.size()), magic.data(), magic.size()) != 0) {
    detail::ThrowMalformed("it is not a Python value");
  }
}

const PythonValue& PythonValueParser::ReadValue() {
  return payload_size_ == 0 ? *arena_.Add(PythonValue::None{}) : *ReadItem();
}

PythonValue* PythonValueParser::ReadItem() {
  using python::ValueTag;
  using Kind = PythonValue::Collection::Kind;
  const auto tag = static_cast<ValueTag>(reader_.ReadByte());
  switch (tag) {
    case ValueTag::kNone:
      return arena_.Add(PythonValue::None{});
    case ValueTag::kFalse:
    case ValueTag::kTrue:
      return arena_.Add(tag == ValueTag::kTrue);
    case ValueTag::kInteger:
    case ValueTag::kUnsigned:
      return arena_.Add(ReadInteger(reader_, sizeof(std::int64_t), tag == ValueTag::kInteger));
    case ValueTag::kFloat:
      return arena_.Add(ReadNumber<double>(reader_));
    case ValueTag::kString:
    case ValueTag::kCppString:
      return arena_.Add(ReadText(reader_, reader_.ReadCount()));
    case ValueTag::kBytes:
      return arena_.Add(ReadByteString(reader_, reader_.ReadCount()));
    case ValueTag::kRef:
      return arena_.Add(reader_.ReadRef());
    case ValueTag::kList:
      return ReadCollection(Kind::kList);
    case ValueTag::kTuple:
      return ReadCollection(Kind::kTuple);
    case ValueTag::kSet:
      return ReadCollection(Kind::kSet);
    case ValueTag::kDict:
      return ReadCollection(Kind::kDict);
    case ValueTag::kArray:
      return ReadArray();
    case ValueTag::kPickle:
      return ReadPickle();
    case ValueTag::kError:
      ThrowUnconvertible("the exception of a failed Python call");
    case ValueTag::kDependency:
      return arena_.Add(PythonValue::Dependency{});
  }
  detail::ThrowMalformed("an item has an invalid tag");
}

PythonValue* PythonValueParser::ReadCollection(PythonValue::Collection::Kind kind) {
  PythonValue::Collection collection{kind, {}};
  reader_.Enter();
  for (std::uint64_t count = reader_.ReadCount(); count > 0; --count) {
    collection.elements.push_back(ReadItem());
    if (kind == PythonValue::Collection::Kind::kDict) collection.elements.push_back(ReadItem());
  }
  reader_.Leave();
  return arena_.Add(std::move(collection));
}

PythonValue* PythonValueParser::ReadArray() {
  PythonValue::Array array;
  array.dtype = GetPlainDtype(reader_.ReadByte());
  array.rank = reader_.ReadByte();
  for (std::uint32_t i = 0; i < array.rank; ++i) reader_.ReadCount();
  array.bytes = ReadBuffer();
  return arena_.Add(array);
}

PythonValue* PythonValueParser::ReadPickle() {
  std::vector<detail::RefState*> refs;
  for (std::uint64_t count = reader_.ReadCount(); count > 0; --count) {
    refs.push_back(reader_.ReadRef());
  }
  std::vector<PythonValue::Bytes> buffers;
  for (std::uint64_t count = reader_.ReadCount(); count > 0; --count) {
    buffers.push_back(ReadBuffer());
  }
  return ParsePickle(ReadByteString(reader_, reader_.ReadCount()).data, refs, buffers, arena_);
}

PythonValue::Bytes PythonValueParser::ReadBuffer() {
  const std::uint64_t size = reader_.ReadCount();
  if (size > detail::kInlineLimit) {
    const detail::SharedBytes& array = reader_.ReadLargeArray();
    return {{array.data.get(), array.size}, &array};
  }
  reader_.ReadBytes((reader_.remaining_bytes() - payload_size_) % python::kBufferAlignment);
  return ReadByteString(reader_, size);
}

}  // namespace tenure::interop
