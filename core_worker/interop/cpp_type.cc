#include "core_worker/interop/cpp_type.h"

#include <tenure/detail/python_value_format.h>
#include <tenure/detail/serialization/byte_stream.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

namespace tenure::interop {
namespace {

constexpr int kMaxTypeDepth = 64;
constexpr std::size_t kAllArguments = SIZE_MAX;

// In the order of python::kDtypeCodes.
constexpr auto kPlainDtypes = std::to_array<NumberType>({{'f', 8},
                                                         {'f', 4},
                                                         {'i', 8},
                                                         {'u', 1},
                                                         {'b', 1},
                                                         {'i', 1},
                                                         {'i', 2},
                                                         {'u', 2},
                                                         {'i', 4},
                                                         {'u', 4},
                                                         {'u', 8},
                                                         {'i', 8},
                                                         {'u', 8},
                                                         {'f', 2},
                                                         {'c', 8},
                                                         {'c', 16}});
static_assert(kPlainDtypes.size() == python::kDtypeCodes.size() && sizeof(std::intptr_t) == 8);

constexpr std::pair<std::string_view, NumberType> kNumberNames[] = {
    {"bool", {'b', 1}},
    {"char", {std::is_signed_v<char> ? 'i' : 'u', 1}},
    {"signed char", {'i', 1}},
    {"unsigned char", {'u', 1}},
    {"std::byte", {'u', 1}},
    {"short", {'i', 2}},
    {"unsigned short", {'u', 2}},
    {"int", {'i', 4}},
    {"unsigned int", {'u', 4}},
    {"long", {'i', 8}},
    {"unsigned long", {'u', 8}},
    {"long long", {'i', 8}},
    {"unsigned long long", {'u', 8}},
    {"float", {'f', 4}},
    {"double", {'f', 8}},
    {"std::complex<float>", {'c', 8}},
    {"std::complex<double>", {'c', 16}},
};

struct TemplateInfo {
  std::string_view prefix;
  CppType::Kind kind;
  std::size_t argument_count;  // comparators and hashers follow these
};

constexpr TemplateInfo kTemplates[] = {
    {"std::vector<", CppType::Kind::kSequence, 1},
    {"std::deque<", CppType::Kind::kSequence, 1},
    {"std::list<", CppType::Kind::kSequence, 1},
    {"std::set<", CppType::Kind::kSet, 1},
    {"std::unordered_set<", CppType::Kind::kSet, 1},
    {"std::map<", CppType::Kind::kMap, 2},
    {"std::unordered_map<", CppType::Kind::kMap, 2},
    {"std::optional<", CppType::Kind::kOptional, 1},
    {"std::pair<", CppType::Kind::kTuple, 2},
    {"std::tuple<", CppType::Kind::kTuple, kAllArguments},
    {"tenure::Array<", CppType::Kind::kArray, 1},
    {"tenure::ObjectRef<", CppType::Kind::kRef, 1},
};

std::optional<NumberType> FindNumberType(std::string_view name) {
  for (const auto& [number_name, type] : kNumberNames) {
    if (name == number_name) return type;
  }
  return std::nullopt;
}

// Splits `text` at each ", " outside angle brackets. Returns nothing if they are unbalanced.
std::vector<std::string_view> SplitTemplateArguments(std::string_view text) {
  std::vector<std::string_view> arguments;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '<') ++depth;
    if (text[i] == '>') --depth;
    if (depth < 0) return {};
    if (depth == 0 && text.substr(i).starts_with(", ")) {
      arguments.push_back(text.substr(start, i - start));
      start = i + 2;
    }
  }
  if (depth != 0) return {};
  arguments.push_back(text.substr(start));
  return arguments;
}

std::optional<CppType> ParseTypeAtDepth(std::string_view name, int depth);

std::optional<CppType> ParseTemplate(std::string_view name, const TemplateInfo& info, int depth) {
  std::vector<std::string_view> arguments =
      SplitTemplateArguments(name.substr(info.prefix.size(), name.size() - info.prefix.size() - 1));
  if (arguments.empty()) return std::nullopt;
  if (info.argument_count != kAllArguments) {
    if (arguments.size() < info.argument_count) return std::nullopt;
    arguments.resize(info.argument_count);
  }
  CppType type{.kind = info.kind, .name = std::string(name)};
  if (info.kind == CppType::Kind::kArray) {
    const std::optional<NumberType> element = FindNumberType(arguments[0]);
    if (!element) return std::nullopt;
    type.number = *element;
    return type;
  }
  for (const std::string_view argument_name : arguments) {
    std::optional<CppType> argument = ParseTypeAtDepth(argument_name, depth + 1);
    if (!argument) return std::nullopt;
    if (argument->kind == CppType::Kind::kVoid && info.kind != CppType::Kind::kRef) {
      return std::nullopt;
    }
    type.arguments.push_back(*std::move(argument));
  }
  return type;
}

std::optional<CppType> ParseTypeAtDepth(std::string_view name, int depth) {
  if (name == "void") return CppType{.kind = CppType::Kind::kVoid, .name = std::string(name)};
  if (name == "std::string") {
    return CppType{.kind = CppType::Kind::kString, .name = std::string(name)};
  }
  if (const std::optional<NumberType> number = FindNumberType(name)) {
    if (number->kind == 'c') return std::nullopt;
    return CppType{.kind = CppType::Kind::kNumber, .name = std::string(name), .number = *number};
  }
  if (depth == kMaxTypeDepth || !name.ends_with('>')) return std::nullopt;
  for (const TemplateInfo& info : kTemplates) {
    if (name.starts_with(info.prefix)) return ParseTemplate(name, info, depth);
  }
  return std::nullopt;
}

}  // namespace

std::string FormatNumberType(NumberType type) {
  const std::string bit_count = std::to_string(8 * type.size);
  switch (type.kind) {
    case 'b':
      return "bool";
    case 'i':
      return "int" + bit_count;
    case 'u':
      return "uint" + bit_count;
    case 'f':
      return "float" + bit_count;
    default:
      return "complex" + bit_count;
  }
}

NumberType GetPlainDtype(std::uint8_t index) {
  if (index >= kPlainDtypes.size()) detail::ThrowMalformed("an array has an invalid dtype");
  return kPlainDtypes[index];
}

std::uint8_t GetPlainDtypeIndex(NumberType type) {
  return static_cast<std::uint8_t>(std::ranges::find(kPlainDtypes, type) - kPlainDtypes.begin());
}

bool CppType::IsByteSequence() const {
  if (kind != Kind::kSequence) return false;
  const std::string& element = arguments[0].name;
  return element == "char" || element == "unsigned char" || element == "std::byte";
}

std::optional<CppType> ParseCppType(std::string_view name) { return ParseTypeAtDepth(name, 0); }

}  // namespace tenure::interop
