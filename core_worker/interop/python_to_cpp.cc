#include "core_worker/interop/python_to_cpp.h"

#include <absl/strings/escaping.h>
#include <tenure/errors.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace tenure::interop {
namespace {

class CppValueWriter {
 public:
  CppValueWriter(RefConverter convert_ref, ValueBuffer& output)
      : convert_ref_(convert_ref), output_(output) {}

  void Write(const PythonValue& value, const CppType& type) {
    if (!TryWrite(value, type)) ThrowMismatch(DescribeExpected(type), value.Describe());
  }

 private:
  using Collection = PythonValue::Collection;

  // An element that is being written, or a dict's value.
  struct PathStep {
    std::size_t index;
    const PythonValue* key;  // null unless it is a dict's value
  };

  // Each TryWrite function returns false if `value` has the wrong Python type.
  bool TryWrite(const PythonValue& value, const CppType& type) {
    switch (type.kind) {
      case CppType::Kind::kVoid:
        return true;
      case CppType::Kind::kNumber:
        return TryWriteNumber(value, type);
      case CppType::Kind::kString:
        return TryWriteString(value);
      case CppType::Kind::kSequence:
        return TryWriteContiguous(value, type) || TryWriteElements(value, type);
      case CppType::Kind::kSet:
      case CppType::Kind::kTuple:
        return TryWriteElements(value, type);
      case CppType::Kind::kMap:
        return TryWriteMap(value, type);
      case CppType::Kind::kOptional: {
        const bool has_value = value.GetIf<PythonValue::None>() == nullptr;
        detail::WriteByte(output_, has_value ? 1 : 0);
        return !has_value || TryWrite(value, type.arguments[0]);
      }
      case CppType::Kind::kArray:
        return TryWriteArray(value, type);
      case CppType::Kind::kRef:
        return TryWriteRef(value, type);
    }
    return false;
  }

  bool TryWriteNumber(const PythonValue& value, const CppType& type) {
    const auto* const integer = value.GetIf<PythonValue::Integer>();
    if (type.number.kind == 'b') {
      const bool* const flag = value.GetIf<bool>();
      if (flag != nullptr) detail::WriteByte(output_, *flag ? 1 : 0);
      return flag != nullptr;
    }
    if (type.number.kind != 'f') {
      if (integer != nullptr) WriteInteger(*integer, type);
      return integer != nullptr;
    }
    const auto* const real = value.GetIf<double>();
    if (real == nullptr && integer == nullptr) return false;
    WriteReal(real != nullptr ? *real : static_cast<double>(*integer), type);
    return true;
  }

  void WriteInteger(PythonValue::Integer number, const CppType& type) {
    const bool is_signed = type.number.kind == 'i';
    const int value_bit_count = 8 * type.number.size - (is_signed ? 1 : 0);
    const PythonValue::Integer max = (PythonValue::Integer{1} << value_bit_count) - 1;
    const PythonValue::Integer min = is_signed ? -max - 1 : 0;
    if (number < min || number > max) {
      ThrowMismatch(type.name + ", from " + std::to_string(static_cast<std::int64_t>(min)) +
                        " to " + std::to_string(static_cast<std::uint64_t>(max)),
                    "an int outside that range");
    }
    output_.WriteBytes(&number, type.number.size);
  }

  void WriteReal(double number, const CppType& type) {
    if (type.number.size == sizeof(double)) return output_.WriteBytes(&number, sizeof(number));
    if (std::isfinite(number) && std::abs(number) > std::numeric_limits<float>::max()) {
      ThrowMismatch(type.name, "a number whose magnitude exceeds 3.4e38");
    }
    const auto narrowed = static_cast<float>(number);
    output_.WriteBytes(&narrowed, sizeof(narrowed));
  }

  bool TryWriteString(const PythonValue& value) {
    if (const auto* text = value.GetIf<PythonValue::Text>()) {
      WriteCountedBytes(std::as_bytes(std::span(text->utf8)), 1);
      return true;
    }
    const auto* const bytes = value.GetIf<PythonValue::Bytes>();
    if (bytes != nullptr) WriteCountedBytes(bytes->data, 1);
    return bytes != nullptr;
  }

  bool TryWriteContiguous(const PythonValue& value, const CppType& type) {
    if (const auto* bytes = value.GetIf<PythonValue::Bytes>()) {
      if (type.IsByteSequence()) WriteCountedBytes(bytes->data, 1);
      return type.IsByteSequence();
    }
    const CppType& element = type.arguments[0];
    if (element.kind != CppType::Kind::kNumber) return false;
    const PythonValue::Bytes* const bytes = FindArrayBytes(value, element.number);
    if (bytes != nullptr) WriteCountedBytes(bytes->data, element.number.size);
    return bytes != nullptr;
  }

