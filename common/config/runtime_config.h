#pragma once

// Include this from .cc files only, so that a new setting does not rebuild the whole tree.

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/util/clock.h"
#include "common/util/log_sink.h"

namespace tenure {

// The types of settings. Parse returns InvalidArgument with a description of the valid values.

// "1.5s", "200ms", "5 min", or a number of seconds. From 1 ms to 365 days.
struct DurationSetting {
  using Value = Duration;
  static absl::StatusOr<Value> Parse(const std::string& text);
};
// In bytes: "2 GiB", "512M", "1000000".
struct SizeSetting {
  using Value = std::uint64_t;
  static absl::StatusOr<Value> Parse(const std::string& text);
};
// A positive integer.
struct CountSetting {
  using Value = std::uint32_t;
  static absl::StatusOr<Value> Parse(const std::string& text);
};
// "0.9" or "90%". Above 0 and at most 1.
struct FractionSetting {
  using Value = double;
  static absl::StatusOr<Value> Parse(const std::string& text);
};
// "1", "true", "yes", "on", or their opposites.
struct BoolSetting {
  using Value = bool;
  static absl::StatusOr<Value> Parse(const std::string& text);
};
// "debug", "info", "warning", "error" or "off".
struct LogLevelSetting {
  using Value = LogSeverity;
  static absl::StatusOr<Value> Parse(const std::string& text);
};

namespace config_internal {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace): only literals

struct Settings {
#define TENURE_SETTING(type, name, default_value) type::Value name{default_value};
#include "common/config/settings.h"
#undef TENURE_SETTING
};

}  // namespace config_internal

// The timeouts, thresholds and budgets of one process; settings.h lists the fields. Protocol
// classes read it through Endpoint::config(), and tests may assign to the fields directly.
//
// A raylet reads its environment, and sends the overrides to each process that registers with it.
// That process applies them, and then its own environment.
class RuntimeConfig : public config_internal::Settings {
 public:
  // Applies an override of the form "TENURE_CONFIG_<NAME>=<value>". Returns InvalidArgument, with
  // the name of the variable, if there is no such setting or the value is invalid.
  absl::Status ApplyOverride(std::string_view assignment);
  // Applies each TENURE_CONFIG_* variable of this process that is not empty. Also rejects a
  // setting's name with the prefix TENURE_ alone, and a minimum backoff above its maximum.
  absl::Status ApplyEnvironment();
  // Applies `log_level` and `dchecks`, which are process-wide.
  void EnableDiagnostics() const;

  // How long a worker may take to begin its exit after ShutdownWorker, before it is killed.
  [[nodiscard]] Duration GetShutdownResponseTimeout() const;
  // How long a raylet with these settings may take to stop its workers and exit after SIGTERM.
  [[nodiscard]] Duration GetRayletStopTimeout() const;

  // The arguments of the successful ApplyOverride calls, in order.
  [[nodiscard]] const std::vector<std::string>& overrides() const { return overrides_; }

 private:
  std::vector<std::string> overrides_;
};

}  // namespace tenure
