// The members of ActionGenerator that read and produce streams. The items of a stream have the
// labels that follow its task's, so a Get detects an index that was skipped or repeated.

#include <absl/strings/str_cat.h>

#include "tests/sim/simulated_cluster.h"
#include "tests/sim/workload/action_generator.h"

namespace tenure::sim {
namespace {

constexpr Duration kMaxItemInterval = std::chrono::milliseconds(10);
constexpr Duration kMaxReadPause = std::chrono::milliseconds(200);

Label GetItemLabel(Label stream_label, std::uint64_t index) { return stream_label + 1 + index; }

void RecordAttemptCoverage(InvariantChecker& checker, const wire::StreamRequest& request) {
  if (request.has_ended()) {
    checker.RecordCoverage(CoveragePoint::kEndedStreamReconstructed);
  } else if (!request.lost_indexes().empty()) {
    checker.RecordCoverage(CoveragePoint::kOpenStreamReconstructed);
  } else if (request.first_new_index() != 0) {
    checker.RecordCoverage(CoveragePoint::kStreamResumed);
  }
}

// Waits in either of the two ways that a binding can.
Co<> WaitForCredit(Process& worker, StreamProducer& producer) {
  if (producer.CanAdvance()) co_return;
  worker.cluster().invariant_checker.RecordCoverage(CoveragePoint::kProducerSuspended);
  if (worker.cluster().random.OneIn(2)) {
    co_await worker.RunToCompletion(producer);
    co_return;
  }
  const LocalRef signal = producer.GetResumeSignal();
  const auto is_set = [&] { return signal.entry().ready(); };
  co_await worker.WaitUntil(is_set, kNever, CpuReleasePolicy::kRelease);
}

}  // namespace

Co<> ActionGenerator::RunStream() {
  std::optional<Ref> actor;
  const Ref* picked = random_.OneIn(2) ? PickRef(RefFilter::kActor) : nullptr;
  if (picked != nullptr) actor.emplace(*picked);
  ObjectModel model{.kind = ObjectModel::Kind::kTaskResult};
  model.stream_item_count = random_.OneOf({0, 1, 3, 6, 6});
  if (actor) {
    model.kind = ObjectModel::Kind::kMethodResult;
    model.actor = actor->label();
  } else {
    model.retry_limit = random_.OneOf({0U, 1U, 3U, 3U});
  }
  const auto arguments = co_await DrawTaskArguments(model, 1 + model.stream_item_count);
  if (!arguments) co_return;
  TaskRequest request = MakeTaskRequest(*arguments);
  const std::uint32_t max_buffered_items = random_.OneOf({1, 2, 4, 64});
  request.max_buffered_items = max_buffered_items;
  LocalRefs results;
  if (actor) {
    results = core_worker_.SubmitActorTask(std::move(request), process_.task_context(),
                                           actor->entry(), model.retry_limit);
  } else {
    const wire::RequestLease lease = DrawLease(/*for_actor=*/false);
    cluster_.scheduling_constraints.RecordSubmission(arguments->label, lease);
    results = core_worker_.SubmitTask(std::move(request), process_.task_context(),
                                      core_worker_.GetSchedulingClass(lease), model.retry_limit);
  }
  const Ref stream(process_, std::move(results[0]), arguments->label);
  co_await ReadItems(stream, max_buffered_items);
  core_worker_.CloseStream(stream.entry());
}

Co<> ActionGenerator::ReadItems(const Ref& stream, std::uint32_t max_buffered_items) {
  const std::uint32_t item_count = checker_[stream.label()].stream_item_count;
  const OwnedStream& state =
      *core_worker_.view().stream_manager.FindOpenStream({stream.entry().id.sequence});
  std::vector<Ref> items;
  while (!random_.OneIn(12)) {
    process_.RunDeferred();
    if (random_.OneIn(2)) co_await process_.Compute(random_.Skewed(kMaxItemInterval));
    // So that faults find a suspended producer whose earlier items are still referenced.
    if (!items.empty() && random_.OneIn(4)) co_await process_.Compute(random_.UpTo(kMaxReadPause));
    if (random_.OneIn(30)) {
      checker_.RecordEvent(InvariantChecker::Event::kCancel);
      core_worker_.CancelTask(stream.entry(), /*force=*/random_.OneIn(2));
    }
    if (!items.empty() && random_.OneIn(3)) {
      const std::vector<Ref> earlier_item(1, random_.PickFrom(items));
      co_await GetValues(process_, earlier_item, DrawDeadline());
    }
    if (random_.OneIn(3)) {
      const LocalRef signal = core_worker_.GetStreamReadySignal(stream.entry());
      const auto is_set = [&] { return signal.entry().ready(); };
      co_await process_.WaitUntil(is_set, DrawDeadline(), CpuReleasePolicy::kRelease);
      if (is_set() && !state.IsReady()) {
        checker_.ReportViolation(process_.id(), "a stream signalled before it was ready");
      }
    }
    if (state.unread_count() > max_buffered_items) {
      checker_.ReportViolation(process_.id(), "a stream has more unread items than its limit");
    }

    ReadStreamOperation operation = core_worker_.ReadStream(stream.entry(), DrawDeadline());
    co_await process_.RunToCompletion(operation);
    if (operation.has_timed_out()) continue;
    std::optional<LocalRef> item = operation.TakeItem();
    if (item && &item->entry() == &stream.entry()) {
      variables_.refs.push_back(stream);  // it has an error, which a Get checks
      break;
    }
    if (item.has_value() != (items.size() < item_count)) {
      checker_.ReportViolation(process_.id(), absl::StrCat("a stream of ", item_count,
                                                           " items did not end at that index"));
      break;
    }
    if (!item) break;
    items.emplace_back(process_, *std::move(item), GetItemLabel(stream.label(), items.size()));
  }
  std::erase_if(items, [this](const Ref& /*item*/) { return random_.OneIn(3); });
  for (Ref& item : items) variables_.refs.push_back(std::move(item));
}

Co<std::optional<wire::ErrorInfo>> ActionGenerator::ProduceItems(RunningTask& task, Label label,
                                                                 std::uint64_t rank) {
  RecordAttemptCoverage(checker_, task.request().stream());
  const std::unique_ptr<StreamProducer> producer = core_worker_.CreateStreamProducer(task);
  for (std::uint64_t index = 0;; ++index) {
    process_.RunDeferred();
    co_await WaitForCredit(process_, *producer);
    if (producer->GetState() == StreamProducer::State::kStopped) {
      checker_.RecordCoverage(CoveragePoint::kProducerStopped);
    }
    if (producer->GetState() != StreamProducer::State::kWritable) break;
    if (random_.OneIn(2)) co_await process_.Compute(random_.Skewed(kMaxItemInterval));
    if (index == checker_[label].stream_item_count) break;
    if (random_.OneIn(4 * workload_.throw_odds_)) {
      checker_.RecordEvent(InvariantChecker::Event::kThrow);
      task.SetError(wire::ERROR_TASK, "threw an exception.");
      break;
    }
    if (producer->IsNextItemNeeded()) {
      ValueContents contents;
      const std::optional<wire::ErrorInfo> error = co_await ComposeValue(rank, contents);
      if (error) co_return error;
      producer->StageItem(SerializeValue(GetItemLabel(label, index), contents),
                          GetEntries(contents.refs));
    }
    producer->FinishItem();
  }
  co_return std::nullopt;
}

}  // namespace tenure::sim
