#include "core_worker/threads/output_printer.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <utility>

#include "common/os/files.h"
#include "proto/job.pb.h"

namespace tenure {
namespace {

constinit std::atomic<detail::OutputHandler> output_redirection = nullptr;

}  // namespace

void OutputPrinter::SetHandler(detail::OutputHandler handler) { output_redirection = handler; }

bool OutputPrinter::HasHandler() { return output_redirection != nullptr; }

OutputPrinter::OutputPrinter(WorkerEventLoop& loop)
    : loop_(loop),
      thread_(loop.endpoint(), "printing output"),
      output_handler_(loop.endpoint().On<wire::WorkerOutput>(
          [this](ProcessId raylet, wire::WorkerOutput& output) {
            session_mutex.AssertHeld();
            OnWorkerOutput(raylet, output);
          })) {}

void OutputPrinter::PrintWarning(std::string text) {
  QueueWrite(STDERR_FILENO, std::move(text), /*pid=*/0, nullptr);
}

void OutputPrinter::OnWorkerOutput(ProcessId raylet, wire::WorkerOutput& output) {
  wire::OutputAck ack;
  ack.set_job(output.job());
  ack.set_bytes(output.text().size());
  QueueWrite(output.is_error() ? STDERR_FILENO : STDOUT_FILENO, std::move(*output.mutable_text()),
             output.pid(), [this, raylet, ack] { loop_.endpoint().Send(raylet, ack); });
}

void OutputPrinter::QueueWrite(int fd, std::string text, std::uint32_t pid,
                               std::function<void()> on_written) {
  ++queued_count_;
  thread_.Post([this, fd, pid, handler = output_redirection.load(), text = std::move(text),
                on_written = std::move(on_written)] {
    if (handler != nullptr) {
      handler(text, fd == STDERR_FILENO, pid);
    } else if (!WriteAll(fd, text).ok() && errno == EPIPE) {
      // Not through stdio, whose lock may be held by a thread that is waiting for a task. This
      // thread blocks the SIGPIPE that its write raises, so the signal is sent to the process.
      kill(getpid(), SIGPIPE);
    }
    loop_.Post([this, on_written] {
      ++printed_count_;
      if (on_written) on_written();
      loop_.Notify();
    });
  });
}

}  // namespace tenure
