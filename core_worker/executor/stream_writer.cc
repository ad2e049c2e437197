// The library's side of a generator's co_yield.

#include <absl/strings/str_cat.h>
#include <tenure/detail/stream_backend.h>
#include <tenure/errors.h>

#include <memory>

#include "core_worker/executor/task_invocation.h"
#include "core_worker/runtime/value_writer.h"

namespace tenure::detail {
namespace {

RunningTask& GetRunningTask(Invocation& call) { return TaskInvocation::From(call).task(); }

// Exists only in a worker, whose session is never closed.
class SessionStreamWriter final : public StreamWriter {
 public:
  explicit SessionStreamWriter(RunningTask& task) : task_(task) {
    const SessionGuard guard;
    producer_ = guard->core_worker().CreateStreamProducer(task);
  }
  ~SessionStreamWriter() override {
    const SessionGuard guard;
    producer_.reset();
  }

  [[nodiscard]] bool IsAsync() const override { return task_.is_async(); }

  bool BeginItem() override {
    has_item_ = true;
    return producer_->IsNextItemNeeded();
  }

  void Write(const OutgoingValue& value) override {
    if (value.refs.empty() && IsAlwaysInline(value)) {
      WritePayload(value, producer_->inline_item());
      return;
    }
    try {
      SessionGuard guard;
      guard->CheckRefs(value.refs);
      producer_->StageItem(
          SerializeValue(guard, value, task_.received().site, producer_->MustStoreNextItem()),
          value.refs);
    } catch (const ObjectStoreFullError& error) {
      FailWithStoreError(wire::ERROR_STORE_FULL, error);
    } catch (const OutOfDiskError& error) {
      FailWithStoreError(wire::ERROR_OUT_OF_DISK, error);
    }
  }

  StreamStatus Flush() override {
    const SessionGuard guard;
    return FinishItem(guard);
  }

  StreamStatus Wait() override {
    SessionGuard guard;
    const StreamStatus status = FinishItem(guard);
    if (status != StreamStatus::kSuspended) return status;
    const auto find_pending_entry = []() -> const ObjectEntry* { return nullptr; };
    const WorkerInspector::ScopedWaitRecord record(guard->inspector(),
                                                   {.operation = "co_yield",
                                                    .find_pending_entry = find_pending_entry,
                                                    .runs_task = guard.IsExecutingTask(),
                                                    .suspended_stream = task_.context().task_id});
    guard.RunToCompletion(*producer_);
    return GetStatus();
  }

  Handle GetResumeRef() override {
    const SessionGuard guard;
    return producer_->GetResumeSignal().ToHandle();
  }

 private:
  StreamStatus FinishItem(const SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK {
    if (has_item_ && !task_.has_failed()) producer_->FinishItem();
    has_item_ = false;
    const StreamStatus status = GetStatus();
    if (status == StreamStatus::kSuspended) {
      guard.UpdateTime();
      producer_->PauseTimeout();
    }
    return status;
  }

  [[nodiscard]] StreamStatus GetStatus() const TENURE_REQUIRES_SESSION_LOCK {
    if (task_.has_failed()) return StreamStatus::kClosed;
    const StreamProducer::State state = producer_->GetState();
    if (state == StreamProducer::State::kWritable) return StreamStatus::kWritable;
    if (state == StreamProducer::State::kSuspended) return StreamStatus::kSuspended;
    return StreamStatus::kClosed;
  }

  void FailWithStoreError(wire::ErrorKind kind, const Error& error) {
    task_.SetError(kind, absl::StrCat("could not store an item of its stream. ", error.what()));
    task_.MarkStoreError(kind);
  }

  RunningTask& task_;
  std::unique_ptr<StreamProducer> producer_;
  bool has_item_ = false;  // BeginItem was called, and the producer has not finished that item
};

}  // namespace

bool IsStreamInvocation(Invocation& call) { return GetRunningTask(call).request().has_stream(); }

std::unique_ptr<StreamWriter> OpenStreamWriter(Invocation& call) {
  if (!IsStreamInvocation(call)) {
    throw UsageError("The function is a generator, but its call was not submitted as a stream.");
  }
  return std::make_unique<SessionStreamWriter>(GetRunningTask(call));
}

}  // namespace tenure::detail
