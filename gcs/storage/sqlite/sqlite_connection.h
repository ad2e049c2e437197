#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "common/util/status_macros.h"

struct sqlite3;
struct sqlite3_stmt;

namespace tenure {

// An INTEGER or a BLOB.
using SqlValue = std::variant<std::int64_t, std::string>;

// The current row of a statement's result.
class SqlRow {
 public:
  explicit SqlRow(sqlite3_stmt* statement) : statement_(statement) {}

  [[nodiscard]] std::int64_t GetInteger(int column) const;
  [[nodiscard]] std::string GetBytes(int column) const;
  // Hashes the type and the value of every column. The result is stored, so it must never change.
  [[nodiscard]] std::uint64_t ComputeHash() const;

 private:
  sqlite3_stmt* statement_;
};

// An open SQLite database, with a cache of prepared statements. Its errors are lines for the
// operator: AlreadyExists if the file is locked, DataLoss if it is damaged, and ResourceExhausted
// for a full disk or an I/O error. Not thread-safe.
class SqliteConnection {
 public:
  // Returns false if the row is invalid, which makes Execute return DataLoss.
  using RowHandler = std::function<bool(const SqlRow&)>;

  // Creates the file if it is missing.
  static absl::StatusOr<SqliteConnection> Open(const std::filesystem::path& path);

  // Runs one statement, and passes each row of its result to `on_row` unless that is null.
  absl::Status Execute(const std::string& sql, std::span<const SqlValue> parameters = {},
                       const RowHandler& on_row = nullptr);
  // Returns the first column of the last row, or 0 if there is no row.
  absl::StatusOr<std::int64_t> QueryInteger(const std::string& sql);
  // Commits what `body` does, or rolls it back if either fails.
  absl::Status RunTransaction(const std::function<absl::Status()>& body);

  // Whether closing copies the write-ahead log into the database and removes the log. It is
  // initially off, so that a database that is rejected stays unchanged.
  void SetCheckpointOnClose(bool is_enabled);
  [[nodiscard]] absl::Status MakeDamagedError() const;

 private:
  struct Deleter {
    void operator()(sqlite3* handle) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  explicit SqliteConnection(std::filesystem::path path) : path_(std::move(path)) {}
  [[nodiscard]] absl::Status ToStatus(int result) const;

  std::filesystem::path path_;
  std::unique_ptr<sqlite3, Deleter> handle_;
  std::map<std::string, std::unique_ptr<sqlite3_stmt, Deleter>> statements_;
};

}  // namespace tenure
