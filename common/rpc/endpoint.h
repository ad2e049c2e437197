#pragma once

#include <absl/container/flat_hash_map.h>
#include <google/protobuf/message_lite.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "common/rpc/request_table.h"
#include "common/rpc/timers.h"
#include "common/types/ids.h"
#include "common/types/process_id_set.h"

namespace tenure {

namespace wire {
class DeathInfo;
}

class Endpoint;
class RuntimeConfig;

using Message = google::protobuf::MessageLite;
// A hash of a message's Protobuf name, so renaming a message changes the protocol.
using MessageType = StrongId<struct MessageTypeTag, std::uint32_t>;

MessageType HashMessageName(const std::string& name);

template <class M>
MessageType GetMessageType() {
  static const MessageType type = HashMessageName(std::string(M::default_instance().GetTypeName()));
  return type;
}

enum class WakeupPolicy : std::uint8_t {
  kImmediate,  // wakes the receiver
  kDeferred,   // may be delivered a millisecond late if no thread of the receiver is waiting
};

// The links of one process: rings and relays in production, queues in the simulator.
//
// Messages to one peer arrive in order and exactly once, until either end dies. A process may send
// to itself. Neither method blocks, fails or calls back. After either method, or after a message
// from the peer, the peer's death is reported by exactly one Down, which follows its last message.
class Transport {
 public:
  virtual void Send(ProcessId to, MessageType type, const Message& message,
                    WakeupPolicy wakeup_policy) = 0;
  virtual void Watch(ProcessId peer) = 0;

 protected:
  ~Transport() = default;
};

// Hooks for timing an endpoint's handlers.
class HandlerObserver {
 public:
  // The pseudo-types of Down handlers and of deferred work, for which `message` is null.
  static constexpr MessageType kDown{1};
  static constexpr MessageType kDeferred{2};

  // Pairs of calls may nest.
  virtual void OnHandlerBegin() = 0;
  virtual void OnHandlerEnd(MessageType type, const Message* message) = 0;

 protected:
  ~HandlerObserver() = default;
};

// Removes a handler from its endpoint when destroyed, which is safe inside any handler and after
// the endpoint has been destroyed. Later messages of a removed handler's type are dropped.
class [[nodiscard]] HandlerRegistration {
 public:
  HandlerRegistration() = default;
  HandlerRegistration(HandlerRegistration&& other) noexcept = default;
  HandlerRegistration& operator=(HandlerRegistration&& other) noexcept;
  ~HandlerRegistration() { Reset(); }

  // Removes the handler now.
  void Reset();

 private:
  friend class Endpoint;

  HandlerRegistration(std::weak_ptr<Endpoint*> endpoint, MessageType type,
                      std::uint64_t down_handler_id)
      : endpoint_(std::move(endpoint)), type_(type), down_handler_id_(down_handler_id) {}

  std::weak_ptr<Endpoint*> endpoint_;
  MessageType type_;
  std::uint64_t down_handler_id_ = 0;  // zero for a message handler
};

// The only interface of a protocol class to its environment: messages, peer deaths, time and
// configuration. Not thread-safe.
class Endpoint {
 public:
  // Starts with the default configuration. `transport` must outlive the endpoint.
  Endpoint(ProcessId self, Transport& transport);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  [[nodiscard]] ProcessId self() const { return self_; }
  // The raylet of this process's node.
  [[nodiscard]] ProcessId raylet() const { return GetRayletId(GetNodeId(self_)); }
  [[nodiscard]] TimerQueue& timers() { return timers_; }
  [[nodiscard]] Time Now() const { return timers_.Now(); }
  // Declared in common/config/runtime_config.h. The reference is valid as long as the endpoint.
  [[nodiscard]] const RuntimeConfig& config() const { return *config_; }

  // Does nothing if `to` is down.
  template <class M>
  void Send(ProcessId to, const M& message, WakeupPolicy wakeup_policy = WakeupPolicy::kImmediate) {
    if (!IsDown(to)) transport_.Send(to, GetMessageType<M>(), message, wakeup_policy);
  }
  // Subscribes to the Down of `peer`. Check IsDown first: a Down is not delivered twice.
  void Watch(ProcessId peer);
  [[nodiscard]] bool IsDown(ProcessId peer) const { return dead_peers_.Contains(peer); }

