#include "tests/sim/workload/workload.h"

#include <numeric>

#include "tests/sim/simulated_cluster.h"
#include "tests/sim/workload/action_generator.h"
#include "tests/sim/workload/call_options.h"

namespace tenure::sim {
namespace {

using std::chrono::milliseconds;

constexpr std::uint32_t kMaxActionsPerTask = 4;
constexpr std::uint64_t kMinRangeStep = 1 << 12;
constexpr std::size_t kMaxFinalReads = 30;
constexpr std::size_t kScratchArrayCount = 3;

void FailForStoreError(RunningTask& task, const wire::ErrorInfo& error) {
  task.SetError(error.kind(), "could not allocate an array. " + error.message());
  task.MarkStoreError(error.kind());
}

// Concurrent tasks that each retain some memory and then need more can deadlock a small store.
Co<> AllocateScratch(Process& worker, RunningTask& task, ValueContents& scratch) {
  while (scratch.arrays.size() < kScratchArrayCount && !task.has_failed()) {
    const std::optional<wire::ErrorInfo> error = co_await AddArray(worker, scratch);
    if (error) FailForStoreError(task, *error);
    co_await worker.Compute(worker.cluster().random.UpTo(milliseconds(30)));
  }
}

// `rank` is that of the task's results.
Co<> ReturnResults(ActionGenerator& generator, RunningTask& task, Label label, std::uint64_t rank) {
  const wire::PushTaskRequest& request = task.request();
  if (request.has_stream()) {
    const std::optional<wire::ErrorInfo> error = co_await generator.ProduceItems(task, label, rank);
    if (error) FailForStoreError(task, *error);
    co_return;
  }
  const bool is_short_method =
      request.kind() == wire::ACTOR_TASK && FunctionId{request.function()} == kShortTask;
  for (std::uint32_t i = 0; i < std::max(request.return_count(), 1U); ++i) {
    ValueContents contents;
    std::optional<wire::ErrorInfo> error;
    if (!is_short_method) error = co_await generator.ComposeValue(rank, contents);
    if (error) {
      FailForStoreError(task, *error);
      co_return;
    }
    SerializedValue value = SerializeValue(label + i, contents);
    if (request.return_count() == 0 && contents.refs.empty() && contents.arrays.empty()) {
      task.inline_result() = std::move(value.payload);
    } else {
      task.AddResult(std::move(value), GetEntries(contents.refs));
    }
  }
}

}  // namespace

// Each run omits some kinds of action entirely, so that the others interact more often.
Workload::Workload(SimulatedCluster& cluster)
    : cluster_(cluster),
      large_odds_(cluster.settings.store_is_tight ? 1 + cluster.random.Below(2)
                                                  : cluster.random.OneOf({0, 1, 2, 4})),
      throw_odds_(cluster.random.OneOf({0, 0, 10})),
      zone_odds_(cluster.settings.has_drain ? 1 : cluster.random.OneOf({0, 1, 2})),
      move_odds_(cluster.random.OneOf({0, 1, 2})),
      scratch_odds_(cluster.settings.store_is_tight ? cluster.random.OneOf({0, 0, 1}) : 0),
      concurrent_odds_(cluster.random.OneOf({0, 0, 1, 2})),
      option_odds_(cluster.random.OneOf({0, 0, 1, 2})),
      actions_left_(cluster.random.OneOf({15, 30, 30, 50})) {
  using enum Action;
  const auto set_weight = [&](Action action, std::uint32_t weight) {
    weights_[static_cast<std::size_t>(action)] = weight;
  };
  Random& random = cluster.random;
  set_weight(kPut, random.OneOf({2, 5}));
  set_weight(kGet, random.OneOf({2, 6}));
  set_weight(kWait, random.OneOf({0, 0, 1}));
  set_weight(kGetMemoryStats, random.OneIn(8) ? 1 : 0);
  set_weight(kPrint, random.OneIn(4) ? 1 : 0);
  set_weight(kDrop, random.OneOf({1, 5}));
  const bool uses_actors = !random.OneIn(3);
  set_weight(kSubmit, random.OneOf({uses_actors ? 0 : 4, 4, 8}));
  set_weight(kBurst, random.OneOf({0, 0, 2}));
  set_weight(kStream, random.OneOf({0, 0, 4}));
  set_weight(kCancel, random.OneOf({0, 0, 2}));
  if (random.OneIn(3)) {
    set_weight(kUseGroup, random.OneOf({0, 3}));
    set_weight(kRunGang, random.OneOf({0, 2, 6}));
  }
  if (uses_actors) {
    set_weight(kCreateActor, 2);
    set_weight(kCallActor, 8);
    set_weight(kKill, random.OneOf({0, 0, 1}));
    set_weight(kService, random.OneOf({0, 0, 2}));
  }
  if (random.OneIn(3)) {
    set_weight(kPublish, 2);
    set_weight(kFind, 3);
    set_weight(kUnpublish, random.Below(2));
  }
}

Workload::Action Workload::DrawAction() {
  std::uint32_t draw = cluster_.random.Below(std::accumulate(weights_.begin(), weights_.end(), 0U));
  std::size_t action = 0;
  for (; draw >= weights_[action]; ++action) draw -= weights_[action];
  return static_cast<Action>(action);
}

bool Workload::is_finished() const {
  return std::ranges::none_of(drivers_,
                              [&](ProcessId id) { return cluster_.invariant_checker.IsAlive(id); });
}

Co<> Workload::StartJob(Process& driver) {
  wire::JobSpec spec;
  spec.add_command("program");
  const Future<ErrorPtr> error;
  driver.core_worker().StartJobAsync(spec, error.MakeCallback());
  co_await driver.Await(error);
}

void Workload::StartDriver(Process& driver) {
  drivers_.insert(driver.id());
  driver.Start(RunDriver(driver));
}

Co<> Workload::RunDriver(Process& driver) {
  co_await StartJob(driver);
  Random& random = cluster_.random;
  ValueContents& variables = driver.state();
  ActionGenerator generator(driver, variables, range_);
  for (int count = actions_left_ * 2 / 3; count > 0; --count) co_await generator.RunRandomAction();
  variables.arrays.clear();
  // Some drivers retain their refs for a while, so that faults have objects to destroy.
  if (random.OneIn(2)) co_await driver.Compute(random.Skewed(milliseconds(100)));
  for (std::size_t read_count = 0; !variables.refs.empty(); ++read_count) {
    const std::vector<Ref> refs(1, variables.refs.back());
    variables.refs.pop_back();
    const ObjectModel& model = cluster_.invariant_checker[refs[0].label()];
    if (model.kind == ObjectModel::Kind::kPlacementGroup) continue;
    if (model.kind == ObjectModel::Kind::kActor || read_count > kMaxFinalReads) continue;
    ValueContents contents = co_await GetValues(driver, refs, kNever);
    if (random.OneIn(2)) variables.Append({std::move(contents.refs)});
  }
  drivers_.erase(driver.id());
}

Co<> Workload::RunCleanupDriver(Process& driver) {
  co_await StartJob(driver);
  ValueContents& variables = driver.state();
  ActionGenerator generator(driver, variables, range_);
  for (Duration interval = milliseconds(100);; interval *= 2) {
    for (const std::string& name : names_) {
      co_await generator.UnpublishObject(name);
      const bool found = co_await generator.LookUpName(wire::NAMES_ACTORS, name);
      if (!found) continue;
      const Ref actor = variables.refs.back();
      variables.refs.pop_back();
      co_await generator.KillActor(actor);
    }
    co_await driver.Compute(interval);
  }
}

Co<> Workload::RunTask(Process& worker, RunningTask& task, Label label, ValueContents& arguments) {
  Random& random = cluster_.random;
  const wire::TaskType kind = task.request().kind();
  const bool is_actor = kind != wire::NORMAL_TASK;
  const bool is_short = FunctionId{task.request().function()} == kShortTask;
  if (is_actor) worker.state().Append(std::exchange(arguments, {}));
  ValueContents& variables = is_actor ? worker.state() : arguments;
  TopologicalRange range = cluster_.invariant_checker[label].range;
  const std::uint64_t result_rank = range.last();
  ActionGenerator generator(worker, variables, range);

  std::stop_token stop_token;
  if (option_odds_ != 0) stop_token = co_await StartStoppableTask(worker, task, label);
  if (!is_actor && random.OneIn(scratch_odds_)) {
    ValueContents scratch;
    co_await AllocateScratch(worker, task, scratch);
    if (task.has_failed()) co_return;
  }
  if (is_short) {
    co_await worker.Compute(random.OneIn(10) ? milliseconds(5) : random.UpTo(milliseconds(1)) / 50);
  } else if (range.step >= kMinRangeStep) {
    for (int count = random.Below(kMaxActionsPerTask + 1); count > 0 && actions_left_ > 0;
         --count) {
      --actions_left_;
      co_await generator.RunRandomAction();
    }
    if (random.OneIn(3)) co_await generator.PutObject();  // a candidate for ownership transfer
  }
  if (ReturnEarlyIfStopped(worker, task, stop_token)) co_return;
  if (!is_short && random.OneIn(throw_odds_)) {
    cluster_.invariant_checker.RecordEvent(InvariantChecker::Event::kThrow);
    task.SetError(wire::ERROR_TASK, "threw an exception.");
    task.SetErrorCause({}, {}, !task.request().call_options().retry_on().empty());
    co_return;
  }
  MarkResultsProduced(cluster_.invariant_checker, task, label);
  if (kind != wire::ACTOR_CREATION_TASK)
    co_await ReturnResults(generator, task, label, result_rank);
  if (is_actor && random.OneIn(3)) variables.refs.clear();
  if (is_actor && random.OneIn(2)) variables.arrays.clear();
}

}  // namespace tenure::sim
