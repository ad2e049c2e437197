#include "common/logging/logging.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <glog/logging.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "common/discovery/run_directory.h"
#include "common/os/files.h"
#include "common/os/system_info.h"
#include "common/util/log_sink.h"
#include "common/util/mutex.h"

namespace tenure {
namespace {

constexpr std::chrono::seconds kRateLimitWindow{30};
constexpr std::size_t kMaxLineBytes = 4096;

std::size_t GetMaxLinesPerWindow(google::LogSeverity severity) {
  return severity == google::GLOG_INFO ? 100 : 3;
}

// For kFatal, glog prints a stack trace and aborts.
void ForwardToGlog(LogSeverity severity, const char* file, int line, std::string_view text) {
  // In the order of LogSeverity.
  constexpr std::array kGlogSeverities{google::GLOG_INFO, google::GLOG_INFO, google::GLOG_WARNING,
                                       google::GLOG_ERROR, google::GLOG_FATAL};
  google::LogMessage(file, line, kGlogSeverities.at(static_cast<std::size_t>(severity))).stream()
      << text;
}

class RotatingLog final : public LogFile, google::LogSink {
 public:
  RotatingLog(std::filesystem::path path, std::uint64_t max_bytes)
      : path_(std::move(path)), max_bytes_(max_bytes) {}

  ~RotatingLog() override {
    google::RemoveLogSink(this);
    std::thread summary_thread;
    {
      const MutexLock lock(mutex_);
      closing_ = true;
      summary_thread = std::move(summary_thread_);
    }
    changed_.NotifyAll();
    if (summary_thread.joinable()) summary_thread.join();
  }

  absl::Status Start() {
    {
      const MutexLock lock(mutex_);
      TENURE_RETURN_IF_ERROR(Reopen());
    }
    if (!google::IsGoogleLoggingInitialized()) google::InitGoogleLogging("tenure");
    for (int severity = 0; severity < google::NUM_SEVERITIES; ++severity) {
      google::SetLogDestination(static_cast<google::LogSeverity>(severity), "");
    }
    FLAGS_stderrthreshold = google::GLOG_FATAL;
    google::AddLogSink(this);
    SetLogSink(&ForwardToGlog);
    EnableLogging(LogSeverity::kInfo);
    return absl::OkStatus();
  }

 private:
  // The output of one LOG statement in the current window.
  struct LogSiteState {
    std::vector<std::string> written;
    std::uint64_t suppressed_count = 0;
    std::string last_suppressed;
  };

  using google::LogSink::send;
  void send(google::LogSeverity severity, const char* /*path*/, const char* file, int line,
            const google::LogMessageTime& time, const char* message, std::size_t size) override {
    std::string text =
        absl::StrReplaceAll(absl::string_view(message, std::min(size, kMaxLineBytes)),
                            {{"\n", "\\n"}, {"\r", "\\r"}, {"\x1b", "\\e"}});
    std::string formatted = ToString(severity, file, line, time, text.data(), text.size());

    const MutexLock lock(mutex_);
    const auto now = Clock::now();
    if (now >= window_end_) {
      EndWindow();
      window_end_ = now + kRateLimitWindow;
    }
    LogSiteState& site_state = site_states_[{file, line}];
    if (site_state.written.size() < GetMaxLinesPerWindow(severity) &&
        std::ranges::count(site_state.written, text) == 0) {
      site_state.written.push_back(std::move(text));
      Write(formatted + "\n");
      return;
    }
    ++site_state.suppressed_count;
    site_state.last_suppressed = std::move(formatted);
    if (!summary_thread_.joinable()) summary_thread_ = std::thread([this] { RunSummaryThread(); });
    if (site_state.suppressed_count == 1) changed_.NotifyAll();
  }

  // Writes the summaries at the end of a window, even if nothing more is logged.
  void RunSummaryThread() {
    const MutexLock lock(mutex_);
    while (!closing_) {
      if (Clock::now() >= window_end_) {
        EndWindow();
        changed_.Wait(mutex_);
      } else {
        changed_.WaitUntil(mutex_, window_end_);
      }
    }
    EndWindow();
  }