  // Installs the only handler of type M: handler(ProcessId from, M& message). The handler may move
  // from `message`, which is reused for the next one. If it returns false, the message is
  // malformed.
  template <class M, class Handler>
  HandlerRegistration On(Handler handler) {
    auto handle = [handler = std::move(handler)](ProcessId from, Message& message) mutable {
      if constexpr (std::is_void_v<std::invoke_result_t<Handler&, ProcessId, M&>>) {
        handler(from, static_cast<M&>(message));
        return true;
      } else {
        return handler(from, static_cast<M&>(message));
      }
    };
    AddHandler(GetMessageType<M>(), {std::make_unique<M>(), std::move(handle)});
    return {shared_self_, GetMessageType<M>(), 0};
  }
  // Down handlers run in the order in which they were added. One that is added while a Down is
  // being delivered does not receive that Down.
  using DownHandler = std::function<void(ProcessId, const wire::DeathInfo&)>;
  HandlerRegistration OnDown(DownHandler handler);
  // Runs `work` in the next RunDeferred, after the handler or API call in progress has returned. It
  // cannot be cancelled; see DeferredTask.
  void Defer(std::function<void()> work) { deferred_.push_back(std::move(work)); }

  // The remaining methods are for event loops, the simulator and tests.

  // Change it before constructing the protocol classes, which may copy settings.
  RuntimeConfig& mutable_config() { return *config_; }
  // `observer` may be null.
  void SetObserver(HandlerObserver* observer) { observer_ = observer; }
  // Returns false if the message is malformed or its type never had a handler. The caller must
  // then close the link.
  [[nodiscard]] bool Deliver(ProcessId from, MessageType type, std::span<const std::byte> bytes);
  void DeliverDown(ProcessId peer, const wire::DeathInfo& death);
  // Runs deferred work until none remains. Call it after each batch of messages, timers or calls.
  void RunDeferred() {
    if (!deferred_.empty()) RunDeferredQueue();
  }

 private:
  friend class DeferredTask;
  friend class HandlerRegistration;
  template <class Reply>
  friend class PendingRequests;

  struct MessageHandler {
    std::unique_ptr<Message> message;
    std::function<bool(ProcessId, Message&)> handle;
    bool completes_requests = false;
  };

  template <class Reply>
  void RouteRepliesToRequestTable() {
    const auto handle = [this](ProcessId from, Message& reply) {
      requests_.Complete(from, RequestId{static_cast<Reply&>(reply).request()},
                         Reply::default_instance(), reply);
      return true;
    };
    AddHandler(GetMessageType<Reply>(),
               {std::make_unique<Reply>(), handle, /*completes_requests=*/true});
  }
  void AddHandler(MessageType type, MessageHandler entry);
  void RemoveHandler(MessageType type);
  void RunDeferredQueue();

  ProcessId self_;
  Transport& transport_;
  std::unique_ptr<RuntimeConfig> config_;
  HandlerObserver* observer_ = nullptr;
  TimerQueue timers_;
  // Heap-allocated, because a running handler may add another and so rehash the table. Null for a
  // handler that was removed.
  absl::flat_hash_map<MessageType, std::unique_ptr<MessageHandler>> handlers_;
  const MessageHandler* running_handler_ = nullptr;
  std::unique_ptr<MessageHandler> removed_running_handler_;  // destroyed when it returns
  std::map<std::uint64_t, std::shared_ptr<const DownHandler>> down_handlers_;
  std::uint64_t last_down_handler_id_ = 0;
  ProcessIdSet dead_peers_;
  std::vector<std::function<void()>> deferred_;  // null where a DeferredTask was cancelled
  RequestTable requests_;
  std::shared_ptr<Endpoint*> shared_self_ = std::make_shared<Endpoint*>(this);
};

// Coalesces work: any number of Schedule calls cause one call of the callback, in the endpoint's
// next RunDeferred. The task is unscheduled before the callback runs, so the callback may schedule
// it again, or destroy it. `endpoint` must outlive it.
class DeferredTask {
 public:
  DeferredTask(Endpoint& endpoint, std::function<void()> callback)
      : endpoint_(endpoint), callback_(std::move(callback)) {}
  DeferredTask(const DeferredTask&) = delete;
  DeferredTask& operator=(const DeferredTask&) = delete;
  ~DeferredTask() { Cancel(); }

  void Schedule() {
    if (!scheduled()) Enqueue();
  }
  void Cancel();
  [[nodiscard]] bool scheduled() const { return queue_index_.has_value(); }

 private:
  void Enqueue();

  Endpoint& endpoint_;
  std::function<void()> callback_;
  std::optional<std::size_t> queue_index_;  // in Endpoint::deferred_
};

}  // namespace tenure
