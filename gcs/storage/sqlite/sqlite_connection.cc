#include "gcs/storage/sqlite/sqlite_connection.h"

#include <absl/strings/str_cat.h>
#include <sqlite3.h>
#include <xxhash.h>

#include <system_error>

namespace tenure {
namespace {

int BindParameters(sqlite3_stmt* statement, std::span<const SqlValue> parameters) {
  int index = 0;
  for (const SqlValue& value : parameters) {
    ++index;
    const auto* blob = std::get_if<std::string>(&value);
    const int result =
        blob != nullptr ? sqlite3_bind_blob64(statement, index, blob->data(), blob->size(), nullptr)
                        : sqlite3_bind_int64(statement, index, std::get<std::int64_t>(value));
    if (result != SQLITE_OK) return result;
  }
  return SQLITE_OK;
}

}  // namespace

std::int64_t SqlRow::GetInteger(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string SqlRow::GetBytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {bytes, bytes + sqlite3_column_bytes(statement_, column)};
}

std::uint64_t SqlRow::ComputeHash() const {
  std::uint64_t hash = 0;
  for (int column = 0; column < sqlite3_column_count(statement_); ++column) {
    // Read the type first: GetBytes converts an integer to decimal text.
    const auto type = static_cast<std::uint64_t>(sqlite3_column_type(statement_, column));
    const std::string bytes = GetBytes(column);
    hash = XXH64(bytes.data(), bytes.size(), hash + type);
  }
  return hash;
}

void SqliteConnection::Deleter::operator()(sqlite3* handle) const { sqlite3_close(handle); }

void SqliteConnection::Deleter::operator()(sqlite3_stmt* statement) const {
  sqlite3_finalize(statement);
}

absl::StatusOr<SqliteConnection> SqliteConnection::Open(const std::filesystem::path& path) {
  SqliteConnection connection(path);
  sqlite3* handle = nullptr;
  const int result =
      sqlite3_open_v2(path.c_str(), &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  connection.handle_.reset(handle);
  if (result != SQLITE_OK) return connection.ToStatus(result);
  connection.SetCheckpointOnClose(false);
  return connection;
}

absl::Status SqliteConnection::Execute(const std::string& sql, std::span<const SqlValue> parameters,
                                       const RowHandler& on_row) {
  auto& statement = statements_[sql];
  if (!statement) {
    sqlite3_stmt* prepared = nullptr;
    const int result = sqlite3_prepare_v2(handle_.get(), sql.c_str(), -1, &prepared, nullptr);
    if (result != SQLITE_OK) return ToStatus(result);
    statement.reset(prepared);
  }
  int result = BindParameters(statement.get(), parameters);
  while (result == SQLITE_OK || result == SQLITE_ROW) {
    result = sqlite3_step(statement.get());
    if (result == SQLITE_ROW && on_row && !on_row(SqlRow(statement.get()))) result = SQLITE_CORRUPT;
  }
  sqlite3_reset(statement.get());
  sqlite3_clear_bindings(statement.get());
  return result == SQLITE_DONE ? absl::OkStatus() : ToStatus(result);
}

absl::StatusOr<std::int64_t> SqliteConnection::QueryInteger(const std::string& sql) {
  std::int64_t value = 0;
  TENURE_RETURN_IF_ERROR(Execute(sql, {}, [&value](const SqlRow& row) {
    value = row.GetInteger(0);
    return true;
  }));
  return value;
}

absl::Status SqliteConnection::RunTransaction(const std::function<absl::Status()>& body) {
  absl::Status status = Execute("BEGIN EXCLUSIVE");
  if (status.ok()) status = body();
  if (status.ok()) status = Execute("COMMIT");
  // SQLite rolls back by itself after some errors, and not after others.
  if (sqlite3_get_autocommit(handle_.get()) == 0) Execute("ROLLBACK").IgnoreError();
  return status;
}

void SqliteConnection::SetCheckpointOnClose(bool is_enabled) {
  sqlite3_db_config(handle_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, is_enabled ? 0 : 1, nullptr);
}

absl::Status SqliteConnection::MakeDamagedError() const {
  return absl::DataLossError(
      absl::StrCat("the database ", path_.string(),
                   " is damaged, or is not a database; remove the file to start a new cluster"));
}

absl::Status SqliteConnection::ToStatus(int result) const {
  const std::string database = "the database " + path_.string();
  switch (result) {
    case SQLITE_BUSY:
      return absl::AlreadyExistsError(database + " is in use by another GCS");
    case SQLITE_ERROR:  // the statements are constants, so the schema is wrong
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
      return MakeDamagedError();
    case SQLITE_FULL:
    case SQLITE_IOERR:  // includes an exceeded quota, and a full NFS server
      return absl::ResourceExhaustedError(
          absl::StrCat("cannot write ", database, ": ", sqlite3_errstr(result)));
    case SQLITE_CANTOPEN:
      return absl::UnavailableError(
          absl::StrCat("cannot open ", database, ": ",
                       std::generic_category().message(sqlite3_system_errno(handle_.get()))));
    default:
      return absl::UnavailableError(
          absl::StrCat("cannot use ", database, ": ", sqlite3_errstr(result)));
  }
}

}  // namespace tenure
