#include "cli/format/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "common/os/files.h"
#include "common/text/escape.h"

namespace tenure::cli {
namespace {

constexpr std::size_t kWriteBufferBytes = std::size_t{64} << 10;
constexpr Output::TerminalSize kDefaultTerminalSize{.lines = 24, .columns = 80};

}  // namespace

Output::Output() {
  static_cast<void>(std::signal(SIGPIPE, [](int) { _exit(EXIT_SUCCESS); }));
  if (isatty(STDOUT_FILENO) == 0) return;
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  terminal_size_ = size.ws_row != 0 && size.ws_col != 0 ? TerminalSize{size.ws_row, size.ws_col}
                                                        : kDefaultTerminalSize;
}

void Output::Write(std::string_view text) {
  buffer_ += text;
  if (buffer_.size() >= kWriteBufferBytes) Flush().IgnoreError();
}

absl::Status Output::Flush() {
  if (status_.ok()) status_ = WriteAll(STDOUT_FILENO, buffer_);
  buffer_.clear();
  return status_;
}

void ReportCommand::DeclareFlags(Flags& flags) {
  DeclareReportFlags(flags);
  ClusterSession::DeclareAddressFlag(flags, address_);
  flags.AddChoice("--format", {"text", "json"}, format_, "json is one object on each line");
}

absl::Status ReportCommand::Run() {
  TENURE_RETURN_IF_ERROR(ValidateFlags());
  TENURE_ASSIGN_OR_RETURN(session, ClusterSession::Open(address_));
  InspectClient client(*session);
  Output output;
  absl::Status status = WriteReport(client, output);
  status.Update(output.Flush());
  return status;
}

void PrintUnresponsiveProcesses(const InspectClient& client, const ClusterSnapshot& snapshot) {
  for (const std::string& message : DescribeUnresponsive(client, snapshot)) {
    std::cerr << EscapeForTerminal(message) << '\n';
  }
}

}  // namespace tenure::cli
