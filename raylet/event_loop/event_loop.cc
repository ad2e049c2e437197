#include "raylet/event_loop/event_loop.h"

#include <poll.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>

#include "common/util/logging.h"

namespace tenure {

namespace asio = boost::asio;

namespace {

// Asio recycles its per-descriptor state. An event that epoll reported for a descriptor that was
// closed in the same batch can therefore complete a wait on a newly registered one.
bool IsReadable(int fd) {
  pollfd poll_fd{.fd = fd, .events = POLLIN};
  return poll(&poll_fd, 1, 0) > 0;
}

}  // namespace

EventLoop::EventLoop() : io_(std::make_unique<asio::io_context>(1)) {}

EventLoop::~EventLoop() = default;

void EventLoop::Post(std::function<void()> work) { asio::post(*io_, std::move(work)); }

void EventLoop::Run() {
  const auto work_guard = asio::make_work_guard(*io_);
  io_->run();
}

void EventLoop::Stop() { io_->stop(); }

struct FdWatcher::State {
  asio::posix::stream_descriptor descriptor;
  std::function<void()> on_readable;
  bool paused = false;
  bool wait_pending = false;
};

FdWatcher::FdWatcher(EventLoop& loop, Fd file, std::function<void()> on_readable)
    : state_(std::make_shared<State>(
          State{asio::posix::stream_descriptor(loop.io()), std::move(on_readable)})) {
  boost::system::error_code error;
  if (state_->descriptor.assign(file.get(), error)) {
    LOG(ERROR) << "cannot add descriptor " << file.get() << " to epoll: " << error.message();
    return;
  }
  file.Release();
  StartWait(state_);
}

FdWatcher::~FdWatcher() {
  state_->paused = true;
  boost::system::error_code ignored;
  state_->descriptor.close(ignored);
}

int FdWatcher::fd() const { return state_->descriptor.native_handle(); }

void FdWatcher::Pause() { state_->paused = true; }

void FdWatcher::Resume() {
  state_->paused = false;
  StartWait(state_);
}

void FdWatcher::StartWait(const std::shared_ptr<State>& state) {
  if (state->paused || std::exchange(state->wait_pending, true)) return;
  state->descriptor.async_wait(asio::posix::descriptor_base::wait_read,
                               [state](boost::system::error_code error) {
                                 state->wait_pending = false;
                                 if (error || state->paused) return;
                                 if (IsReadable(state->descriptor.native_handle()))
                                   state->on_readable();
                                 StartWait(state);
                               });
}

}  // namespace tenure
