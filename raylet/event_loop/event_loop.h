#pragma once

#include <functional>
#include <memory>

#include "common/os/fd.h"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming): Boost's name
}

namespace tenure {

// The raylet's Asio event loop. This header does not include Asio, so it compiles quickly.
class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  boost::asio::io_context& io() { return *io_; }
  // Schedules `work` on the loop. Thread-safe.
  void Post(std::function<void()> work);
  // Returns after Stop.
  void Run();
  void Stop();

 private:
  std::unique_ptr<boost::asio::io_context> io_;
};

// Owns a descriptor, and calls `on_readable` from the loop repeatedly while it is readable, never
// spuriously. The callback may destroy the watcher, and is not called after that.
class FdWatcher {
 public:
  FdWatcher(EventLoop& loop, Fd file, std::function<void()> on_readable);
  FdWatcher(const FdWatcher&) = delete;
  FdWatcher& operator=(const FdWatcher&) = delete;
  ~FdWatcher();

  [[nodiscard]] int fd() const;
  void Pause();
  void Resume();

 private:
  struct State;
  static void StartWait(const std::shared_ptr<State>& state);

  std::shared_ptr<State> state_;
};

}  // namespace tenure
