#include "cli/service_registry.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "common/config/runtime_config.h"
#include "common/discovery/run_directory.h"
#include "common/os/files.h"
#include "common/os/system_info.h"

namespace tenure::cli {
namespace {

namespace fs = std::filesystem;
using Role = ServiceRecord::Role;
using std::chrono::milliseconds;

// The stop timeout of a GCS, and the minimum for a raylet.
constexpr milliseconds kMinStopTimeout(10'000);
constexpr milliseconds kKillTimeout(10'000);
constexpr const char* kProcessSuffix = ".process";
constexpr const char* kDatabaseSuffix = ".db";

// Returns "SUBJECT@HOST.SUFFIX".
std::string MakeRecordName(const std::string& subject, const char* suffix) {
  return absl::StrCat(subject, "@", GetHostNameForFiles(), suffix);
}

std::string GetRecordSubject(const fs::path& record) {
  const std::string stem = record.stem();
  return stem.substr(0, stem.find('@'));
}

std::vector<fs::path> ListRecords(const fs::path& directory, const char* suffix) {
  std::vector<fs::path> records;
  std::error_code ignored_error;
  for (const auto& entry : fs::directory_iterator(directory, ignored_error)) {
    if (entry.path().extension() == suffix) records.push_back(entry.path());
  }
  return records;
}

// Identifies the current boot of this machine or container, independently of its host name.
// Containers share their host's boot ID, and the inode of a PID namespace can be reused, so the
// start time of process 1 is included.
std::string GetBootIdentity() {
  std::error_code ignored_error;
  return absl::StrCat(GetBootId(), "/",
                      fs::read_symlink("/proc/self/ns/pid", ignored_error).string(), "/",
                      ReadProcStatField(1, ProcStatField::kStartTime).value_or(0), "/");
}

// The host name survives a reboot, and the boot identity survives a change of host name.
bool IsLocalRecord(const fs::path& record) {
  return record.filename() ==
             MakeRecordName(GetRecordSubject(record), record.extension().c_str()) ||
         absl::StrContains(ReadFile(record).value_or(""), GetBootIdentity());
}

struct DatabaseRecords {
  std::vector<fs::path> local;
  std::vector<fs::path> remote;
};

// Whether the name of a record in `directory` is enough to locate `database`. Otherwise the record
// holds the path, after its first line.
bool IsNamedByRecord(const fs::path& database, const fs::path& directory) {
  return database == directory.parent_path() / (GetRecordSubject(database) + kDatabaseSuffix);
}

std::string MakeDatabaseSubject(const fs::path& database, const fs::path& directory) {
  if (IsNamedByRecord(database, directory)) return database.stem();
  return absl::StrCat("database-", absl::Hex(XXH64(database.c_str(), database.native().size(), 0)));
}

fs::path ReadDatabasePath(const fs::path& record) {
  const std::string content = ReadFile(record).value_or("");
  const std::size_t path_start = content.find("\n/");
  if (path_start != std::string::npos) return content.substr(path_start + 1);
  return record.parent_path().parent_path() / (GetRecordSubject(record) + kDatabaseSuffix);
}

DatabaseRecords ListDatabaseRecords(const fs::path& database, const fs::path& directory) {
  DatabaseRecords records;
  for (const fs::path& record : ListRecords(directory, kDatabaseSuffix)) {
    if (GetRecordSubject(record) != MakeDatabaseSubject(database, directory)) continue;
    (IsLocalRecord(record) ? records.local : records.remote).push_back(record);
  }
  return records;
}

// Returns the boot identity and the start time of `pid`, which together detect a reused pid.
std::string GetProcessIdentity(pid_t pid) {
  const std::optional<std::uint64_t> start = ReadProcStatField(pid, ProcStatField::kStartTime);
  return start ? absl::StrCat(GetBootIdentity(), *start) : "";
}

std::optional<ServiceRecord> FindRunningService(const fs::path& record) {
  int role = 0;
  pid_t pid = 0;
  std::string identity;
  milliseconds::rep stop_timeout_millis = 0;  // absent in a record of release 0.1.0
  std::istringstream(ReadFile(record).value_or("")) >> role >> pid >> identity >>
      stop_timeout_millis;
  // Open the pidfd first, so that the process that is checked is the one that gets signals.
  absl::StatusOr<Process> process = Process::Open(pid);
  if (!process.ok() || identity.empty() || identity != GetProcessIdentity(pid) ||
      process->WaitForExit({}))
    return {};
  return ServiceRecord{static_cast<Role>(role), *std::move(process),
                       std::max(kMinStopTimeout, milliseconds(stop_timeout_millis))};
}

// SQLite's locks are fcntl locks, and a GCS holds its own for as long as it runs.
bool IsInUse(const fs::path& database) {
  const Fd file(open(database.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return file && (fcntl(file.get(), F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK);
}

}  // namespace

absl::Status StopServices(const std::vector<ServiceRecord>& services) {
  absl::Status status;
  for (const Role role : {Role::kNode, Role::kHead, Role::kGcs}) {
    for (const ServiceRecord& service : services) {
      if (service.role != role) continue;
      service.process.SendSignal(SIGTERM);
      service.process.SendSignal(SIGCONT);
    }
    for (const ServiceRecord& service : services) {
      if (service.role != role || service.process.WaitForExit(service.stop_timeout)) continue;
      service.process.SendSignal(SIGKILL);
      if (service.process.WaitForExit(kKillTimeout)) continue;
      status = absl::UnavailableError(
          absl::StrCat("process ", service.process.pid(), " has not exited, even after SIGKILL"));
    }
  }
  return status;
}

absl::StatusOr<ServiceRegistry> ServiceRegistry::Open(const fs::path& run_directory) {
  TENURE_ASSIGN_OR_RETURN(directory, MakeSubdirectory(run_directory, kServiceRecordDirectory));
  return ServiceRegistry(directory);
}

absl::StatusOr<ServiceRecord> ServiceRegistry::LaunchService(Role role, Command command) const {
  command.detach = Command::DetachMode::kSession;
  RuntimeConfig config;
  config.ApplyEnvironment().IgnoreError();  // the raylet reports an invalid setting
  const auto start_timeout = std::chrono::ceil<milliseconds>(config.service_start_timeout);
  const auto raylet_timeout = std::chrono::ceil<milliseconds>(config.GetRayletStopTimeout());
  const milliseconds stop_timeout =
      role == Role::kGcs ? kMinStopTimeout : std::max(kMinStopTimeout, raylet_timeout);
  TENURE_ASSIGN_OR_RETURN(process, StartService(std::move(command), start_timeout));
  const pid_t pid = process.pid();
  std::vector<ServiceRecord> started;
  started.push_back({role, std::move(process), stop_timeout});
  absl::Status recorded =
      ReplaceFileAtomically(directory_ / MakeRecordName(absl::StrCat(pid), kProcessSuffix),
                            absl::StrCat(static_cast<int>(role), " ", pid, " ",
                                         GetProcessIdentity(pid), " ", stop_timeout.count(), "\n"));
  if (recorded.ok()) return std::move(started.front());
  StopServices(started).IgnoreError();
  return recorded;
}

// Matches by process identity and not by host name, which may change while services run.
std::vector<ServiceRecord> ServiceRegistry::ListRunningServices() const {
  std::vector<ServiceRecord> services;
  for (const fs::path& record : ListRecords(directory_, kProcessSuffix)) {
    if (auto service = FindRunningService(record)) services.push_back(*std::move(service));
  }
  return services;
}

void ServiceRegistry::RemoveStaleRecords() const {
  for (const fs::path& record : ListRecords(directory_, kProcessSuffix)) {
    if (IsLocalRecord(record) && !FindRunningService(record)) unlink(record.c_str());
  }
}

absl::StatusOr<bool> ServiceRegistry::RecordDatabase(const fs::path& database) const {
  const std::vector<fs::path> previous_records = ListDatabaseRecords(database, directory_).local;
  const fs::path record =
      directory_ / MakeRecordName(MakeDatabaseSubject(database, directory_), kDatabaseSuffix);
  const std::string path = IsNamedByRecord(database, directory_) ? "" : database.string();
  // Write before listing the other records, so that two machines cannot both find none.
  TENURE_RETURN_IF_ERROR(ReplaceFileAtomically(record, GetBootIdentity() + "\n" + path));
  for (const fs::path& old : previous_records) {
    if (old != record) unlink(old.c_str());
  }
  const std::vector<fs::path> remote_records = ListDatabaseRecords(database, directory_).remote;
  if (remote_records.empty()) return previous_records.empty();
  if (previous_records.empty()) RemoveDatabaseRecord(database);
  return absl::FailedPreconditionError(
      absl::StrCat(database.string(),
                   " belongs to another machine's cluster; give another --port, or run `tenure "
                   "stop` there. To take that cluster over, remove ",
                   remote_records.front().string()));
}

void ServiceRegistry::RemoveDatabaseRecord(const fs::path& database) const {
  for (const fs::path& record : ListDatabaseRecords(database, directory_).local)
    unlink(record.c_str());
}

void ServiceRegistry::RemoveIdleDatabases(ListDatabaseFiles list_files,
                                          const fs::path& only) const {
  for (const fs::path& record : ListRecords(directory_, kDatabaseSuffix)) {
    const fs::path database = ReadDatabasePath(record);
    if (!IsLocalRecord(record) || (!only.empty() && database != only) || IsInUse(database))
      continue;
    if (ListDatabaseRecords(database, directory_).remote.empty()) {
      for (const fs::path& file : list_files(database)) {
        if (CheckFileOwner(file).ok()) unlink(file.c_str());
      }
    }
    unlink(record.c_str());
  }
}

}  // namespace tenure::cli
