#include "tests/support/tasks/file_barrier.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "tests/support/scenario/wait_utils.h"

namespace tenure::scenarios {

std::filesystem::path GetScratchDirectory() {
  const char* directory = std::getenv(kScratchVariable);
  if (directory == nullptr) throw std::logic_error("no scenario is running");
  return directory;
}

FileBarrier FileBarrier::Create() {
  static std::atomic<int> count = 0;
  return CreateNamed(std::to_string(getpid()) + "-" + std::to_string(++count));
}

FileBarrier FileBarrier::CreateNamed(const std::string& name) {
  return {GetScratchDirectory() / ("checkpoint-" + name)};
}

void FileBarrier::ArriveAndWait() const {
  Record(getpid());
  // Longer than the test's own timeouts, which fail first with a more specific message.
  const auto is_open = [&] { return std::filesystem::exists(path + ".open"); };
  if (!WaitUntil(is_open, 2 * kTestTimeout))
    throw std::runtime_error(path + " was not opened within the timeout");
}

void FileBarrier::Open() const { const std::ofstream file(path + ".open"); }

void FileBarrier::Close() const { std::filesystem::remove(path + ".open"); }

// One appending write, so that the records of concurrent processes do not interleave.
void FileBarrier::Record(int value) const {
  std::ofstream(path, std::ios::app).write(reinterpret_cast<const char*>(&value), sizeof value);
}

std::vector<int> FileBarrier::ReadRecords() const {
  std::ifstream file(path);
  std::vector<int> records;
  for (int value = 0; file.read(reinterpret_cast<char*>(&value), sizeof value);) {
    records.push_back(value);
  }
  return records;
}

int FileBarrier::AwaitRecord(std::size_t index) const {
  if (!WaitUntil([&] { return ReadRecords().size() > index; })) {
    throw std::runtime_error("record " + std::to_string(index) +
                             " was not written within the timeout to " + path);
  }
  return ReadRecords()[index];
}

}  // namespace tenure::scenarios
