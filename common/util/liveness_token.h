#pragma once

#include <memory>
#include <utility>

namespace tenure {

// A member of an object whose callbacks cannot be cancelled. For example, Asio calls the handler of
// a completed operation even if its socket or timer has since been destroyed.
class LivenessToken {
 public:
  LivenessToken() = default;
  LivenessToken(const LivenessToken&) = delete;
  LivenessToken& operator=(const LivenessToken&) = delete;

  // Returns a wrapper of `callback` that does nothing once this token is destroyed. The wrapper
  // must be called on the thread that destroys the token.
  template <class Callback>
  [[nodiscard]] auto BindWhileAlive(Callback callback) const {
    return [alive = std::weak_ptr(token_), callback = std::move(callback)](auto&&... arguments) {
      if (!alive.expired()) callback(std::forward<decltype(arguments)>(arguments)...);
    };
  }

 private:
  std::shared_ptr<bool> token_ = std::make_shared<bool>();
};

}  // namespace tenure
