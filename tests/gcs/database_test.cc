#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <fstream>

#include "common/discovery/run_directory.h"
#include "common/os/files.h"
#include "common/types/node_death.h"
#include "gcs/storage/sqlite/sqlite_storage.h"

namespace tenure {
namespace {

using ::testing::HasSubstr;
using ::testing::SizeIs;

std::string SerializeState(const GcsState& state) {
  std::string text = std::to_string(state.cluster) + " " + state.last_node.Hex();
  for (const wire::NodeInfo& node : state.nodes) text += " " + node.SerializeAsString();
  for (const wire::JobInfo& job : state.jobs) text += " " + job.SerializeAsString();
  for (const auto& [name, binding] : state.names) {
    text += " " + std::to_string(name.space) + name.text + binding.SerializeAsString();
  }
  return text;
}

void WriteWithFlippedBit(const std::filesystem::path& path, std::string bytes, std::size_t offset) {
  bytes.at(offset) ^= 1;
  std::ofstream(path, std::ios::binary) << bytes;
}

class DatabaseFile : public ::testing::Test {
 protected:
  void Execute(const std::string& sql) const {
    sqlite3* handle = nullptr;
    ASSERT_EQ(sqlite3_open(path.c_str(), &handle), SQLITE_OK);
    EXPECT_EQ(sqlite3_exec(handle, sql.c_str(), nullptr, nullptr, nullptr), SQLITE_OK);
    sqlite3_close(handle);
  }
  [[nodiscard]] GcsState Load() const { return SqliteStorage::Open(path).value()->Load().value(); }
  [[nodiscard]] std::string GetOpenError() const {
    const std::string before = ReadFile(path).value();
    std::string error_message(SqliteStorage::Open(path).status().message());
    EXPECT_EQ(ReadFile(path).value(), before);
    return error_message;
  }

