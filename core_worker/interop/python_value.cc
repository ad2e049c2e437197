#include "core_worker/interop/python_value.h"

#include <tenure/errors.h>

#include <bit>

namespace tenure::interop {
namespace {

struct DescriptionVisitor {
  std::string operator()(PythonValue::None /*value*/) const { return "None"; }
  std::string operator()(bool /*value*/) const { return "a bool"; }
  std::string operator()(PythonValue::Integer /*value*/) const { return "an int"; }
  std::string operator()(double /*value*/) const { return "a float"; }
  std::string operator()(PythonValue::Text /*value*/) const { return "a str"; }
  std::string operator()(const PythonValue::Bytes& /*value*/) const { return "bytes"; }
  std::string operator()(detail::RefState* /*value*/) const { return "an ObjectRef"; }
  std::string operator()(PythonValue::Dependency /*value*/) const { return "an ObjectRef"; }
  std::string operator()(PythonValue::Global /*value*/) const { return "a function or a class"; }
  std::string operator()(NumberType /*value*/) const { return "a dtype"; }
  std::string operator()(const PythonValue::Array& array) const {
    return "a " + std::to_string(array.rank) + "-dimensional " + FormatNumberType(array.dtype) +
           " array";
  }
  std::string operator()(const PythonValue::Collection& collection) const {
    using Kind = PythonValue::Collection::Kind;
    if (collection.kind == Kind::kDict) return "a dict";
    if (collection.kind == Kind::kSet) return "a set";
    return (collection.kind == Kind::kList ? "a list of length " : "a tuple of length ") +
           std::to_string(collection.elements.size());
  }
};

}  // namespace

std::string PythonValue::Describe() const { return std::visit(DescriptionVisitor{}, data); }

void ThrowUnconvertible(const std::string& description) {
  throw TypeMismatchError("got " + description + ", which has no C++ equivalent");
}

PythonValue::Integer ReadInteger(detail::Reader& reader, std::size_t size, bool is_signed) {
  static_assert(std::endian::native == std::endian::little);
  if (size == 0) return 0;
  const std::byte* const bytes = reader.ReadBytes(size);
  const bool is_negative = is_signed && bytes[size - 1] >= std::byte{0x80};
  PythonValue::Integer number = is_negative ? -1 : 0;
  std::memcpy(&number, bytes, size);
  return number;
}

}  // namespace tenure::interop
