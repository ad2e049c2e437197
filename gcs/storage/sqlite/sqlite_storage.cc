#include "gcs/storage/sqlite/sqlite_storage.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "common/os/fd.h"
#include "common/os/files.h"
#include "gcs/storage/sqlite/sqlite_connection.h"

namespace tenure {
namespace {

namespace fs = std::filesystem;
using SqlValues = std::vector<SqlValue>;

constexpr std::int64_t kApplicationId = 0x54454e55;  // "TENU"

// The blobs are serialized messages of proto/gcs.proto and proto/names.proto.
constexpr std::array kVersion1Schema = {
    "CREATE TABLE cluster (id INTEGER NOT NULL, last_node INTEGER NOT NULL)",
    "CREATE TABLE nodes (id INTEGER PRIMARY KEY, info BLOB NOT NULL)",
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY, info BLOB NOT NULL)",
    "CREATE TABLE names (space INTEGER, name BLOB, binding BLOB NOT NULL,"
    " PRIMARY KEY (space, name)) WITHOUT ROWID"};

// SQLite has no checksum of its own for a database's content. `checksum` is the sum of the hashes
// of the schema and of every row of the tables above, so a commit updates it incrementally.
constexpr std::array kVersion2Migration = {
    "CREATE TABLE integrity (checksum INTEGER NOT NULL, commit_count INTEGER NOT NULL)",
    "INSERT INTO integrity VALUES (0, 0)", "CREATE TABLE reserve (bytes BLOB)"};

enum class StateTable : std::uint8_t { kCluster, kNodes, kJobs, kNames };

struct TableStatements {
  const char* select_all;
  const char* delete_by_key;
  const char* insert_row;
};

// Indexed by StateTable. The one row of `cluster` has an empty key.
constexpr std::array<TableStatements, 4> kTableStatements = {
    {{"SELECT * FROM cluster", "DELETE FROM cluster RETURNING *",
      "INSERT INTO cluster VALUES (?, ?) RETURNING *"},
     {"SELECT * FROM nodes", "DELETE FROM nodes WHERE id = ? RETURNING *",
      "INSERT INTO nodes VALUES (?, ?) RETURNING *"},
     {"SELECT * FROM jobs", "DELETE FROM jobs WHERE id = ? RETURNING *",
      "INSERT INTO jobs VALUES (?, ?) RETURNING *"},
     {"SELECT * FROM names", "DELETE FROM names WHERE space = ? AND name = ? RETURNING *",
      "INSERT INTO names VALUES (?, ?, ?) RETURNING *"}}};

constexpr std::int64_t kReserveBytes = 1 << 20;
// In 4 KiB pages. The write-ahead log restarts before it outgrows the reserve.
constexpr int kCheckpointIntervalPages = 200;

constexpr const char* kCommitCountSuffix = "-commits";

std::int64_t ToSigned(std::uint64_t value) { return static_cast<std::int64_t>(value); }

SqliteConnection::RowHandler AddHashesTo(std::uint64_t& sum) {
  return [&sum](const SqlRow& row) {
    sum += row.ComputeHash();
    return true;
  };
}

// A name outside the shared namespace has this added to its `space`, and "NAMESPACE\0NAME" as its
// `name`. So the rows of releases that had no namespaces keep their meaning, with no migration.
constexpr std::int64_t kScopedSpaceOffset = 256;

SqlValues EncodeNameKey(const Name& name) {
  const std::int64_t space = name.space;
  if (name.name_space.empty()) return {space, name.text};
  return {space + kScopedSpaceOffset, name.name_space + '\0' + name.text};
}

Name DecodeNameKey(std::int64_t space, const std::string& key) {
  if (space < kScopedSpaceOffset) return {static_cast<wire::NameSpace>(space), key};
  const std::size_t separator = key.find('\0');
  return {static_cast<wire::NameSpace>(space - kScopedSpaceOffset), key.substr(separator + 1),
          key.substr(0, separator)};
}

absl::Status CheckFileOwners(const fs::path& database) {
  for (const fs::path& file : SqliteStorage::ListFiles(database)) {
    TENURE_RETURN_IF_ERROR(CheckFileOwner(file));
  }
  return absl::OkStatus();
}

// A lower bound on the commits in a database, kept in a separate file until a clean close.
//
// SQLite takes a damaged frame of the write-ahead log for a torn write, and silently discards it
// and all later commits. The older state is consistent, so only an external count detects that. The
// file is written after each commit and never synced: a stale count is still a lower bound.
class CommitCountFile {
 public:
  explicit CommitCountFile(const fs::path& database)
      : path_(database.string() + kCommitCountSuffix) {}
  CommitCountFile(const CommitCountFile&) = delete;
  CommitCountFile& operator=(const CommitCountFile&) = delete;
  ~CommitCountFile() {
    if (file_) unlink(path_.c_str());
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

  // Returns 0 if the file is missing or invalid.
  [[nodiscard]] std::int64_t Read() const {
    const Fd file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
    Content content{};
    const bool is_complete = file && read(file.get(), &content, sizeof content) == sizeof content;
    return is_complete && content.complement == ~content.count ? content.count : 0;
  }

  // Ignores errors, which only weaken the bound.
  void Write(std::int64_t count) {
    if (!file_) file_ = Fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    const Content content{count, ~count};
    std::ignore = pwrite(file_.get(), &content, sizeof content, 0);
  }

 private:
  struct Content {
    std::int64_t count;
    std::int64_t complement;
  };

  const fs::path path_;
  Fd file_;
};

class SqliteStorageImpl final : public SqliteStorage {
 public:
  SqliteStorageImpl(fs::path path, SqliteConnection connection)
      : path_(std::move(path)), connection_(std::move(connection)), commit_count_file_(path_) {}