  void EndWindow() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const auto& [location, site_state] : std::exchange(site_states_, {})) {
      if (site_state.suppressed_count == 0) continue;
      Write(absl::StrCat(site_state.last_suppressed, " [", site_state.suppressed_count,
                         " more like this]\n"));
    }
  }

  // Ignores errors, because an unwritable log must not stop the service.
  void Write(const std::string& line) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (size_ + line.size() > max_bytes_) {
      rename(path_.c_str(), (path_.string() + ".1").c_str());
      if (!Reopen().ok()) return;
    }
    if (WriteAll(file_.get(), line).ok()) size_ += line.size();
  }

  absl::Status Reopen() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // The lock excludes RemoveOldLogs, which may still unlink the file between open and flock.
    for (struct stat file_stat{}; file_stat.st_nlink == 0;) {
      file_ = Fd(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
      if (!file_) return SystemError("cannot write the log " + path_.string());
      if (TEMP_FAILURE_RETRY(flock(file_.get(), LOCK_SH)) != 0 ||
          fstat(file_.get(), &file_stat) != 0) {
        return SystemError("cannot lock the log " + path_.string());
      }
    }
    size_ = static_cast<std::uint64_t>(std::max<off_t>(0, lseek(file_.get(), 0, SEEK_END)));
    return absl::OkStatus();
  }

  const std::filesystem::path path_;
  const std::uint64_t max_bytes_;
  Mutex mutex_;
  CondVar changed_;
  Fd file_ ABSL_GUARDED_BY(mutex_);
  std::uint64_t size_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::pair<std::string, int>, LogSiteState> site_states_ ABSL_GUARDED_BY(mutex_);
  Time window_end_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread summary_thread_ ABSL_GUARDED_BY(mutex_);
};

// Returns an invalid descriptor if a service is writing to `log`.
Fd TryLockInactiveLog(const std::string& log) {
  Fd file(open(log.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  return file && flock(file.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(file) : Fd();
}

void RemoveOldLogs(const std::filesystem::path& directory) {
  std::vector<std::pair<std::filesystem::file_time_type, std::string>> inactive_logs;
  std::error_code error;
  std::error_code ignored_error;
  for (std::filesystem::directory_iterator entry(directory, error), end; entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.ends_with(".log") || !(name.starts_with("raylet-") || name.starts_with("gcs-"))) {
      continue;
    }
    if (TryLockInactiveLog(entry->path()))
      inactive_logs.emplace_back(entry->last_write_time(ignored_error), entry->path());
  }
  std::ranges::sort(inactive_logs, std::greater());
  for (std::size_t i = LogFile::kMaxInactiveLogs; i < inactive_logs.size(); ++i) {
    const Fd lock = TryLockInactiveLog(inactive_logs[i].second);  // its service may have restarted
    if (!lock) continue;
    unlink((inactive_logs[i].second + ".1").c_str());
    unlink(inactive_logs[i].second.c_str());
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<LogFile>> LogFile::Open(const std::filesystem::path& path,
                                                       std::uint64_t max_bytes) {
  mkdir(path.parent_path().c_str(), 0700);
  TENURE_RETURN_IF_ERROR(CheckFileOwner(path));
  auto log = std::make_unique<RotatingLog>(path, max_bytes);
  TENURE_RETURN_IF_ERROR(log->Start());
  return log;
}

absl::StatusOr<std::unique_ptr<LogFile>> LogFile::OpenInRunDirectory(
    const std::filesystem::path& run_directory, const std::string& name) {
  TENURE_ASSIGN_OR_RETURN(directory, MakeSubdirectory(run_directory, kLogDirectory));
  RemoveOldLogs(directory);
  return Open(directory / absl::StrCat(name, "@", GetHostNameForFiles(), ".log"));
}

}  // namespace tenure
