#pragma once

#include <absl/strings/str_cat.h>

#include <string>

#include "common/text/escape.h"
#include "common/util/status_macros.h"

namespace tenure {

// Returns `value`, with "`flag`: " prepended to its message if it is an error.
template <class T>
absl::StatusOr<T> PrefixErrorWithFlag(const char* flag, absl::StatusOr<T> value) {
  if (value.ok()) return value;
  return absl::Status(value.status().code(), absl::StrCat(flag, ": ", value.status().message()));
}

// Parses a path from a flag or a variable, which a shell may not have processed: expands a leading
// ~ or ~USER. Returns InvalidArgument for a path that does not exist and looks like a mistake: an
// unexpanded $VARIABLE, a literal quote, surrounding whitespace, or a URL.
absl::StatusOr<std::string> ParsePath(const std::string& text);

// Returns the error message for a flag's `value`, or an empty string if it is acceptable.
std::string ValidateFlagValue(const std::string& value, bool is_path);

// The templates below take a CLI::App. Only a program's main.cc includes CLI11, which is slow to
// compile and must stay out of libtenure.so.

// Applies ValidateFlagValue to each flag of `app` and its subcommands, and ParsePath to those whose
// value is named FILE or DIR.
template <class App>
void AddFlagValidators(App& app) {
  for (auto* option : app.get_options()) {
    if (option->get_positional() || option->get_expected_min() == 0) continue;
    const bool is_path = option->get_type_name() == "FILE" || option->get_type_name() == "DIR";
    option->check(
        [is_path](const std::string& value) { return ValidateFlagValue(value, is_path); });
    if (!is_path) continue;
    // CLI11 runs transforms before checks, so the check reports a path that fails to parse.
    option->transform([](const std::string& value) { return ParsePath(value).value_or(value); });
  }
  for (App* subcommand : app.get_subcommands(nullptr)) AddFlagValidators(*subcommand);
}

// Validates the flags' values, and reports any error in one line. Call it after declaring the
// flags.
template <class App>
void ConfigureFlagErrors(App& app) {
  AddFlagValidators(app);
  app.failure_message([name = app.get_name()](const App*, const auto& error) {
    return name + ": " + EscapeForTerminal(error.what()) + "; see --help\n";
  });
}

}  // namespace tenure
