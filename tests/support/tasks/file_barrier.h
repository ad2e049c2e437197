#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

namespace tenure::scenarios {

// The scratch directory of the running test, inherited by the programs that it starts.
inline constexpr const char* kScratchVariable = "TENURE_TEST_SCRATCH";
std::filesystem::path GetScratchDirectory();

// Synchronizes a test with its tasks. It is a pair of files, so it does not affect the reference
// counts under test and survives any process's death. It can be passed as a task argument.
struct FileBarrier {
  static FileBarrier Create();
  // Returns the same barrier in every process that passes the same `name`.
  static FileBarrier CreateNamed(const std::string& name);

  // Records this process's ID, and blocks, without releasing its CPU, until the barrier is open.
  void ArriveAndWait() const;
  void Open() const;
  void Close() const;

  void Record(int value) const;
  [[nodiscard]] std::vector<int> ReadRecords() const;
  // Waits for the record at `index` and returns it. Throws on timeout.
  int AwaitRecord(std::size_t index = 0) const;

  std::string path;
};

}  // namespace tenure::scenarios