  bool TryWriteElements(const PythonValue& value, const CppType& type) {
    const auto* const collection = value.GetIf<Collection>();
    if (collection == nullptr || collection->kind == Collection::Kind::kDict) return false;
    if (collection->kind == Collection::Kind::kSet && type.kind != CppType::Kind::kSet) {
      return false;
    }
    const std::vector<PythonValue*>& elements = collection->elements;
    const bool is_tuple = type.kind == CppType::Kind::kTuple;
    if (is_tuple && elements.size() != type.arguments.size()) return false;
    if (!is_tuple) detail::WriteCount(output_, elements.size());
    for (std::size_t i = 0; i < elements.size(); ++i) {
      path_.push_back({i, nullptr});
      Write(*elements[i], type.arguments[is_tuple ? i : 0]);
      path_.pop_back();
    }
    return true;
  }

  bool TryWriteMap(const PythonValue& value, const CppType& type) {
    const auto* const dict = value.GetIf<Collection>();
    if (dict == nullptr || dict->kind != Collection::Kind::kDict) return false;
    detail::WriteCount(output_, dict->elements.size() / 2);
    for (std::size_t i = 0; i < dict->elements.size(); i += 2) {
      const PythonValue& key = *dict->elements[i];
      if (!TryWrite(key, type.arguments[0])) {
        ThrowMismatch("keys of type " + type.arguments[0].name, key.Describe());
      }
      path_.push_back({0, &key});
      Write(*dict->elements[i + 1], type.arguments[1]);
      path_.pop_back();
    }
    return true;
  }

  bool TryWriteArray(const PythonValue& value, const CppType& type) {
    const PythonValue::Bytes* const bytes = FindArrayBytes(value, type.number);
    if (bytes == nullptr) return false;
    if (bytes->data.size() <= detail::kInlineLimit) {
      WriteCountedBytes(bytes->data, 1);
      return true;
    }
    detail::WriteCount(output_, bytes->data.size());
    // A pickle has the bytes of an array that is not contiguous inside it.
    output_.AddLargeArray(bytes->large_array != nullptr
                              ? *bytes->large_array
                              : detail::CopyBytes(bytes->data, CallSite()));
    return true;
  }

  bool TryWriteRef(const PythonValue& value, const CppType& type) {
    detail::RefState* const* const ref = value.GetIf<detail::RefState*>();
    if (ref == nullptr || *ref == nullptr) return false;
    detail::WriteByte(output_, 1);
    output_.AddRef(convert_ref_(*ref, type.arguments[0]));
    return true;
  }

  void WriteCountedBytes(std::span<const std::byte> bytes, std::size_t element_size) {
    detail::WriteCount(output_, bytes.size() / element_size);
    output_.WriteBytes(bytes.data(), bytes.size());
  }

  // Returns null unless `value` is a one-dimensional array of `dtype`.
  static const PythonValue::Bytes* FindArrayBytes(const PythonValue& value, NumberType dtype) {
    const auto* const array = value.GetIf<PythonValue::Array>();
    if (array == nullptr || array->rank != 1 || array->dtype != dtype) return nullptr;
    if (array->bytes.data.size() % dtype.size != 0) {
      detail::ThrowMalformed("an array has the wrong size");
    }
    return &array->bytes;
  }

  static std::string DescribeExpected(const CppType& type) {
    if (type.kind != CppType::Kind::kArray) return type.name;
    return "a 1-dimensional " + FormatNumberType(type.number) + " array";
  }

  static std::string FormatPathStep(const PathStep& step) {
    constexpr std::size_t kMaxKeyLength = 100;
    if (step.key == nullptr) return std::to_string(step.index);
    if (const auto* text = step.key->GetIf<PythonValue::Text>()) {
      return "'" + absl::CHexEscape(std::string(text->utf8.substr(0, kMaxKeyLength))) + "'";
    }
    const auto* const integer = step.key->GetIf<PythonValue::Integer>();
    const bool is_printable = integer != nullptr && *integer <= INT64_MAX;
    return is_printable ? std::to_string(static_cast<std::int64_t>(*integer)) : "...";
  }

  [[noreturn]] void ThrowMismatch(const std::string& expected, const std::string& actual) const {
    std::string location = path_.empty() ? "" : " at ";
    for (const PathStep& step : path_) location += "[" + FormatPathStep(step) + "]";
    throw TypeMismatchError("expected " + expected + location + ", got " + actual);
  }

  const RefConverter convert_ref_;
  ValueBuffer& output_;
  std::vector<PathStep> path_;
};

}  // namespace

void ConvertToCpp(const PythonValue& value, const CppType& type, RefConverter convert_ref,
                  ValueBuffer& output) {
  CppValueWriter(convert_ref, output).Write(value, type);
}

}  // namespace tenure::interop
