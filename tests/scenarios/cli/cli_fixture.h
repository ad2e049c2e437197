#pragma once

// The `tenure` command's reports, as a user's script would read them.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {

using ::testing::Contains;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::Pair;
using ::testing::UnorderedElementsAre;

// One line of JSON. Strings are themselves, other values are their JSON, and what is nested has a
// path for a key, as in "/tables/store/used_bytes".
using Record = std::map<std::string, std::string>;
using Records = std::vector<Record>;

// Throws if a line is not JSON.
Records ParseLines(const std::string& text);
std::string RunCli(const Command& arguments);
Records RunJsonReport(const Command& arguments);
// The rows of `tenure memory` that have this object's ID.
Records ListObjectRows(ObjectId object);
// The waits of `tenure status`, on all nodes.
Records ListWaits();
std::uint64_t SumField(const Records& records, const std::string& key);

// Matches a record that has at least these fields.
inline auto HasFields(const Record& fields) { return IsSupersetOf(fields); }
inline auto HasFieldContaining(const std::string& key, const std::string& part) {
  return Contains(Pair(key, HasSubstr(part)));
}

// A long-running command, with its output redirected to a file.
class BackgroundCommand {
 public:
  explicit BackgroundCommand(const Command& command) : child_(command) {}

  // Returns the complete lines written so far.
  [[nodiscard]] std::string ReadStdout() const;
  [[nodiscard]] std::string ReadStderr() const { return child_.ReadStderr(); }
  CommandResult Wait() const { return child_.Wait(); }
  void Stop() const;

 private:
  ChildProcess child_;
};

// Markup, quotes, a terminal's escapes, a line break, and bytes that are not UTF-8.
inline constexpr const char* kUnsafeText =
    "</td><img src=x onerror=alert(1)>\"'&amp;\\\x1b[2J\xc2\x9b\n\xff\xe2\x80\xae{é}";
// kUnsafeText as the text reports print it.
inline constexpr const char* kEscapedUnsafeText =
    R"(</td><img src=x onerror=alert(1)>"'&amp;\\x1b[2J\xc2\x9b\x0a\xff\xe2\x80\xae{é})";

}  // namespace tenure::scenarios
