#include "core_worker/threads/callback_thread.h"

#include <utility>

namespace tenure {

CallbackThread::CallbackThread(Endpoint& endpoint, const char* purpose)
    : starter_(endpoint, purpose, [this] { pool_.EnsureThread(); }) {}

CallbackThread::~CallbackThread() = default;

void CallbackThread::Post(std::function<void()> callback) {
  if (!pool_.Enqueue(std::move(callback))) starter_.StartThread();
}

}  // namespace tenure