  ScopedTempDirectory directory = ScopedTempDirectory::Create(::testing::TempDir(), "test").value();
  std::filesystem::path path = directory.path() / "a gcs.db";
};

TEST_F(DatabaseFile, ErrorSaysWhyThePathCannotBeOpened) {
  EXPECT_THAT(std::string(SqliteStorage::Open(directory.path()).status().message()),
              HasSubstr("it is a directory"));
  EXPECT_THAT(
      std::string(SqliteStorage::Open(directory.path() / "missing/a.db").status().message()),
      HasSubstr("missing does not exist"));
}

TEST_F(DatabaseFile, VersionOneOpens) {
  Execute(ReadFile(TENURE_VERSION_1_SQL).value());
  const GcsState state = Load();
  EXPECT_EQ(state.cluster, 0xfffffffffffffffe);
  EXPECT_EQ(state.last_node, NodeId{8});
  ASSERT_THAT(state.nodes, SizeIs(2));
  EXPECT_EQ(state.nodes[0].hostname(), "ada");
  EXPECT_TRUE(state.nodes[0].head());
  EXPECT_EQ(state.nodes[1].state(), wire::NODE_DEAD);
  EXPECT_EQ(state.jobs.at(0).program(), "sort");
  EXPECT_EQ(state.names.at(0).first, (Name{wire::NAMES_OBJECTS, "weights"}));
  EXPECT_EQ(state.names.at(0).second.owner(), MakeProcessId({7}, 2).value);
}

TEST_F(DatabaseFile, VersionOneIsMigratedIntactAndThenChecksummed) {
  // The new row is node 6, dead because it "was drained".
  Execute(ReadFile(TENURE_VERSION_1_SQL).value() +
          "INSERT INTO nodes VALUES (6, x'080610031a0b77617320647261696e6564');");
  const GcsState migrated = Load();
  EXPECT_EQ(FormatNodeDeathCause(migrated.nodes.at(0)), "was drained");
  EXPECT_EQ(SerializeState(Load()), SerializeState(migrated));
  {
    const auto database = SqliteStorage::Open(path).value();
    database->EraseJob({migrated.jobs.at(0).id()});
    database->SaveLastNode({9});
    ASSERT_TRUE(database->Commit().ok());
  }
  const GcsState updated = Load();
  EXPECT_EQ(updated.cluster, migrated.cluster);
  EXPECT_EQ(updated.last_node, NodeId{9});
  EXPECT_THAT(updated.jobs, SizeIs(0));

  Execute("DELETE FROM names");
  EXPECT_THAT(GetOpenError(), HasSubstr("is damaged"));
}

TEST_F(DatabaseFile, NamespacesAreStoredBesideTheNamesOfVersionOne) {
  Execute(ReadFile(TENURE_VERSION_1_SQL).value());
  const Name shared{wire::NAMES_OBJECTS, "weights"};
  const Name scoped{wire::NAMES_OBJECTS, std::string("weights\0b", 9), "blue"};
  const Name erased{wire::NAMES_OBJECTS, "weights", "green"};
  {
    const auto database = SqliteStorage::Open(path).value();
    database->SaveName(scoped, {});
    database->SaveName(erased, {});
    ASSERT_TRUE(database->Commit().ok());
    database->EraseName(erased);
    ASSERT_TRUE(database->Commit().ok());
  }
  EXPECT_THAT(Load().names, ::testing::ElementsAre(::testing::Key(shared), ::testing::Key(scoped)));
}

TEST_F(DatabaseFile, AChangedByteIsRejectedUnlessItAffectsNoState) {
  Execute(ReadFile(TENURE_VERSION_1_SQL).value());
  const std::string expected = SerializeState(Load());
  const std::string original = ReadFile(path).value();
  int rejection_count = 0;
  for (std::size_t offset = 0; offset < original.size(); ++offset) {
    // Most of the file is the zeros of unused space.
    if (original[offset] == 0 && offset >= 100 && offset % 4096 >= 16) continue;
    WriteWithFlippedBit(path, original, offset);
    const auto database = SqliteStorage::Open(path);
    if (database.ok()) {
      EXPECT_EQ(SerializeState((*database)->Load().value()), expected) << offset;
    } else {
      ++rejection_count;
    }
  }
  EXPECT_GT(rejection_count, 500);
}

TEST_F(DatabaseFile, AChangedByteInTheLogOfACrashedGcsIsRejected) {
  const pid_t writer = fork();
  if (writer == 0) {
    const auto database = SqliteStorage::Open(path).value();
    database->SaveName({wire::NAMES_OBJECTS, "acknowledged"}, {});
    _exit(database->Commit().ok() ? 0 : 1);
  }
  int status = 0;
  ASSERT_EQ(waitpid(writer, &status, 0), writer);
  ASSERT_EQ(status, 0);

  const std::string log_path = path.string() + "-wal";
  const std::string log = ReadFile(log_path).value();
  for (const std::size_t offset : {std::size_t{0}, log.size() / 2, log.size() - 1}) {
    WriteWithFlippedBit(log_path, log, offset);
    // Twice, because a rejection must not discard the evidence.
    EXPECT_THAT(GetOpenError(), HasSubstr("is damaged")) << offset;
    EXPECT_THAT(GetOpenError(), HasSubstr("is damaged")) << offset;
  }
  std::ofstream(log_path, std::ios::binary) << log;
  EXPECT_THAT(Load().names, SizeIs(1));
}

TEST_F(DatabaseFile, ANewerForeignOrDamagedFileIsRejectedUnchanged) {
  Execute("CREATE TABLE accounts (id)");
  EXPECT_THAT(GetOpenError(), HasSubstr("is not a GCS's database"));
  Execute(ReadFile(TENURE_VERSION_1_SQL).value() + "PRAGMA user_version = 3;");
  EXPECT_THAT(GetOpenError(), HasSubstr("has format version 3"));
  ASSERT_TRUE(ReplaceFileAtomically(path, std::string(5000, 'x')).ok());
  EXPECT_THAT(GetOpenError(), HasSubstr("is damaged"));
}

TEST_F(DatabaseFile, ServesOneGcsAtATime) {
  EXPECT_NE(Load().cluster, 0);
  const auto first = SqliteStorage::Open(path).value();
  EXPECT_THAT(std::string(SqliteStorage::Open(path).status().message()), HasSubstr("in use"));
}

TEST_F(DatabaseFile, StoresBinaryNamesAndOnlyCommittedChanges) {
  const Name empty{wire::NAMES_ACTORS, ""};
  const Name odd{wire::NAMES_ACTORS, std::string("'\0\xff", 3)};
  {
    const auto database = SqliteStorage::Open(path).value();
    for (const Name& name : {empty, odd, Name{wire::NAMES_OBJECTS, odd.text}}) {
      database->SaveName(name, {});
    }
    database->EraseName({wire::NAMES_OBJECTS, odd.text});
    ASSERT_TRUE(database->Commit().ok());
    database->EraseName(odd);
  }
  const GcsState state = Load();
  ASSERT_THAT(state.names, SizeIs(2));
  EXPECT_EQ(state.names[0].first, empty);
  EXPECT_EQ(state.names[1].first, odd);
}

// Commit N saves node N and sets the last node to N. Exits with the number that were acknowledged.
[[noreturn]] void WriteUntilFileSizeLimit(const std::filesystem::path& path, rlim_t bytes) {
  static std::atomic<int> commits = 0;
  // The kernel raises this in the middle of the write that passes the limit.
  static_cast<void>(std::signal(SIGXFSZ, [](int) { _exit(commits); }));
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
  const auto database = SqliteStorage::Open(path).value();
  for (wire::NodeInfo node;; ++commits) {
    node.set_id(commits + 1);
    database->SaveNode(node);
    database->SaveLastNode({node.id()});
    if (!database->Commit().ok()) std::abort();
  }
}

TEST_F(DatabaseFile, OpensIntactAfterACrashInAnyWrite) {
  int commit_count = 0;
  for (rlim_t bytes = 0; bytes < 80'000; bytes += 1499) {
    path = directory.path() / std::to_string(bytes);
    const pid_t writer = fork();
    if (writer == 0) WriteUntilFileSizeLimit(path, bytes);
    int status = 0;
    ASSERT_EQ(waitpid(writer, &status, 0), writer);
    ASSERT_TRUE(WIFEXITED(status)) << bytes;
    commit_count = WEXITSTATUS(status);

    const GcsState state = Load();
    EXPECT_THAT(state.nodes, SizeIs(commit_count)) << bytes;
    if (commit_count > 0) {
      EXPECT_EQ(state.last_node.value, commit_count) << bytes;
    }
  }
  EXPECT_GE(commit_count, 3);
}

}  // namespace
}  // namespace tenure