  absl::Status Initialize() {
    // The lock is held until the file is closed, which excludes a second GCS.
    TENURE_RETURN_IF_ERROR(connection_.Execute("PRAGMA locking_mode = EXCLUSIVE"));
    TENURE_ASSIGN_OR_RETURN(version, ReadFormatVersion());
    if (version > 0) {
      TENURE_RETURN_IF_ERROR(VerifyContent(version));
    }
    TENURE_RETURN_IF_ERROR(VerifyCommitCount());

    // First, so that a stale count of a removed database cannot outlive the creation of this one.
    commit_count_file_.Write(commit_count_);
    for (const std::string& pragma :
         {std::string("journal_mode = WAL"), std::string("synchronous = FULL"),
          absl::StrCat("wal_autocheckpoint = ", kCheckpointIntervalPages)}) {
      TENURE_RETURN_IF_ERROR(connection_.Execute("PRAGMA " + pragma));
    }
    TENURE_RETURN_IF_ERROR(connection_.RunTransaction([&] { return MigrateFrom(version); }));
    commit_count_file_.Write(commit_count_);
    connection_.SetCheckpointOnClose(true);
    return absl::OkStatus();
  }

  absl::StatusOr<GcsState> Load() override {
    GcsState state;
    const auto read_cluster = [&state](const SqlRow& row) {
      state.cluster = static_cast<std::uint64_t>(row.GetInteger(0));
      state.last_node = {static_cast<std::uint32_t>(row.GetInteger(1))};
      return true;
    };
    const auto read_node = [&state](const SqlRow& row) {
      return state.nodes.emplace_back().ParseFromString(row.GetBytes(0));
    };
    const auto read_job = [&state](const SqlRow& row) {
      return state.jobs.emplace_back().ParseFromString(row.GetBytes(0));
    };
    const auto read_name = [&state](const SqlRow& row) {
      auto& [name, binding] = state.names.emplace_back();
      name = DecodeNameKey(row.GetInteger(0), row.GetBytes(1));
      return binding.ParseFromString(row.GetBytes(2));
    };
    absl::Status status =
        connection_.Execute("SELECT id, last_node FROM cluster", {}, read_cluster);
    status.Update(connection_.Execute("SELECT info FROM nodes ORDER BY id", {}, read_node));
    status.Update(connection_.Execute("SELECT info FROM jobs", {}, read_job));
    status.Update(connection_.Execute("SELECT space, name, binding FROM names", {}, read_name));
    if (!status.ok()) return status;
    if (state.cluster == 0) return connection_.MakeDamagedError();
    return state;
  }

  // The blob extends the log, and the checkpoint extends the database. Neither file then shrinks.
  absl::Status ReserveDiskSpace() override {
    TENURE_RETURN_IF_ERROR(connection_.Execute(
        "REPLACE INTO reserve (rowid, bytes) VALUES (1, zeroblob(?))", SqlValues{kReserveBytes}));
    absl::Status status = connection_.Execute("PRAGMA wal_checkpoint");
    status.Update(connection_.Execute("DELETE FROM reserve"));
    status.Update(connection_.Execute("PRAGMA wal_checkpoint"));
    return status;
  }

