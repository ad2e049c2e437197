#include "common/util/logging.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>
#include <system_error>

namespace tenure {
namespace {

// One write, so that the lines of concurrent threads and processes do not interleave.
void WriteToStandardError(LogSeverity severity, const char* file, int line, std::string_view text) {
  const std::string_view path(file);
  const std::string formatted =
      absl::StrFormat("[tenure %c %s pid %d %s:%d] %s\n", "DIWEF"[static_cast<int>(severity)],
                      absl::FormatTime("%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone()), getpid(),
                      path.substr(path.rfind('/') + 1), line, text);
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, formatted.data(), formatted.size());
}

constinit std::atomic<LogSink> log_sink = &WriteToStandardError;

}  // namespace

void SetLogSink(LogSink sink) { log_sink = sink != nullptr ? sink : &WriteToStandardError; }

void EnableLogging(LogSeverity severity) {
  LogSeverity current = logging_internal::min_severity;
  while (severity < current &&
         !logging_internal::min_severity.compare_exchange_weak(current, severity)) {
  }
}

void EnableDchecks() { logging_internal::dchecks_enabled = true; }

namespace logging_internal {

constinit std::atomic<LogSeverity> min_severity = LogSeverity::kFatal;
#ifdef TENURE_ENABLE_DCHECKS
constinit std::atomic<bool> dchecks_enabled = true;
#else
constinit std::atomic<bool> dchecks_enabled = false;
#endif

struct LogMessage::State {
  LogSeverity severity;
  const char* file;
  int line;
  int saved_errno;
  bool appends_errno = false;
  std::ostringstream text;
};

LogMessage::LogMessage(LogSeverity severity, const char* file, int line) {
  const int saved_errno = errno;
  state_ = std::make_unique<State>(State{severity, file, line, saved_errno});
  errno = saved_errno;
}

LogMessage::~LogMessage() { Flush(); }

LogMessage& LogMessage::AppendErrno() {
  state_->appends_errno = true;
  return *this;
}

std::ostream& LogMessage::stream() { return state_->text; }

void LogMessage::Flush() {
  if (state_->appends_errno) {
    state_->text << ": " << std::generic_category().message(state_->saved_errno);
  }
  log_sink.load()(state_->severity, state_->file, state_->line, state_->text.view());
  errno = state_->saved_errno;
}

FatalLogMessage::FatalLogMessage(const char* file, int line)
    : LogMessage(LogSeverity::kFatal, file, line) {}

FatalLogMessage::~FatalLogMessage() {
  Flush();
  std::abort();
}

FailedComparison::FailedComparison(const std::function<void(std::ostream&)>& print) {
  std::ostringstream out;
  out << '(';
  print(out);
  out << ") ";
  text_ = new std::string(out.str());
}

}  // namespace logging_internal
}  // namespace tenure
