// Turns what tenure/detail/serialization/layout.h finds at compile time into text.

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <tenure/detail/serialization/layout_builder.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tenure::detail {
namespace {

// A hook that loops over a large default-constructed member is described by its first calls.
constexpr std::size_t kMaxObservedHookCalls = 1000;

bool IsIdentifierCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '$' || !absl::ascii_isascii(c);
}

// Returns the identifier or number that `text` ends with, which may be empty.
std::string_view GetTrailingWord(std::string_view text) {
  std::size_t start = text.size();
  while (start > 0 && IsIdentifierCharacter(text[start - 1])) --start;
  return text.substr(start);
}

// g++ ends `signature` with "value.Point::x)}]", and clang with "value.x}]".
std::string ParseFieldName(std::string_view signature) {
  while (!signature.empty() && !IsIdentifierCharacter(signature.back())) signature.remove_suffix(1);
  return std::string(GetTrailingWord(signature));
}

// `signature` has "Enumerator<Color::kRed>" or "Enumerator<(Color)7>" for each of `values`.
std::vector<std::string> ParseEnumerators(std::string_view signature,
                                          std::span<const std::int64_t> values) {
  constexpr std::string_view kMarker = "Enumerator<";
  std::vector<std::string> enumerators;
  // From the end, since the function's own name precedes its arguments.
  for (std::size_t index = values.size(); index > 0; --index) {
    std::size_t start = signature.rfind(absl::StrCat("tenure::detail::", std::string(kMarker)));
    if (start == std::string_view::npos) start = signature.rfind(kMarker);
    if (start == std::string_view::npos) break;
    std::string_view argument = signature.substr(start);
    signature = signature.substr(0, start);
    argument = argument.substr(0, argument.rfind('>'));
    const std::string_view word = GetTrailingWord(argument);
    if (word.empty() || absl::ascii_isdigit(word.front())) continue;
    if (word == "true" || word == "false") continue;  // "(Flag)true"
    enumerators.push_back(absl::StrCat(std::string(word), " = ", values[index - 1]));
  }
  std::ranges::reverse(enumerators);
  return enumerators;
}

std::span<const TypeLayout> GetFieldTypes(const HookCall& call) {
  return {call.field_types, call.field_count};
}

// "(int at 0, std::string at 8)", or without `offsets`, "(int, std::string)".
std::string FormatHookCall(const HookCall& call, std::span<const std::ptrdiff_t> offsets = {}) {
  std::vector<std::string> fields;
  for (const TypeLayout& type : GetFieldTypes(call)) {
    const std::ptrdiff_t offset = offsets.empty() ? -1 : offsets[fields.size()];
    fields.push_back(DemangleTypeName(type.mangled_name));
    if (offset >= 0) absl::StrAppend(&fields.back(), " at ", offset);
  }
  return absl::StrCat("(", absl::StrJoin(fields, ", "), ")");
}

class TextLayoutBuilder final : public LayoutBuilder {
 public:
  explicit TextLayoutBuilder(HookRun hook_run) : hook_run_(hook_run) {}

  void AddTypes(std::span<const TypeLayout> types) {
    for (const TypeLayout& type : types) type.add_definitions(*this);
  }

  void AddAggregate(const char* mangled_name, std::span<const TypeLayout> field_types,
                    std::span<const char* const> field_names) override {
    if (!defined_.insert(mangled_name).second) return;
    std::vector<std::string> fields;
    for (std::size_t i = 0; i < field_types.size(); ++i) {
      fields.push_back(DemangleTypeName(field_types[i].mangled_name));
      const std::string name = ParseFieldName(field_names[i]);
      if (!name.empty()) absl::StrAppend(&fields.back(), " ", name);
    }
    definitions_.push_back(absl::StrCat("struct ", DemangleTypeName(mangled_name), " {",
                                        absl::StrJoin(fields, "; "), "}"));
    AddTypes(field_types);
  }

  void AddEnum(const char* mangled_name, const char* underlying_type, const char* enumerators,
               std::span<const std::int64_t> values) override {
    if (!defined_.insert(mangled_name).second) return;
    definitions_.push_back(absl::StrCat(
        "enum ", DemangleTypeName(mangled_name), " : ", DemangleTypeName(underlying_type), " {",
        absl::StrJoin(ParseEnumerators(enumerators, values), ", "), "}"));
  }

  void AddSize(const char* mangled_name, std::size_t size) override {
    if (!sized_.insert(mangled_name).second) return;
    definitions_.push_back(absl::StrCat("sizeof(", DemangleTypeName(mangled_name), ") = ", size));
  }

  void AddHookedClass(const char* mangled_name, const HookCall* calls,
                      void (*run_hook)(HookObserver), bool may_throw) override {
    if (!defined_.insert(mangled_name).second) return;
    // Sorted by text, because the order of registration depends on the compiler.
    std::map<std::string, const HookCall*> all_calls;
    std::set<std::string> unseen;
    for (const HookCall* call = calls; call != nullptr; call = call->next) {
      all_calls.emplace(FormatHookCall(*call), call);
      unseen.insert(FormatHookCall(*call));
    }
    std::string text = absl::StrCat("TenureFields(", DemangleTypeName(mangled_name), ") {");
    text += ObserveHook(run_hook, may_throw, unseen);
    for (const std::string& call : unseen) absl::StrAppend(&text, "conditionally", call);
    definitions_.push_back(text + "}");
    for (const auto& [call_text, call] : all_calls) AddTypes(GetFieldTypes(*call));
  }

  [[nodiscard]] std::string ToString() const { return absl::StrJoin(definitions_, "; "); }

 private:
  struct StopHook {};

  // Returns the calls that the hook makes, and removes them from `unseen`.
  std::string ObserveHook(void (*run_hook)(HookObserver), bool may_throw,
                          std::set<std::string>& unseen) const {
    std::string text;
    std::size_t call_count = 0;
    const bool stops_early = may_throw && hook_run_ == HookRun::kUntilAllCallsSeen;
    try {
      run_hook([&](const HookCall& call, std::span<const std::ptrdiff_t> offsets) {
        if (call_count == kMaxObservedHookCalls) return;
        ++call_count;
        text += FormatHookCall(call, offsets);
        unseen.erase(FormatHookCall(call));
        if (stops_early && unseen.empty()) throw StopHook();  // NOLINT(*-exception-baseclass)
      });
    } catch (...) {  // NOLINT(bugprone-empty-catch): a hook may also reject default values
    }
    return text;
  }

  const HookRun hook_run_;
  std::set<std::string> defined_;  // mangled names
  std::set<std::string> sized_;
  std::vector<std::string> definitions_;
};

}  // namespace

std::string DescribeLayout(std::span<const TypeLayout> types, HookRun hook_run) {
  TextLayoutBuilder builder(hook_run);
  builder.AddTypes(types);
  return builder.ToString();
}

}  // namespace tenure::detail
