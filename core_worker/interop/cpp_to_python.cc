#include "core_worker/interop/cpp_to_python.h"

#include <tenure/detail/python_value_format.h>

#include <cstddef>
#include <cstdint>

#include "core_worker/interop/python_value.h"

namespace tenure::interop {
namespace {

using python::ValueTag;

class PythonValueWriter {
 public:
  PythonValueWriter(detail::Reader& input, RefConverter convert_ref, ValueBuffer& output)
      : input_(input), convert_ref_(convert_ref), output_(output) {}

  // With `is_key`, sequences and sets become tuples, which are hashable.
  void Write(const CppType& type, bool is_key) {
    switch (type.kind) {
      case CppType::Kind::kVoid:
        return WriteTag(ValueTag::kNone);
      case CppType::Kind::kNumber:
        return WriteNumber(type.number);
      case CppType::Kind::kString:
        return WriteByteString(ValueTag::kCppString);
      case CppType::Kind::kSequence:
        if (type.IsByteSequence()) return WriteByteString(ValueTag::kBytes);
        return WriteElements(is_key ? ValueTag::kTuple : ValueTag::kList, type, is_key);
      case CppType::Kind::kSet:
        return WriteElements(is_key ? ValueTag::kTuple : ValueTag::kSet, type, /*is_key=*/true);
      case CppType::Kind::kMap:
        return WriteElements(ValueTag::kDict, type, /*is_key=*/true);
      case CppType::Kind::kOptional:
        if (!input_.ReadBool()) return WriteTag(ValueTag::kNone);
        return Write(type.arguments[0], is_key);
      case CppType::Kind::kTuple:
        WriteTag(ValueTag::kTuple);
        detail::WriteCount(output_, type.arguments.size());
        for (const CppType& element : type.arguments) Write(element, is_key);
        return;
      case CppType::Kind::kArray:
        return WriteArray(type.number);
      case CppType::Kind::kRef:
        if (!input_.ReadBool()) return WriteTag(ValueTag::kNone);
        WriteTag(ValueTag::kRef);
        return output_.AddRef(convert_ref_(input_.ReadRef(), type.arguments[0]));
    }
  }

 private:
  void WriteTag(ValueTag tag) { detail::WriteByte(output_, static_cast<std::uint8_t>(tag)); }

  void WriteNumber(NumberType type) {
    if (type.kind == 'b') return WriteTag(input_.ReadBool() ? ValueTag::kTrue : ValueTag::kFalse);
    if (type.kind == 'f') {
      const double number =
          type.size == sizeof(float) ? ReadNumber<float>(input_) : ReadNumber<double>(input_);
      WriteTag(ValueTag::kFloat);
      return output_.WriteBytes(&number, sizeof(number));
    }
    const PythonValue::Integer number = ReadInteger(input_, type.size, type.kind == 'i');
    WriteTag(number > INT64_MAX ? ValueTag::kUnsigned : ValueTag::kInteger);
    output_.WriteBytes(&number, sizeof(std::int64_t));
  }

  void WriteByteString(ValueTag tag) {
    const std::uint64_t size = input_.ReadCount();
    WriteTag(tag);
    detail::WriteCount(output_, size);
    output_.WriteBytes(input_.ReadBytes(size), size);
  }

  // Every element takes at least one byte, so the input bounds the loop.
  void WriteElements(ValueTag tag, const CppType& type, bool is_key) {
    const std::uint64_t count = input_.ReadCount();
    WriteTag(tag);
    detail::WriteCount(output_, count);
    for (std::uint64_t i = 0; i < count; ++i) {
      Write(type.arguments[0], is_key);
      if (tag == ValueTag::kDict) Write(type.arguments[1], /*is_key=*/false);
    }
  }

  void WriteArray(NumberType dtype) {
    const std::uint64_t size = input_.ReadCount();
    if (size % dtype.size != 0) detail::ThrowMalformed("an array has the wrong size");
    WriteTag(ValueTag::kArray);
    detail::WriteByte(output_, GetPlainDtypeIndex(dtype));
    detail::WriteByte(output_, 1);  // the rank
    detail::WriteCount(output_, size / dtype.size);
    detail::WriteCount(output_, size);
    if (size <= detail::kInlineLimit) {
      output_.WritePadding(python::kBufferAlignment);
      return output_.WriteBytes(input_.ReadBytes(size), size);
    }
    const detail::SharedBytes& array = input_.ReadLargeArray();
    if (array.size != size) detail::ThrowMalformed("an array has the wrong size");
    output_.AddLargeArray(array);
  }

  detail::Reader& input_;
  const RefConverter convert_ref_;
  ValueBuffer& output_;
};

}  // namespace

ValueBuffer ConvertToPython(detail::Reader& input, const CppType& type, RefConverter convert_ref) {
  ValueBuffer output;
  output.WriteBytes(python::kValueMagic.data(), python::kValueMagic.size());
  PythonValueWriter(input, convert_ref, output).Write(type, /*is_key=*/false);
  return output;
}

}  // namespace tenure::interop
