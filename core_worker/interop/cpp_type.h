#pragma once

// The C++ types that have a Python equivalent. A type's name is its schema, so converting a value
// instantiates no template in the user's program.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenure::interop {

// As NumPy describes it.
struct NumberType {
  char kind = 0;  // 'b' (bool), 'i', 'u', 'f' or 'c' (complex)
  std::uint8_t size = 0;

  bool operator==(const NumberType&) const = default;
};

// Returns NumPy's name, such as "float32".
std::string FormatNumberType(NumberType type);
// Converts an index into python::kDtypeCodes. Throws Error if it is out of range.
NumberType GetPlainDtype(std::uint8_t index);
// The inverse, for the type of a CppType.
std::uint8_t GetPlainDtypeIndex(NumberType type);

struct CppType {
  enum class Kind : std::uint8_t {
    kVoid,
    kNumber,
    kString,
    kSequence,  // vector, deque or list
    kSet,
    kMap,
    kOptional,
    kTuple,
    kArray,
    kRef,
  };

  // Whether it is a sequence that corresponds to Python's bytes.
  [[nodiscard]] bool IsByteSequence() const;

  Kind kind = Kind::kVoid;
  std::string name;
  NumberType number;               // of a kNumber, or of a kArray's elements
  std::vector<CppType> arguments;  // the template arguments that are serialized
};

// Parses a result of DemangleTypeName. Returns nullopt if the type has no Python equivalent.
std::optional<CppType> ParseCppType(std::string_view name);

}  // namespace tenure::interop