  absl::Status Commit() override {
    if (changes_.empty()) return absl::OkStatus();
    std::uint64_t checksum = checksum_;
    TENURE_RETURN_IF_ERROR(connection_.RunTransaction([&] { return WriteChanges(checksum); }));
    changes_.clear();
    checksum_ = checksum;
    ++commit_count_;
    commit_count_file_.Write(commit_count_);
    return absl::OkStatus();
  }

  void SaveLastNode(NodeId node) override {
    changes_[{StateTable::kCluster, {}}] = SqlValues{ToSigned(cluster_id_), node.value};
  }
  void SaveNode(const wire::NodeInfo& node) override {
    changes_[{StateTable::kNodes, {node.id()}}] = SqlValues{node.id(), node.SerializeAsString()};
  }
  void EraseNode(NodeId node) override { changes_[{StateTable::kNodes, {node.value}}].reset(); }
  void SaveJob(const wire::JobInfo& job) override {
    const std::int64_t id = ToSigned(job.id());
    changes_[{StateTable::kJobs, {id}}] = SqlValues{id, job.SerializeAsString()};
  }
  void EraseJob(JobId job) override {
    // A job is saved once. Cancelling its buffered row bounds `changes_` while commits fail.
    const auto [change, is_new] = changes_.try_emplace({StateTable::kJobs, {ToSigned(job.value)}});
    if (!is_new && change->second) changes_.erase(change);
  }
  void SaveName(const Name& name, const wire::Binding& binding) override {
    const SqlValues key = EncodeNameKey(name);
    changes_[{StateTable::kNames, key}] = SqlValues{key[0], key[1], binding.SerializeAsString()};
  }
  void EraseName(const Name& name) override {
    changes_[{StateTable::kNames, EncodeNameKey(name)}].reset();
  }

 private:
  // Returns 0 for a database with no schema.
  absl::StatusOr<std::int64_t> ReadFormatVersion() {
    TENURE_ASSIGN_OR_RETURN(application, connection_.QueryInteger("PRAGMA application_id"));
    TENURE_ASSIGN_OR_RETURN(version, connection_.QueryInteger("PRAGMA user_version"));
    TENURE_ASSIGN_OR_RETURN(tables, connection_.QueryInteger("SELECT count(*) FROM sqlite_schema"));
    if (application == 0 && tables == 0) return 0;
    if (application != kApplicationId) {
      return absl::InvalidArgumentError(path_.string() + " is not a GCS's database");
    }
    if (version > kFormatVersion) {
      return absl::FailedPreconditionError(
          absl::StrCat("the database ", path_.string(), " has format version ", version,
                       ", and this release of Tenure reads up to version ", kFormatVersion,
                       "; use a newer release, or remove the file to start a new cluster"));
    }
    if (version < 1) return connection_.MakeDamagedError();
    return version;
  }

  // Version 1 has no checksum, so only its structure and its messages can be verified.
  absl::Status VerifyContent(std::int64_t version) {
    TENURE_RETURN_IF_ERROR(
        connection_.Execute("PRAGMA integrity_check(1)", {},
                            [](const SqlRow& row) { return row.GetBytes(0) == "ok"; }));
    TENURE_ASSIGN_OR_RETURN(cluster_id, connection_.QueryInteger("SELECT id FROM cluster"));
    cluster_id_ = static_cast<std::uint64_t>(cluster_id);
    if (version == 1) return Load().status();

    TENURE_RETURN_IF_ERROR(
        connection_.Execute("SELECT checksum, commit_count FROM integrity", {}, [this](auto& row) {
          checksum_ = static_cast<std::uint64_t>(row.GetInteger(0));
          commit_count_ = row.GetInteger(1);
          return true;
        }));
    TENURE_ASSIGN_OR_RETURN(checksum, ComputeChecksum());
    return checksum == checksum_ ? absl::OkStatus() : connection_.MakeDamagedError();
  }

  [[nodiscard]] absl::Status VerifyCommitCount() const {
    std::error_code ignored_error;
    // An empty file is new, so a count beside it belongs to a database that was removed.
    if (fs::is_empty(path_, ignored_error) || commit_count_file_.Read() <= commit_count_) {
      return absl::OkStatus();
    }
    return absl::DataLossError(absl::StrCat(
        "the database ", path_.string(), " is damaged: it has ", commit_count_, " of ",
        commit_count_file_.Read(), " commits; remove it to start a new cluster, or remove ",
        commit_count_file_.path().string(), " to resume from that older state"));
  }

  absl::StatusOr<std::uint64_t> ComputeChecksum() {
    std::uint64_t checksum = 0;
    TENURE_RETURN_IF_ERROR(
        connection_.Execute("SELECT sql FROM sqlite_schema", {}, AddHashesTo(checksum)));
    for (const TableStatements& table : kTableStatements) {
      TENURE_RETURN_IF_ERROR(connection_.Execute(table.select_all, {}, AddHashesTo(checksum)));
    }
    return checksum;
  }

