#pragma once

// Process-wide control of the macros of common/util/logging.h. All functions are thread-safe.

#include <atomic>
#include <cstdint>
#include <string_view>

namespace tenure {

enum class LogSeverity : std::uint8_t { kDebug, kInfo, kWarning, kError, kFatal };

// Receives each enabled log statement, on the thread that executed it. `text` has no trailing
// newline. The process aborts after a kFatal message if the sink returns.
using LogSink = void (*)(LogSeverity severity, const char* file, int line, std::string_view text);

// Null restores the default sink, which writes one line to standard error.
void SetLogSink(LogSink sink);

namespace logging_internal {

// Hidden, so that code in libtenure.so reads them without going through the GOT.
[[gnu::visibility("hidden")]] extern std::atomic<LogSeverity> min_severity;
[[gnu::visibility("hidden")]] extern std::atomic<bool> dchecks_enabled;

}  // namespace logging_internal

inline bool IsLogEnabled(LogSeverity severity) {
  return severity >= logging_internal::min_severity.load(std::memory_order_relaxed);
}
// Enables log statements of `severity` and above. Initially only kFatal is enabled.
void EnableLogging(LogSeverity severity);

inline bool AreDchecksEnabled() {
  return logging_internal::dchecks_enabled.load(std::memory_order_relaxed);
}
// DCHECKs are initially enabled only in builds that define TENURE_ENABLE_DCHECKS.
void EnableDchecks();

}  // namespace tenure
