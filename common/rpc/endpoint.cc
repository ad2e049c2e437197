#include "common/rpc/endpoint.h"

#include <xxhash.h>

#include "common/config/runtime_config.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

// A reused message retains its buffers, so it is replaced after parsing more than this.
constexpr std::size_t kMaxReusedMessageBytes = std::size_t{1} << 20;

}  // namespace

MessageType HashMessageName(const std::string& name) {
  return {XXH32(name.data(), name.size(), 0)};
}

HandlerRegistration& HandlerRegistration::operator=(HandlerRegistration&& other) noexcept {
  if (this != &other) {
    Reset();
    endpoint_ = std::move(other.endpoint_);
    type_ = other.type_;
    down_handler_id_ = other.down_handler_id_;
  }
  return *this;
}

void HandlerRegistration::Reset() {
  const std::shared_ptr<Endpoint*> endpoint = std::exchange(endpoint_, {}).lock();
  if (!endpoint) return;
  if (down_handler_id_ != 0) {
    (*endpoint)->down_handlers_.erase(down_handler_id_);
  } else {
    (*endpoint)->RemoveHandler(type_);
  }
}

Endpoint::Endpoint(ProcessId self, Transport& transport)
    : self_(self), transport_(transport), config_(std::make_unique<RuntimeConfig>()) {}

Endpoint::~Endpoint() = default;

void Endpoint::Watch(ProcessId peer) {
  if (peer != self_ && !IsDown(peer)) transport_.Watch(peer);
}

void Endpoint::AddHandler(MessageType type, MessageHandler entry) {
  std::unique_ptr<MessageHandler>& installed = handlers_[type];
  if (installed && installed->completes_requests && entry.completes_requests) return;
  CHECK(!installed) << "A handler for " << entry.message->GetTypeName() << " is already installed";
  installed = std::make_unique<MessageHandler>(std::move(entry));
}

void Endpoint::RemoveHandler(MessageType type) {
  std::unique_ptr<MessageHandler> removed = std::move(handlers_.at(type));
  if (removed.get() == running_handler_) removed_running_handler_ = std::move(removed);
}

HandlerRegistration Endpoint::OnDown(DownHandler handler) {
  const std::uint64_t id = ++last_down_handler_id_;
  down_handlers_.emplace(id, std::make_shared<const DownHandler>(std::move(handler)));
  return {shared_self_, {}, id};
}

bool Endpoint::Deliver(ProcessId from, MessageType type, std::span<const std::byte> bytes) {
  const auto it = handlers_.find(type);
  if (it == handlers_.end()) return false;
  if (!it->second) return true;
  MessageHandler& entry = *it->second;
  running_handler_ = &entry;
  if (observer_ != nullptr) observer_->OnHandlerBegin();
  const bool is_valid =
      entry.message->ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
      entry.handle(from, *entry.message);
  if (observer_ != nullptr) observer_->OnHandlerEnd(type, entry.message.get());
  if (bytes.size() > kMaxReusedMessageBytes) entry.message.reset(entry.message->New());
  running_handler_ = nullptr;
  removed_running_handler_.reset();
  return is_valid;
}

void Endpoint::DeliverDown(ProcessId peer, const wire::DeathInfo& death) {
  if (!dead_peers_.Insert(peer)) return;
  if (observer_ != nullptr) observer_->OnHandlerBegin();
  // A handler may add or remove handlers, including itself.
  const std::uint64_t last_id = last_down_handler_id_;
  auto it = down_handlers_.begin();
  while (it != down_handlers_.end() && it->first <= last_id) {
    const auto [id, handler] = *it;
    (*handler)(peer, death);
    it = down_handlers_.upper_bound(id);
  }
  requests_.FailRequestsTo(peer);
  if (observer_ != nullptr) observer_->OnHandlerEnd(HandlerObserver::kDown, nullptr);
}

void Endpoint::RunDeferredQueue() {
  for (std::size_t i = 0; i < deferred_.size(); ++i) {  // NOLINT(*-loop-convert): work may append
    const std::function<void()> work = std::exchange(deferred_[i], nullptr);
    if (!work) continue;
    if (observer_ != nullptr) observer_->OnHandlerBegin();
    work();
    if (observer_ != nullptr) observer_->OnHandlerEnd(HandlerObserver::kDeferred, nullptr);
  }
  deferred_.clear();
}

void DeferredTask::Enqueue() {
  queue_index_ = endpoint_.deferred_.size();
  endpoint_.deferred_.emplace_back([this] {
    queue_index_.reset();
    const std::function<void()> callback = callback_;  // it may destroy this task
    callback();
  });
}

void DeferredTask::Cancel() {
  if (queue_index_) endpoint_.deferred_[*queue_index_] = nullptr;
  queue_index_.reset();
}

}  // namespace tenure
