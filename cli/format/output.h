#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "cli/state/cluster_snapshot.h"

namespace tenure::cli {

// Buffered standard output. On SIGPIPE, as when `head` exits, the process exits with status 0.
class Output {
 public:
  struct TerminalSize {
    std::size_t lines;
    std::size_t columns;
  };

  Output();

  // Absent unless standard output is a terminal.
  [[nodiscard]] const std::optional<TerminalSize>& terminal_size() const { return terminal_size_; }
  void Write(std::string_view text);
  // Returns the first error of any write.
  absl::Status Flush();

 private:
  std::optional<TerminalSize> terminal_size_;
  std::string buffer_;
  absl::Status status_;
};

// The base of report commands: it handles --address and --format, and connects to the cluster.
class ReportCommand : public Subcommand {
 public:
  void DeclareFlags(Flags& flags) final;
  absl::Status Run() final;

 protected:
  virtual void DeclareReportFlags(Flags& /*flags*/) {}
  // Runs before connecting to the cluster.
  virtual absl::Status ValidateFlags() { return absl::OkStatus(); }
  virtual absl::Status WriteReport(InspectClient& client, Output& output) = 0;

  [[nodiscard]] bool as_json() const { return format_ == "json"; }

 private:
  std::string address_;
  std::string format_ = "text";
};

// Prints each process that did not reply to standard error.
void PrintUnresponsiveProcesses(const InspectClient& client, const ClusterSnapshot& snapshot);

}  // namespace tenure::cli
