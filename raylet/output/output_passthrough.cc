#include "raylet/output/output_passthrough.h"

#include <unistd.h>

#include <climits>
#include <string>
#include <utility>

#include "common/os/files.h"
#include "common/os/thread_pool.h"
#include "common/util/active_clock.h"
#include "common/util/mutex.h"

namespace tenure {
namespace {

constexpr std::size_t kMaxUnwrittenBytes = std::size_t{256} << 10;
constexpr std::chrono::seconds kStallTimeout{2};

// The writer thread and its queue.
class StderrWriter {
 public:
  // `on_empty` runs on the writer thread each time that the queue has been written.
  explicit StderrWriter(std::function<void()> on_empty) : on_empty_(std::move(on_empty)) {}

  // Queues `text`, and returns the number of bytes that are not yet written.
  std::size_t Append(std::string_view text) {
    bool was_empty = false;
    std::size_t unwritten_bytes = 0;
    {
      const MutexLock lock(mutex_);
      was_empty = queued_.empty();
      queued_.append(text);
      unwritten_bytes_ += text.size();
      unwritten_bytes = unwritten_bytes_;
    }
    if (was_empty) thread_.Submit([this] { WriteQueued(); });
    return unwritten_bytes;
  }

  // Cancels `on_empty`, and waits until the queue is written. Returns false if no write completes
  // within `stall_timeout`.
  bool Drain(Duration stall_timeout) {
    const MutexLock lock(mutex_);
    on_empty_ = nullptr;
    const auto wait_for_chunk = [this](Time deadline) {
      mutex_.AssertHeld();
      return chunk_written_.WaitUntil(mutex_, deadline) || unwritten_bytes_ == 0;
    };
    while (unwritten_bytes_ > 0) {
      if (!WaitWithActiveTimeout(stall_timeout, wait_for_chunk)) return false;
    }
    return true;
  }

 private:
  void WriteQueued() {
    const MutexLock lock(mutex_);
    const std::string batch = std::exchange(queued_, {});
    for (std::string_view remaining = batch; !remaining.empty();) {
      // Whole lines where possible, in writes that a pipe does not interleave with the driver's.
      std::string_view chunk = remaining.substr(0, PIPE_BUF);
      if (const std::size_t end = chunk.rfind('\n'); end != std::string_view::npos) {
        chunk = chunk.substr(0, end + 1);
      }
      remaining.remove_prefix(chunk.size());
      {
        const MutexUnlock unlock(mutex_);
        WriteAll(STDERR_FILENO, chunk).IgnoreError();
      }
      unwritten_bytes_ -= chunk.size();
      chunk_written_.NotifyAll();
    }
    if (unwritten_bytes_ == 0 && on_empty_) on_empty_();
  }

  Mutex mutex_;
  CondVar chunk_written_;
  std::string queued_ ABSL_GUARDED_BY(mutex_);
  std::size_t unwritten_bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // `queued_` and the current batch
  std::function<void()> on_empty_ ABSL_GUARDED_BY(mutex_);
  ThreadPool thread_{1};
};

class OutputPassthrough final : public OutputSink {
 public:
  explicit OutputPassthrough(Executor executor)
      : writer_(std::make_unique<StderrWriter>(
            [this, post = std::move(executor)] { post([this] { NotifyWritable(); }); })) {}

  ~OutputPassthrough() override {
    while (!writer_->Drain(kStallTimeout)) {
      if (getppid() == driver_pid_) continue;
      // The thread is blocked in write and cannot be joined. The raylet is about to exit.
      [[maybe_unused]] static const StderrWriter* const leaked = writer_.release();
      return;
    }
  }

  [[nodiscard]] bool CapturesStdout() const override { return false; }

  bool Write(ProcessId /*worker*/, JobId /*job*/, OutputStream /*stream*/,
             std::string_view text) override {
    return writer_->Append(text) < kMaxUnwrittenBytes;
  }

 private:
  std::unique_ptr<StderrWriter> writer_;
  const pid_t driver_pid_ = getppid();
};

}  // namespace

std::unique_ptr<OutputSink> MakeOutputPassthrough(Executor executor) {
  return std::make_unique<OutputPassthrough>(std::move(executor));
}

}  // namespace tenure
