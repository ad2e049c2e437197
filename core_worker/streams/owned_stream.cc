#include "core_worker/streams/owned_stream.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "common/util/logging.h"

namespace tenure {
namespace {

// Credit for less than half the buffer is sent after this long.
constexpr Duration kCreditDelay = std::chrono::milliseconds(1);

}  // namespace

OwnedStream::OwnedStream(const Context& context, PendingTask& task)
    : context_(context),
      task_(&task),
      max_buffered_items_(task.max_buffered_items),
      completion_(LocalRef(*context.reference_counter.FindOwned(task.id.value))),
      last_retries_left_(task.retries_left),
      credit_timer_(context.endpoint.timers(), [this] {
        if (GetIndexLimit() != sent_index_limit_) SendControl(/*ack=*/false);
      }) {
  task.stream = this;
}

std::optional<LocalRef> OwnedStream::TakeNextItem() {
  DCHECK(!is_closed() && IsReady());
  if (unread_items_.empty()) {
    if (is_error_delivered_ || completion_->entry().error() == nullptr) return std::nullopt;
    is_error_delivered_ = true;
    return LocalRef(completion_->entry());
  }
  LocalRef item = std::move(unread_items_.front());
  unread_items_.pop_front();
  ++read_count_;
  ready_signal_.reset();
  GrantCredit();
  return item;
}

LocalRef OwnedStream::GetReadySignal() {
  if (!ready_signal_) {
    const ObjectEntry& completion = completion_->entry();
    ObjectEntry& signal =
        context_.reference_counter.CreateOwnedEntry(completion.origin(), completion.site());
    ready_signal_.emplace(signal);
    if (IsReady()) {
      context_.directory.SetResult(signal, SmallValue{});
    } else {
      // So that deadlock detection follows a wait for the signal to the producer.
      signal.set_producer(task_);
      ++task_->live_result_count;
    }
  }
  return LocalRef(ready_signal_->entry());
}

void OwnedStream::SetSignalIfReady() {
  if (!ready_signal_ || !ready_signal_->entry().pending() || !IsReady()) return;
  ObjectEntry& signal = ready_signal_->entry();
  signal.set_producer(nullptr);
  --task_->live_result_count;
  context_.directory.SetResult(signal, SmallValue{});
}

void OwnedStream::Close() {
  unread_items_.clear();
  if (!HasEnded()) {
    ObjectEntry& completion = completion_->entry();
    if (std::ranges::any_of(GetPendingItems(), &ObjectEntry::IsInScope)) {
      // The task must go on, to reconstruct only those.
      context_.directory.SetResult(completion, context_.task_manager.MakeCancelledError(*task_));
      RequestRestart(Restart::kFree);
    } else {
      context_.task_manager.CancelTask(completion, /*force=*/false);
    }
  }
  completion_.reset();
  SetSignalIfReady();
  ready_signal_.reset();
}

std::vector<ObjectEntry*> OwnedStream::GetPendingItems() const {
  std::vector<ObjectEntry*> items;
  for (const auto& [sequence, record] : recoverable_items()) {
    ObjectEntry* item = context_.reference_counter.FindOwned(sequence);
    if (item != nullptr && item->pending()) items.push_back(item);
  }
  return items;
}

void OwnedStream::OnProducerStarted() {
  is_producer_started_ = true;
  if (is_stop_requested_ || GetIndexLimit() != sent_index_limit_) SendControl(/*ack=*/false);
}

bool OwnedStream::OnItem(wire::StreamItem& item) {
  if (transfer_ || (item.index() > next_index_ && !HasEnded())) return false;
  if (item.has_values()) return StartTransfer(item);
  if (std::optional<LocalRef> entry = GetItemEntry(item.index())) {
    AcceptItem(item.index(), *std::move(entry), MakeResult(item.payload()));
  }
  if (item.needs_ack()) SendControl(/*ack=*/true);
  return true;
}

std::optional<LocalRef> OwnedStream::GetItemEntry(std::uint64_t index) {
  if (index >= next_index_) {
    if (HasEnded()) return std::nullopt;
    const RefOrigin origin = completion_->entry().origin();
    return LocalRef(context_.reference_counter.CreateOwnedEntry(origin, task_->site));
  }
  const auto lost = lost_items_.find(index);
  if (lost == lost_items_.end()) return std::nullopt;
  ObjectEntry* item = context_.reference_counter.FindOwned(lost->second);
  if (item != nullptr) return LocalRef(*item);
  lost_items_.erase(lost);
  return std::nullopt;
}

bool OwnedStream::StartTransfer(wire::StreamItem& item) {
  if (item.values().results_size() != 1) return false;
  transfer_ = std::make_shared<ItemTransfer>();
  transfer_->index = item.index();
  return context_.task_reply_handler.ImportResultsAsync(
      task_->worker, task_->site, *item.mutable_values(),
      [this, transfer = std::weak_ptr(transfer_)](std::vector<ObjectValue>* values) {
        if (transfer.expired()) return;
        if (values == nullptr) {
          RequestRestart(Restart::kSpendingRetry);
        } else {
          PinTransferredItem(std::move(values->front()));
        }
      });
}

void OwnedStream::PinTransferredItem(ObjectValue value) {
  transfer_->item = GetItemEntry(transfer_->index);
  transfer_->value = std::move(value);
  const wire::ObjectLocation* source = transfer_->value.location.get();
  if (!transfer_->item || source == nullptr) {
    FinishTransfer();
    return;
  }
  // The directory expects attempt zero of a new entry, which has no producer yet.
  const Attempt attempt = transfer_->index < next_index_ ? task_->attempt : Attempt{};
  context_.pin_client.PinObjectAs(
      {source->node()}, *source, transfer_->item->entry(), attempt,
      [this, transfer = std::weak_ptr(transfer_)](auto location, const ErrorPtr& error) {
        if (transfer.expired()) return;
        if (error) {
          RequestRestart(Restart::kSpendingRetry);
          return;
        }
        transfer_->value.location = std::move(location);
        FinishTransfer();
      });
}

void OwnedStream::FinishTransfer() {
  const std::shared_ptr<ItemTransfer> transfer = std::move(transfer_);
  if (transfer->item && (transfer->index < next_index_ || !HasEnded())) {
    AcceptItem(transfer->index, *std::move(transfer->item), MakeResult(std::move(transfer->value)));
  }
  SendControl(/*ack=*/true);
}

void OwnedStream::AcceptItem(std::uint64_t index, LocalRef item, ObjectResult value) {
  ObjectEntry& entry = item.entry();
  context_.directory.SetResult(entry, std::move(value));
  if (index < next_index_) {
    lost_items_.erase(index);
    mutable_recoverable_items()[entry.id.sequence] = {index, task_->attempt};
    return;
  }
  if (entry.location() != nullptr) RecordLineage(index, entry, {entry.location()->node()});
  ++next_index_;
  unread_items_.push_back(std::move(item));
  SetSignalIfReady();
}

// The same items have lineage as the results of an ordinary task would.
void OwnedStream::RecordLineage(std::uint64_t index, ObjectEntry& item, NodeId node) {
  if (node == GetNodeId(context_.endpoint.self())) return;
  if (task_->retries_left == 0) {
    item.set_lineage_unavailable_reason(LineageUnavailableReason::kNoRetries);
    return;
  }
  item.set_producer(task_);
  ++task_->live_result_count;
  mutable_recoverable_items()[item.id.sequence] = {index, task_->attempt};
}

void OwnedStream::GrantCredit() {
  if (!is_producer_started_) return;
  if (2 * (GetIndexLimit() - sent_index_limit_) >= max_buffered_items_) {
    SendControl(/*ack=*/false);
  } else if (!credit_timer_.armed()) {
    credit_timer_.FireWithin(kCreditDelay);
  }
}

void OwnedStream::SendControl(bool ack) {
  if (!is_producer_started_) return;
  sent_index_limit_ = GetIndexLimit();
  wire::StreamControl control;
  control.set_task(task_->id.value);
  control.set_index_limit(sent_index_limit_);
  control.set_ack(ack);
  control.set_stop(is_stop_requested_);
  control.set_store_items(context_.task_manager.IsOverInlineBudget());
  context_.endpoint.Send(task_->worker, control);
}

void OwnedStream::RequestRestart(Restart restart) {
  if (!is_attempt_running_ || is_stop_requested_) return;
  restart_ = restart;
  OnStopRequested();
}

void OwnedStream::OnAttemptSent(wire::StreamRequest& request) {
  is_attempt_running_ = true;
  if (task_->retries_left != last_retries_left_) charged_attempt_ = task_->attempt;
  last_retries_left_ = task_->retries_left;
  sent_index_limit_ = GetIndexLimit();
  request.set_first_new_index(next_index_);
  request.set_index_limit(sent_index_limit_);
  request.set_has_ended(HasEnded());
  for (const auto& [sequence, record] : recoverable_items()) {
    const ObjectEntry* item = context_.reference_counter.FindOwned(sequence);
    if (item == nullptr || item->producer() == nullptr) continue;
    // One lost copy often means that others on its node are lost, as with a damaged spill file.
    const bool is_suspect =
        item->location() != nullptr && NodeId{item->location()->node()} == task_->lost_result_node;
    if (item->ready() && !is_suspect) continue;
    lost_items_.emplace(record.index, sequence);
    request.add_lost_indexes(record.index);
  }
}

void OwnedStream::OnStopRequested() {
  is_stop_requested_ = true;
  SendControl(/*ack=*/false);
  SetSignalIfReady();
}

void OwnedStream::HandleInterruptedReply() {
  TaskManager& task_manager = context_.task_manager;
  PendingTask& task = *task_;
  if (task.cancelled || restart_ == Restart::kFree) {
    task_manager.RetryTask(task);  // which fails a cancelled task
  } else if (task.retries_left != 0) {
    task_manager.SpendRetry(task, "an item of its stream was lost");
  } else {
    const std::string site = task_manager.DescribeTask(task);
    task_manager.FinishTask(
        task, MakeErrorPtr(wire::ERROR_OBJECT_LOST,
                           absl::StrCat("Item ", next_index_, " of the stream at ", site,
                                        " was lost before it reached the caller, and the call "
                                        "has no retries left.")));
  }
}

void OwnedStream::OnAttemptEnded() {
  // Pins that this attempt made, and that no item has accepted.
  for (const auto& [sequence, record] : recoverable_items()) {
    const ObjectEntry* item = context_.reference_counter.FindOwned(sequence);
    const wire::ObjectLocation* location = item != nullptr ? item->location() : nullptr;
    if (location == nullptr || location->attempt() != task_->attempt.value) {
      context_.directory.EvictAttempt(sequence, task_->attempt);
    }
  }
  is_attempt_running_ = false;
  is_producer_started_ = false;
  is_stop_requested_ = false;
  restart_ = Restart::kNone;
  lost_items_.clear();
  transfer_.reset();
  credit_timer_.Disarm();
}

void OwnedStream::OnTaskFinished(const ErrorPtr& error) {
  OnAttemptEnded();
  SetSignalIfReady();
  for (ObjectEntry* item : GetPendingItems()) {
    if (task_->cancelled && task_->retries_left != 0) {
      context_.directory.Resolve(*item);  // resubmits the task once it is retained
    } else if (error && !task_->cancelled) {
      context_.directory.SetResult(*item, error);
    } else {
      const std::uint64_t index = recoverable_items().at(item->id.sequence).index;
      const char* cause = task_->cancelled ? "was cancelled, and has no retries left."
                                           : "ran again, but ended before it yielded that index.";
      context_.directory.SetResult(
          *item, MakeErrorPtr(
                     wire::ERROR_OBJECT_LOST,
                     absl::StrCat("The value of ", context_.reference_counter.DescribeEntry(*item),
                                  ", is lost. It was item ", index, " of a stream whose generator ",
                                  cause)));
    }
  }
}

void OwnedStream::OnTaskDiscarded() {
  const TaskId id = task_->id;
  task_ = nullptr;
  mutable_recoverable_items().clear();
  if (is_closed()) context_.on_unused(id);
}

bool OwnedStream::RequestReconstruction(ObjectEntry& item) {
  const RecoverableItem& record = recoverable_items().at(item.id.sequence);
  if (!is_attempt_running_ || is_stop_requested_ || lost_items_.contains(record.index)) return true;
  // The generator is past that index, or will skip it. A second, concurrent attempt could wait for
  // ever for the resources of this one, so this one is restarted.
  const bool is_charged = record.attempt.value < charged_attempt_.value;
  if (!is_charged && task_->retries_left == 0) return false;
  RequestRestart(is_charged ? Restart::kFree : Restart::kSpendingRetry);
  return true;
}

}  // namespace tenure
