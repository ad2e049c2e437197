// The library's side of Get and Wait, and of reading a stream.

#include <absl/strings/str_cat.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/stream_backend.h>
#include <tenure/errors.h>

#include <algorithm>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <variant>

#include "core_worker/runtime/exceptions.h"
#include "core_worker/runtime/session.h"

namespace tenure::detail {
namespace {

[[noreturn]] void ThrowGetError(const CoreWorker& core_worker, const GetOperation& operation) {
  using enum GetOperation::Status;
  const std::string object = core_worker.DescribeObject(*operation.current_entry());
  if (operation.status() == kObjectFailed || operation.status() == kReadFailed) {
    ThrowError(operation.error(), absl::StrCat("\n  in Get of ", object));
  }
  throw GetTimeoutError(absl::StrCat(
      "Get timed out: ", object, ", ",
      operation.status() == kResultTimeout ? "is not ready"
                                           : "is still being loaded into this node's memory",
      ". The ref is still valid, so Get it again. `tenure status` shows what it waits for."));
}

void RunGet(SessionGuard& guard, Handles refs, Timeout timeout,
            FunctionRef<void(const IncomingValue&)> read) TENURE_REQUIRES_SESSION_LOCK {
  const RefSpan entries = guard->GetEntries(refs);
  GetOperation operation = guard->core_worker().GetObjects(entries, ToDeadline(timeout));
  const auto find_pending_entry = [&] { return operation.current_entry(); };
  while (!operation.is_finished()) {
    if (const OptionalWait wait = operation.Advance()) {
      const WorkerInspector::ScopedWaitRecord record(
          guard->inspector(),
          {"Get", find_pending_entry, entries, entries.size(), guard.IsExecutingTask()});
      guard.RunToCompletion(operation, wait);
    }
    if (operation.status() != GetOperation::Status::kOk) {
      ThrowGetError(guard->core_worker(), operation);
    }
    const ValueReader& batch = operation.batch();
    guard.RunUnlocked([&] {
      for (std::size_t i = 0; i < batch.size(); ++i) read(batch[i]);
    });
    operation.ReleaseBatch();
  }
}

}  // namespace

void GetValues(Handles refs, Timeout timeout, FunctionRef<void(const IncomingValue&)> read) {
  SmallValue copy;
  {
    SessionGuard guard;
    const SmallValue* small_value =
        refs.size() == 1 ? std::get_if<SmallValue>(&guard->GetEntry(refs[0].state()).result())
                         : nullptr;
    if (small_value == nullptr) {
      RunGet(guard, refs, timeout, read);
      return;
    }
    copy = *small_value;  // so that the lock is not needed again after decoding
  }
  read({copy.payload()});
}

std::vector<std::size_t> WaitForValues(Handles refs, std::size_t count, Timeout timeout) {
  if (count > refs.size()) {
    throw UsageError(absl::StrCat("Invalid count ", count, " for Wait: expected at most ",
                                  refs.size(), ", the number of refs or streams."));
  }
  SessionGuard guard;
  const RefSpan entries = guard->GetEntries(refs);
  WaitOperation operation =
      guard->core_worker().WaitForObjects(entries, count, ToDeadline(timeout));
  const auto find_pending_entry = [&] { return operation.FindPendingEntry(); };
  const WorkerInspector::ScopedWaitRecord record(
      guard->inspector(), {"Wait", find_pending_entry, entries, count, guard.IsExecutingTask()});
  guard.RunToCompletion(operation);
  return operation.TakeReadyIndexes();
}

Handle ReadStream(const Handle& stream, Timeout timeout) {
  SessionGuard guard;
  const ObjectEntry& completion = guard->GetEntry(stream.state());
  ReadStreamOperation operation =
      guard->core_worker().ReadStream(completion, ToDeadline(timeout), std::this_thread::get_id());
  if (const OptionalWait wait = operation.Advance()) {
    const auto find_pending_entry = [&] { return &completion; };
    const WorkerInspector::ScopedWaitRecord record(guard->inspector(),
                                                   {.operation = "Next",
                                                    .find_pending_entry = find_pending_entry,
                                                    .runs_task = guard.IsExecutingTask()});
    guard.RunToCompletion(operation, wait);
  }
  if (operation.has_timed_out()) {
    throw GetTimeoutError(absl::StrCat(
        "Next timed out: the stream at ",
        guard->core_worker().view().task_manager.DescribeTask(*GetProducerTask(completion)),
        " has no item yet. No item is lost, so call Next again. `tenure status` shows what the "
        "call waits for."));
  }
  std::optional<LocalRef> item = operation.TakeItem();
  return item ? std::move(*item).ToHandle() : Handle();
}

Handle GetStreamReadyRef(const Handle& stream) {
  const SessionGuard guard;
  return guard->core_worker().GetStreamReadySignal(guard->GetEntry(stream.state())).ToHandle();
}

void CloseStream(const Handle& stream) noexcept {
  try {
    const SessionGuard guard;
    guard->core_worker().CloseStream(guard->GetEntry(stream.state()));
    guard->loop().Notify();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the stream ended with its runtime
  }
}

}  // namespace tenure::detail
