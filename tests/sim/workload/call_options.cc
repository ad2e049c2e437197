#include "tests/sim/workload/call_options.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

#include "tests/sim/simulated_cluster.h"
#include "tests/sim/workload/action_generator.h"

namespace tenure::sim {
namespace {

constexpr Duration kMaxCallTimeout = std::chrono::milliseconds(20);
constexpr Label kPartialResultLabel = UINT32_MAX;

}  // namespace

void ActionGenerator::DrawCallOptions(Label label, TaskRequest& request) {
  if (!random_.OneIn(workload_.option_odds_)) return;
  ObjectModel& model = checker_[label];
  after_refs_.clear();
  for (int count = random_.OneOf({0, 1, 2}); count > 0; --count) {
    if (const Ref* ref = PickRef(RefFilter::kValue, model.range.next)) {
      after_refs_.push_back(&ref->entry());
      model.after.push_back(ref->label());
    }
  }
  request.after_refs = after_refs_;

  auto options = std::make_unique<wire::CallOptions>();
  options->set_name(absl::StrCat("call ", label));
  if (random_.OneIn(2)) options->add_retry_on("any exception");
  if (random_.OneIn(3)) {
    checker_.RecordEvent(InvariantChecker::Event::kTimeout);
    options->set_timeout_nanoseconds(1 + random_.Skewed(kMaxCallTimeout).count());
    options->set_retry_on_timeout(random_.OneIn(2));
  }
  model.retries_on_error = !options->retry_on().empty() || options->retry_on_timeout();
  request.options = std::move(options);
}

Co<std::stop_token> StartStoppableTask(Process& worker, RunningTask& task, Label label) {
  InvariantChecker& checker = worker.cluster().invariant_checker;
  Random& random = worker.cluster().random;
  for (const Label earlier : checker[label].after) {
    checker.RecordCoverage(CoveragePoint::kRanAfter);
    const ObjectModel& model = checker[earlier];
    const bool is_result = model.kind == ObjectModel::Kind::kTaskResult ||
                           model.kind == ObjectModel::Kind::kMethodResult;
    if (is_result && !model.was_produced) {
      checker.ReportViolation(worker.id(), absl::StrCat("task ", label, " ran before object ",
                                                        earlier, " of its After was ready"));
    }
  }
  const wire::PushTaskRequest& request = task.request();
  if (request.kind() == wire::NORMAL_TASK && request.call_options().timeout_nanoseconds() != 0 &&
      !task.is_async() && random.OneIn(8)) {
    checker.RecordCoverage(CoveragePoint::kTimeoutIgnored);
    // The run hangs unless the worker is killed.
    const auto never = [] { return false; };
    co_await worker.WaitUntil(never, kNever, CpuReleasePolicy::kRetain);
  }
  if (!random.OneIn(3)) co_return std::stop_token();
  co_return worker.core_worker().task_stopper().GetStopToken(task.context().task_id);
}

void MarkResultsProduced(InvariantChecker& checker, const RunningTask& task, Label label) {
  const std::uint32_t result_count =
      std::max(task.request().return_count(), 1U) + checker[label].stream_item_count;
  for (std::uint32_t i = 0; i < result_count; ++i) checker[label + i].was_produced = true;
}

bool ReturnEarlyIfStopped(Process& worker, RunningTask& task, const std::stop_token& token) {
  if (!token.stop_requested()) return false;
  worker.cluster().invariant_checker.RecordCoverage(CoveragePoint::kStopObserved);
  task.inline_result() = SerializeValue(kPartialResultLabel, {}).payload;
  return true;
}

}  // namespace tenure::sim
