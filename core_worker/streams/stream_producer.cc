#include "core_worker/streams/stream_producer.h"

#include "common/util/logging.h"
#include "core_worker/ownership/message_size.h"

namespace tenure {
namespace {

// Bounds a stream's bytes in message queues, however large its MaxBuffered. The ack also says
// whether the owner has exceeded its inline budget.
constexpr std::uint64_t kMaxUnackedBytes = std::uint64_t{1} << 20;

}  // namespace

StreamProducerTable::StreamProducerTable(const OperationDependencies& core)
    : core_(core),
      control_handler_(core.endpoint.On<wire::StreamControl>(
          [this](ProcessId owner, const wire::StreamControl& control) {
            const auto found = producers_.find({owner.value, control.task()});
            if (found != producers_.end()) found->second->OnControl(control);
          })) {}

void StreamProducerTable::HandlePeerDeath(ProcessId peer) {
  wire::StreamControl stop;
  stop.set_stop(true);
  const auto end = producers_.upper_bound({peer.value, UINT64_MAX});
  for (auto each = producers_.lower_bound({peer.value, 0}); each != end; ++each) {
    each->second->OnControl(stop);
  }
}

StreamProducer::StreamProducer(StreamProducerTable& table, RunningTask& task)
    : table_(table),
      core_(table.core_),
      task_(task),
      request_(task.request().stream()),
      owner_(task.received().caller),
      index_limit_(request_.index_limit()),
      store_items_(task.request().store_results()),
      is_stop_requested_(core_.endpoint.IsDown(owner_)) {
  table.producers_.emplace(task.context().task_id, this);
  message_.set_task(task.request().task());
  wire::StreamStarted started;
  started.set_task(task.request().task());
  core_.endpoint.Send(owner_, started, WakeupPolicy::kDeferred);
}

StreamProducer::~StreamProducer() {
  table_.producers_.erase(task_.context().task_id);
  // The reply must not look like the end of the stream.
  const bool is_truncated = is_awaiting_ack_ || GetState() == State::kStopped;
  if (is_truncated && !task_.has_failed()) task_.SetError(wire::ERROR_CANCELLED, "was cancelled.");
  is_stop_requested_ = true;
  SetSignalIfResumable();
}

StreamProducer::State StreamProducer::GetState() const {
  if (is_stop_requested_) return State::kStopped;
  if (is_awaiting_ack_) return State::kSuspended;
  if (request_.has_ended()) {
    return next_lost_position_ < request_.lost_indexes_size() ? State::kWritable
                                                              : State::kSatisfied;
  }
  return HasCredit() ? State::kWritable : State::kSuspended;
}

OptionalWait StreamProducer::Advance() const {
  if (CanAdvance()) return std::nullopt;
  // An ack needs no user code to run, so it arrives soon.
  return OperationWait{HasCredit() ? CpuReleasePolicy::kRetain : CpuReleasePolicy::kRelease};
}

void StreamProducer::PauseTimeout() {
  if (!HasCredit()) core_.task_stopper.PauseTimeout(task_.context().task_id);
}

LocalRef StreamProducer::GetResumeSignal() {
  if (!resume_signal_) {
    resume_signal_.emplace(
        core_.reference_counter.CreateOwnedEntry(RefOrigin::kPut, task_.received().site));
  }
  LocalRef signal(resume_signal_->entry());
  SetSignalIfResumable();
  return signal;
}

void StreamProducer::SetSignalIfResumable() {
  if (!resume_signal_ || !CanAdvance()) return;
  core_.directory.SetResult(resume_signal_->entry(), SmallValue{});
  resume_signal_.reset();
}

bool StreamProducer::IsNextItemNeeded() const {
  if (next_index_ >= request_.first_new_index()) return true;
  return next_lost_position_ < request_.lost_indexes_size() &&
         request_.lost_indexes(next_lost_position_) == next_index_;
}

void StreamProducer::StageItem(SerializedValue&& value, RefSpan refs) {
  if (refs.empty() && value.blobs.empty()) {
    inline_item() = std::move(value.payload);
    return;
  }
  ObjectValue item{std::exchange(value.payload, {}), ScopedRefs(RefKind::kContained, refs)};
  if (!value.blobs.empty()) {
    const CallSiteId site = task_.received().site;
    ObjectEntry& blobs = core_.reference_counter.CreateOwnedEntry(RefOrigin::kPut, site);
    pinned_blobs_.emplace(blobs);
    ObjectValue sealed = SealValue(core_, std::move(value), {}, blobs.id, Attempt{}, site);
    item.location = sealed.location;
    core_.directory.SetResult(blobs, MakeResult(std::move(sealed)));
    blobs.MarkOwnershipTransferred();
  }
  staged_items_.push_back(std::move(item));
}

void StreamProducer::FinishItem() {
  // The owner's stop message may be later, and a retry would skip the index of a partial item.
  if (core_.task_stopper.MayHaveObservedStop(task_.context().task_id)) is_stop_requested_ = true;
  if (IsNextItemNeeded()) {
    if (!is_stop_requested_) SendItem();
    if (next_index_ < request_.first_new_index()) ++next_lost_position_;
  }
  staged_items_.clear();
  ++next_index_;
}

void StreamProducer::SendItem() {
  DCHECK(!is_awaiting_ack_);
  message_.set_index(next_index_);
  if (!staged_items_.empty()) {
    message_.clear_payload();
    core_.task_reply_sender.PackResults(owner_, staged_items_, *message_.mutable_values());
  }
  unacked_bytes_ += message_.payload().size() + kFramingBytes;
  is_awaiting_ack_ = message_.has_values() || unacked_bytes_ > kMaxUnackedBytes;
  message_.set_needs_ack(is_awaiting_ack_);
  core_.endpoint.Send(owner_, message_,
                      is_awaiting_ack_ ? WakeupPolicy::kImmediate : WakeupPolicy::kDeferred);
  message_.clear_values();
}

void StreamProducer::OnControl(const wire::StreamControl& control) {
  index_limit_ = control.index_limit();
  store_items_ = control.store_items();
  if (control.stop()) is_stop_requested_ = true;
  if (HasCredit() || is_stop_requested_) core_.task_stopper.ResumeTimeout(task_.context().task_id);
  if (control.ack()) {
    is_awaiting_ack_ = false;
    unacked_bytes_ = 0;
    pinned_blobs_.reset();
  }
  SetSignalIfResumable();
}

}  // namespace tenure
