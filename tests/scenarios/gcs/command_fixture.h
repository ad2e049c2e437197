#pragma once

#include <algorithm>
#include <string>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {

// Runs the `tenure` command, with the flags of one cluster on a free port.
class TenureCommand : public Scenario {
 protected:
  void StopServices() override { RunExpectingSuccess({"stop"}); }

  static std::string RunExpectingSuccess(const Command& arguments) {
    return GetCommandOutput(ConcatCommands({GetProgramPath("tenure")}, arguments));
  }
  static std::string RunExpectingError(const Command& arguments) {
    const CommandResult result = RunCommand(ConcatCommands({GetProgramPath("tenure")}, arguments));
    EXPECT_NE(result.status, 0);
    EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result.err;
    return result.err;
  }
  static std::string GetStatusJson() {
    return RunCommand({GetProgramPath("tenure"), "status", "--format", "json"}).out;
  }

  // These return the node's ID.
  std::string StartHead() const { return ParseNodeId(RunExpectingSuccess(head)); }
  [[nodiscard]] std::string AddNode() const { return ParseNodeId(RunExpectingSuccess(join)); }
  static std::string ParseNodeId(const std::string& output) {
    return output.substr(output.find("node ") + 5, 8);
  }
  static std::string MakeJsonRowPrefix(const std::string& id, const char* alive) {
    return R"({"node_id":")" + id + R"(","alive":)" + alive;
  }

  const std::string port = std::to_string(FindFreePort());
  const std::string address = "127.0.0.1:" + port;
  const Command head{"start", "--head", "--port", port};
  const Command join{"start", "--address", "localhost:" + port};
};

}  // namespace tenure::scenarios
