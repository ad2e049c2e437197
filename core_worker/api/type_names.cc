// Readable names for C++ types and functions, which g++ and clang programs agree on.

#include <absl/strings/str_replace.h>
#include <tenure/detail/serialization/layout_builder.h>

#include <algorithm>
#include <boost/core/demangle.hpp>
#include <cstddef>
#include <string>
#include <string_view>

namespace tenure::detail {
namespace {

// Returns the index of the first of `delimiters` that is outside all brackets, or text.size().
std::size_t FindOutsideBrackets(std::string_view text, std::string_view delimiters) {
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (depth == 0 && delimiters.find(text[i]) != std::string_view::npos) return i;
    if (std::string_view("<({").find(text[i]) != std::string_view::npos) ++depth;
    if (std::string_view(">)}").find(text[i]) != std::string_view::npos) --depth;
  }
  return text.size();
}

// Removes each template argument that starts with `prefix`, such as ", std::allocator<".
void RemoveTemplateArguments(std::string& name, std::string_view prefix) {
  for (std::size_t start = name.find(prefix); start != std::string::npos;
       start = name.find(prefix, start)) {
    const std::string_view rest = std::string_view(name).substr(start + prefix.size());
    name.erase(start, prefix.size() + FindOutsideBrackets(rest, ">") + 1);
  }
}

// Compilers number unnamed classes differently: "._anon_3", "$_0" or "{unnamed type#1}".
void RemoveUnnamedTypeNumbers(std::string& name) {
  for (const std::string_view prefix : {"._anon_", "$_", "{unnamed type#"}) {
    for (std::size_t start = name.find(prefix); start != std::string::npos;
         start = name.find(prefix, start)) {
      const std::size_t end = name.find_first_not_of("0123456789}", start + prefix.size());
      name.replace(start, end - start, "{unnamed type}");
    }
  }
}

// From "&(Add(int, int))" or "&Counter::Add" to the qualified name.
std::string ParseFunctionPointer(std::string_view pointer) {
  if (pointer.find("{lambda") != std::string_view::npos ||
      pointer.find("{unnamed type") != std::string_view::npos) {
    return std::string(kLambdaName);
  }
  pointer.remove_prefix(std::min(pointer.find_first_not_of(" &("), pointer.size()));
  return std::string(pointer.substr(0, FindOutsideBrackets(pointer, "(),>")));
}

}  // namespace

std::string DemangleTypeName(const char* mangled_name) {
  std::string name = absl::StrReplaceAll(
      boost::core::demangle(mangled_name),
      {{"(anonymous namespace)::", ""},
       {"[abi:cxx11]", ""},
       {"std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >",
        "std::string"},
       {"std::__cxx11::", "std::"}});
  RemoveTemplateArguments(name, ", std::allocator<");
  RemoveTemplateArguments(name, ", std::default_delete<");
  RemoveUnnamedTypeNumbers(name);
  absl::StrReplaceAll({{" >", ">"}}, &name);
  return name;
}

std::string ExtractFunctionName(FunctionKind kind, const char* mangled_tag) {
  std::string tag = DemangleTypeName(mangled_tag);
  const std::size_t open = tag.find('<');
  if (open == std::string::npos) return tag;  // the demangler does not support it
  const std::string_view arguments = std::string_view(tag).substr(open + 1);
  if (kind == FunctionKind::kTask) return ParseFunctionPointer(arguments);
  const std::size_t class_end = FindOutsideBrackets(arguments, ",>");
  if (kind == FunctionKind::kConstructor) return std::string(arguments.substr(0, class_end));
  return ParseFunctionPointer(arguments.substr(std::min(class_end + 1, arguments.size())));
}

}  // namespace tenure::detail