  // A new database is created as version 1, so every database goes through the same migration.
  absl::Status MigrateFrom(std::int64_t version) {
    if (version == kFormatVersion) return absl::OkStatus();
    if (version == 0) {
      TENURE_RETURN_IF_ERROR(CreateVersion1());
    }
    for (const char* sql : kVersion2Migration) TENURE_RETURN_IF_ERROR(connection_.Execute(sql));
    TENURE_RETURN_IF_ERROR(
        connection_.Execute(absl::StrCat("PRAGMA user_version = ", kFormatVersion)));
    TENURE_ASSIGN_OR_RETURN(checksum, ComputeChecksum());
    checksum_ = checksum;
    commit_count_ = 1;
    return WriteIntegrityRow(checksum_, commit_count_);
  }

  absl::Status CreateVersion1() {
    for (const char* sql : kVersion1Schema) TENURE_RETURN_IF_ERROR(connection_.Execute(sql));
    TENURE_RETURN_IF_ERROR(
        connection_.Execute(absl::StrCat("PRAGMA application_id = ", kApplicationId)));
    const GcsState initial = GcsState::MakeInitial();
    cluster_id_ = initial.cluster;
    return connection_.Execute("INSERT INTO cluster VALUES (?, ?)",
                               SqlValues{ToSigned(initial.cluster), initial.last_node.value});
  }

  // Updates `checksum` for the rows that it deletes and inserts.
  absl::Status WriteChanges(std::uint64_t& checksum) {
    std::uint64_t deleted = 0;
    for (const auto& [row_id, row] : changes_) {
      const TableStatements& table = kTableStatements.at(static_cast<std::size_t>(row_id.first));
      TENURE_RETURN_IF_ERROR(
          connection_.Execute(table.delete_by_key, row_id.second, AddHashesTo(deleted)));
      if (!row) continue;
      TENURE_RETURN_IF_ERROR(connection_.Execute(table.insert_row, *row, AddHashesTo(checksum)));
    }
    checksum -= deleted;
    return WriteIntegrityRow(checksum, commit_count_ + 1);
  }

  absl::Status WriteIntegrityRow(std::uint64_t checksum, std::int64_t commit_count) {
    return connection_.Execute("UPDATE integrity SET checksum = ?, commit_count = ?",
                               SqlValues{ToSigned(checksum), commit_count});
  }

  const fs::path path_;
  SqliteConnection connection_;
  CommitCountFile commit_count_file_;  // destroyed first, while the database is still locked
  std::uint64_t cluster_id_ = 0;
  std::uint64_t checksum_ = 0;
  std::int64_t commit_count_ = 0;
  // The latest uncommitted row for each table and key. An empty value deletes the row.
  std::map<std::pair<StateTable, SqlValues>, std::optional<SqlValues>> changes_;
};

}  // namespace

std::vector<fs::path> SqliteStorage::ListFiles(const fs::path& path) {
  const std::string base = path.string();
  return {base + kCommitCountSuffix, base + "-wal", base + "-journal", path};
}

absl::StatusOr<std::unique_ptr<SqliteStorage>> SqliteStorage::Open(const fs::path& path) {
  // SQLite reads some relative names, such as ":memory:", as databases that are never saved.
  std::error_code ignored_error;
  const fs::path absolute = fs::current_path(ignored_error) / path;
  if (fs::is_directory(absolute, ignored_error)) {
    return absl::UnavailableError(absl::StrCat("cannot use the database ", absolute.string(),
                                               ": it is a directory; name a file in it"));
  }
  if (fs::status(absolute.parent_path(), ignored_error).type() == fs::file_type::not_found) {
    return absl::UnavailableError(absl::StrCat("cannot use the database ", absolute.string(),
                                               ": the directory ", absolute.parent_path().string(),
                                               " does not exist; create it first"));
  }
  TENURE_RETURN_IF_ERROR(CheckFileOwners(absolute));
  TENURE_ASSIGN_OR_RETURN(connection, SqliteConnection::Open(absolute));
  auto storage = std::make_unique<SqliteStorageImpl>(absolute, std::move(connection));
  TENURE_RETURN_IF_ERROR(storage->Initialize());
  // Another user may have created a missing file since the first check.
  TENURE_RETURN_IF_ERROR(CheckFileOwners(absolute));
  return storage;
}

}  // namespace tenure
