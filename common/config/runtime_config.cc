#include "common/config/runtime_config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "common/text/durations.h"
#include "common/text/escape.h"
#include "common/text/sizes.h"
#include "common/util/status_macros.h"

namespace tenure {
namespace {

constexpr std::string_view kProjectPrefix = "TENURE_";
constexpr std::string_view kConfigPrefix = "TENURE_CONFIG_";
// A documented variable that sets `worker_start_timeout`.
constexpr std::string_view kWorkerStartVariable = "TENURE_WORKER_START_SECONDS";
// Overrides must fit in the registration packet.
constexpr std::size_t kMaxSettingValueBytes = 64;

struct SettingInfo {
  std::string_view name;
  absl::Status (*assign)(RuntimeConfig& config, const std::string& text);
};

template <class Type, auto Field>
absl::Status AssignSetting(RuntimeConfig& config, const std::string& text) {
  const absl::StatusOr<typename Type::Value> value = Type::Parse(text);
  if (value.ok()) config.*Field = *value;
  return value.status();
}

constexpr std::array kSettings{
#define TENURE_SETTING(type, name, default_value) \
  SettingInfo{#name, &AssignSetting<type, &RuntimeConfig::name>},
#include "common/config/settings.h"
#undef TENURE_SETTING
};

std::string GetVariableName(const SettingInfo& setting) {
  return absl::AsciiStrToUpper(std::string(kConfigPrefix).append(setting.name));
}

const SettingInfo* FindSetting(std::string_view variable) {
  if (variable == kWorkerStartVariable) variable = "TENURE_CONFIG_WORKER_START_TIMEOUT";
  const auto* it = std::ranges::find(kSettings, variable, GetVariableName);
  return it == kSettings.end() ? nullptr : it;
}

// The Levenshtein distance.
std::size_t ComputeEditDistance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char character : from) {
    std::size_t diagonal = row[0];
    ++row[0];
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t substitution = diagonal + (character == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({substitution, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

absl::Status MakeUnknownSettingError(const std::string& variable) {
  const std::string upper_case = absl::AsciiStrToUpper(variable);
  const auto* closest = std::ranges::min_element(kSettings, {}, [&](const SettingInfo& setting) {
    return ComputeEditDistance(upper_case, GetVariableName(setting));
  });
  const std::string closest_name = GetVariableName(*closest);
  const std::size_t max_distance = std::max<std::size_t>(2, closest->name.size() / 3);
  const bool is_close = ComputeEditDistance(upper_case, closest_name) <= max_distance;
  return absl::InvalidArgumentError(absl::StrCat(
      "the environment variable ", EscapeForTerminal(variable), " is not a setting of Tenure; ",
      is_close ? "the closest name is " + closest_name
               : "docs/reference/configuration.md lists the settings"));
}

// `name` is the part of both variables' names that follows MIN_ and MAX_.
absl::Status CheckBackoffBounds(const char* name, Duration min_backoff, Duration max_backoff) {
  if (min_backoff <= max_backoff) return absl::OkStatus();
  using Seconds = std::chrono::duration<double>;
  return absl::InvalidArgumentError(absl::StrCat(
      "TENURE_CONFIG_MIN_", name, " (", Seconds(min_backoff).count(),
      " s) must not exceed TENURE_CONFIG_MAX_", name, " (", Seconds(max_backoff).count(), " s)"));
}

}  // namespace

absl::StatusOr<Duration> DurationSetting::Parse(const std::string& text) {
  const std::optional<Duration> duration =
      ParseDuration(text, std::chrono::milliseconds(1), std::chrono::days(365));
  if (duration) return *duration;
  return absl::InvalidArgumentError("a duration from 1ms to 8760h, such as 200ms, 1.5s or 5min");
}

absl::StatusOr<std::uint64_t> SizeSetting::Parse(const std::string& text) {
  const absl::StatusOr<std::uint64_t> size = ParseSize(text);
  if (size.ok()) return *size;
  return absl::InvalidArgumentError("a size from 0 to 4096 PiB, such as 512MiB, 2G or 1000000");
}

absl::StatusOr<std::uint32_t> CountSetting::Parse(const std::string& text) {
  std::uint32_t count = 0;
  if (absl::SimpleAtoi(text, &count) && count > 0) return count;
  return absl::InvalidArgumentError("an integer from 1 to 4294967295");
}

absl::StatusOr<double> FractionSetting::Parse(const std::string& text) {
  const bool is_percentage = text.ends_with('%');
  double number = 0;
  if (absl::SimpleAtod(text.substr(0, text.size() - (is_percentage ? 1 : 0)), &number)) {
    const double fraction = is_percentage ? number / 100 : number;
    if (fraction > 0 && fraction <= 1) return fraction;
  }
  return absl::InvalidArgumentError("a fraction above 0 and at most 1, such as 0.9 or 90%");
}

absl::StatusOr<bool> BoolSetting::Parse(const std::string& text) {
  const std::string lower_case = absl::AsciiStrToLower(text);
  if (lower_case == "on" || lower_case == "off") return lower_case == "on";
  if (bool value = false; absl::SimpleAtob(text, &value)) return value;
  return absl::InvalidArgumentError("1, true, yes or on, or 0, false, no or off");
}

absl::StatusOr<LogSeverity> LogLevelSetting::Parse(const std::string& text) {
  // In the order of LogSeverity.
  constexpr std::array<std::string_view, 5> kNames{"debug", "info", "warning", "error", "off"};
  const std::string lower_case = absl::AsciiStrToLower(text);
  if (lower_case == "warn") return LogSeverity::kWarning;
  const auto* it = std::ranges::find(kNames, lower_case);
  if (it != kNames.end()) return static_cast<LogSeverity>(it - kNames.begin());
  return absl::InvalidArgumentError("debug, info, warning, error or off");
}

absl::Status RuntimeConfig::ApplyOverride(std::string_view assignment) {
  const std::string variable(assignment.substr(0, assignment.find('=')));
  const SettingInfo* setting = FindSetting(variable);
  if (setting == nullptr) return MakeUnknownSettingError(variable);

  std::string text(assignment.substr(std::min(assignment.size(), variable.size() + 1)));
  absl::StripAsciiWhitespace(&text);
  const absl::Status status =
      text.size() <= kMaxSettingValueBytes
          ? setting->assign(*this, text)
          : absl::InvalidArgumentError(absl::StrCat("at most ", kMaxSettingValueBytes, " bytes"));
  if (!status.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("invalid value '", EscapeForTerminal(text),
                                                   "' for the environment variable ", variable,
                                                   ": expected ", status.message()));
  }
  overrides_.push_back(absl::StrCat(variable, "=", text));
  return absl::OkStatus();
}

absl::Status RuntimeConfig::ApplyEnvironment() {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment(*entry);
    if (!assignment.starts_with(kProjectPrefix)) continue;
    const std::string_view variable = assignment.substr(0, assignment.find('='));
    if (assignment.size() <= variable.size() + 1) continue;  // empty means unset

    if (variable.starts_with(kConfigPrefix) || variable == kWorkerStartVariable) {
      TENURE_RETURN_IF_ERROR(ApplyOverride(assignment));
      continue;
    }
    // Other TENURE_ variables belong to users' scripts and to Kubernetes services.
    const std::string prefixed =
        std::string(kConfigPrefix).append(variable.substr(kProjectPrefix.size()));
    if (FindSetting(prefixed) != nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("the environment variable ", std::string(variable),
                       " is not a setting of Tenure; use ", prefixed));
    }
  }
  TENURE_RETURN_IF_ERROR(CheckBackoffBounds("RETRY_BACKOFF", min_retry_backoff, max_retry_backoff));
  return CheckBackoffBounds("RESTART_BACKOFF", min_restart_backoff, max_restart_backoff);
}

void RuntimeConfig::EnableDiagnostics() const {
  EnableLogging(log_level);
  if (dchecks) EnableDchecks();
}

Duration RuntimeConfig::GetShutdownResponseTimeout() const {
  constexpr Duration kResponseMargin = std::chrono::seconds(1);
  return std::max(abandoned_worker_timeout,
                  std::max(shutdown_grace_period, shutdown_stall_timeout) + kResponseMargin);
}

Duration RuntimeConfig::GetRayletStopTimeout() const {
  constexpr Duration kCleanupTimeout = std::chrono::seconds(5);
  return GetShutdownResponseTimeout() + worker_exit_timeout + kCleanupTimeout;
}

}  // namespace tenure
