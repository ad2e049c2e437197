#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "common/types/ids.h"

namespace tenure {

enum class OutputStream : std::uint8_t { kStdout, kStderr };

// The destination of workers' standard output and error. Use it only on the endpoint's thread.
class OutputSink {
 public:
  virtual ~OutputSink() = default;

  // Whether the sink receives stdout. If not, workers inherit the raylet's stdout.
  [[nodiscard]] virtual bool CapturesStdout() const = 0;
  // Precedes the output of `worker`.
  virtual void Open(ProcessId /*worker*/, std::uint32_t /*pid*/) {}
  // Always accepts `text`, and never blocks. Returns false to apply back-pressure: the caller
  // should stop reading the output of `job` until the writable callback runs.
  virtual bool Write(ProcessId worker, JobId job, OutputStream stream, std::string_view text) = 0;
  // Flushes the partial lines of a worker that has exited.
  virtual void Close(ProcessId /*worker*/) {}

  void SetWritableCallback(std::function<void()> handler) { on_writable_ = std::move(handler); }

 protected:
  void NotifyWritable() const {
    if (on_writable_) on_writable_();
  }

 private:
  std::function<void()> on_writable_;
};

}  // namespace tenure
