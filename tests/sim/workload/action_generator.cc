#include "tests/sim/workload/action_generator.h"

#include <absl/strings/str_cat.h>

#include "tests/sim/simulated_cluster.h"
#include "tests/sim/workload/concurrent_calls.h"

namespace tenure::sim {
namespace {

using Action = Workload::Action;
using Event = InvariantChecker::Event;
using Kind = ObjectModel::Kind;

// A task could be waiting for itself through an actor, so only a driver waits without a timeout.
constexpr Duration kMaxTaskGetTimeout = std::chrono::milliseconds(200);
constexpr std::size_t kMaxRetainedArrays = 2;

void AddResource(wire::RequestLease& lease, const std::string& name) {
  wire::Resource& resource = *lease.add_resources();
  resource.set_name(name);
  resource.set_amount(kResourceScale);
}

}  // namespace

ActionGenerator::ActionGenerator(Process& process, ValueContents& variables,
                                 TopologicalRange& range)
    : process_(process),
      cluster_(process.cluster()),
      checker_(cluster_.invariant_checker),
      workload_(cluster_.workload),
      random_(cluster_.random),
      core_worker_(process.core_worker()),
      variables_(variables),
      range_(range),
      is_driver_(&range == &workload_.range_) {}

Co<> ActionGenerator::RunRandomAction() {
  const Action action = workload_.DrawAction();
  switch (action) {
    case Action::kPut:
      co_await PutObject();
      break;
    case Action::kSubmit:
      co_await SubmitTask();
      break;
    case Action::kBurst:
      if (is_driver_) SubmitBurst();
      break;
    case Action::kStream:
      co_await RunStream();
      break;
    case Action::kUseGroup:
      co_await UseGroup();
      break;
    case Action::kRunGang:
      co_await RunGang();
      break;
    case Action::kCreateActor:
      co_await CreateActor();
      break;
    case Action::kCallActor:
      co_await SubmitActorTask();
      break;
    case Action::kGet:
      co_await GetObjects();
      break;
    case Action::kWait:
      co_await WaitForObjects();
      break;
    case Action::kDrop:
      DropRefs();
      break;
    case Action::kCancel:
      CancelTask();
      break;
    case Action::kService:
      co_await RunServiceAction();
      break;
    case Action::kKill:
      co_await KillRandomActor();
      break;
    case Action::kPublish:
      if (is_driver_) co_await PublishObject();
      break;
    case Action::kFind: {
      const wire::NameSpace space = random_.OneIn(2) ? wire::NAMES_ACTORS : wire::NAMES_OBJECTS;
      co_await LookUpName(space, DrawName());
      break;
    }
    case Action::kUnpublish:
      co_await UnpublishObject(DrawName());
      break;
    case Action::kGetMemoryStats:
      co_await GetMemoryStats();
      break;
    case Action::kPrint:
      if (!is_driver_) {
        cluster_.FindNode(GetNodeId(process_.id()))->CaptureOutput(process_.id(), process_.job());
      }
      break;
    case Action::kCount:
      break;
  }
  if (!std::ranges::all_of(variables_.arrays, &Array::IsIntact)) {
    checker_.ReportViolation(process_.id(), "an array changed while it was referenced");
  }
  while (variables_.arrays.size() > random_.Below(kMaxRetainedArrays + 1)) {
    variables_.arrays.pop_back();
  }
  process_.RunDeferred();
  if (random_.OneIn(2)) co_await process_.Compute(random_.Skewed(cluster_.settings.think_time));
}

const Ref* ActionGenerator::PickRef(RefFilter filter, std::uint64_t rank_limit) {
  const Ref* picked = nullptr;
  std::uint32_t candidate_count = 0;
  for (const Ref& ref : variables_.refs) {
    const ObjectModel& model = checker_[ref.label()];
    RefFilter type = model.kind == Kind::kActor ? RefFilter::kActor : RefFilter::kValue;
    if (model.kind == Kind::kPlacementGroup) type = RefFilter::kPlacementGroup;
    if (filter != RefFilter::kAnything && filter != type) continue;
    if (model.range.last() >= rank_limit) continue;
    // The newest is the most likely, so that dependency chains grow long.
    ++candidate_count;
    if (random_.OneIn(std::min(candidate_count, 3U))) picked = &ref;
  }
  return picked;
}

std::vector<Ref> ActionGenerator::PickValueRefs(int count) {
  std::vector<Ref> refs;
  for (; count > 0; --count) {
    if (const Ref* ref = PickRef(RefFilter::kValue)) refs.push_back(*ref);
  }
  return refs;
}

Co<std::optional<wire::ErrorInfo>> ActionGenerator::ComposeValue(std::uint64_t rank,
                                                                 ValueContents& contents) {
  for (int count = random_.OneOf({0, 1, 1, 2, 3}); count > 0; --count) {
    const Ref* ref = PickRef(RefFilter::kAnything, rank);
    if (ref == nullptr) break;
    contents.refs.push_back(*ref);
    if (random_.OneIn(workload_.move_odds_)) {
      variables_.refs.erase(variables_.refs.begin() + (ref - variables_.refs.data()));
    }
  }
  if (!random_.OneIn(workload_.large_odds_)) co_return std::nullopt;
  if (!variables_.arrays.empty() && random_.OneIn(3)) {
    contents.arrays.push_back(random_.PickFrom(variables_.arrays));
    if (random_.OneIn(2)) co_return std::nullopt;
  }
  co_return co_await AddArray(process_, contents);
}

Co<> ActionGenerator::PutObject() {
  const TopologicalRange range = range_.TakeSubrange();
  ValueContents contents;
  const auto error = co_await ComposeValue(range.next, contents);
  if (error) co_return;
  const Label label = checker_.AddObject({Kind::kPut, range});
  variables_.refs.emplace_back(
      process_,
      core_worker_.PutObject(SerializeValue(label, contents), GetEntries(contents.refs), {}),
      label);
}

Co<std::optional<ActionGenerator::TaskArguments>> ActionGenerator::DrawTaskArguments(
    ObjectModel model, std::uint32_t result_count) {
  model.range = range_.TakeSubrange();
  model.library_count = core_worker_.task_libraries().libraries().size();
  TaskArguments arguments;
  const auto error = co_await ComposeValue(model.range.next, arguments.contents);
  if (error) co_return std::nullopt;
  if (random_.OneIn(2)) arguments.contents.arrays.clear();
  for (int count = random_.OneOf({0, 0, 1, 1, 2}); count > 0; --count) {
    if (const Ref* ref = PickRef(RefFilter::kValue, model.range.next)) {
      arguments.dependencies.push_back(*ref);
      model.dependencies.push_back(ref->label());
    }
  }
  if (!core_worker_.HasSubmitCapacity()) {
    checker_.RecordCoverage(CoveragePoint::kSubmissionBlocked);
    const auto has_capacity = [this] { return core_worker_.HasSubmitCapacity(); };
    co_await process_.WaitUntil(has_capacity, kNever, CpuReleasePolicy::kRelease);
  }
  arguments.label = checker_.AddObject(model);
  for (std::uint32_t i = 1; i < result_count; ++i) checker_.AddObject(model);
  co_return arguments;
}

TaskRequest ActionGenerator::MakeTaskRequest(const TaskArguments& arguments) {
  argument_refs_ = GetEntries(arguments.contents.refs);
  dependencies_ = GetEntries(arguments.dependencies);
  return {.site = process_.InternCallSite("call"),
          .arguments = SerializeValue(arguments.label, arguments.contents),
          .argument_refs = argument_refs_,
          .dependencies = dependencies_,
          .concurrency_group = arguments.label % 2};
}

// An actor requests no CPU, since it could occupy one for the whole run.
wire::RequestLease ActionGenerator::DrawLease(bool for_actor) {
  wire::RequestLease lease;
  lease.set_job(process_.job().value);
  if (!for_actor) AddResource(lease, kCpu);
  lease.set_is_async(!for_actor && random_.OneIn(workload_.concurrent_odds_));
  if (random_.OneIn(workload_.zone_odds_)) {
    AddResource(lease, GetZoneName(random_.Below(cluster_.settings.node_count)));
  }
  cluster_.scheduling_constraints.DrawOptions(process_.id(), lease);
  return lease;
}

std::string ActionGenerator::DrawName() { return random_.OneIn(3) ? "one" : "two"; }

Time ActionGenerator::DrawDeadline() {
  if (is_driver_ && random_.OneIn(2)) return kNever;
  return cluster_.network.Now() + random_.Skewed(kMaxTaskGetTimeout);
}

void ActionGenerator::SubmitNormalTask(TaskRequest request, const wire::RequestLease& lease,
                                       Label label) {
  cluster_.scheduling_constraints.RecordSubmission(label, lease);
  LocalRefs results =
      core_worker_.SubmitTask(std::move(request), process_.task_context(),
                              core_worker_.GetSchedulingClass(lease), checker_[label].retry_limit);
  for (LocalRef& result : results) {
    variables_.refs.emplace_back(process_, std::move(result), label);
    ++label;
  }
}

Co<> ActionGenerator::SubmitTask() {
  const std::uint32_t return_count = random_.OneOf({0, 0, 0, 1, 2, 3});
  const ObjectModel model{.kind = Kind::kTaskResult,
                          .retry_limit = random_.OneOf({0U, 1U, 3U, 3U})};
  const auto arguments = co_await DrawTaskArguments(model, return_count);
  if (!arguments) co_return;
  TaskRequest request = MakeTaskRequest(*arguments);
  request.return_count = return_count;
  DrawCallOptions(arguments->label, request);
  wire::RequestLease lease = DrawLease(/*for_actor=*/false);
  MaybeJoinGroup(lease, request);
  SubmitNormalTask(std::move(request), lease, arguments->label);
}

void ActionGenerator::SubmitBurst() {
  const wire::RequestLease lease = DrawLease(/*for_actor=*/false);
  for (std::uint32_t count = 2 + random_.Below(4); count > 0; --count) {
    const TopologicalRange range = range_.TakeSubrange();
    TaskArguments arguments{
        checker_.AddObject({.kind = Kind::kTaskResult, .range = range, .retry_limit = 1})};
    if (const Ref* ref = PickRef(RefFilter::kAnything, range.next)) {
      arguments.contents.refs.push_back(*ref);
    }
    TaskRequest request = MakeTaskRequest(arguments);
    request.function = kShortTask;
    request.site = process_.InternCallSite("burst");
    SubmitNormalTask(std::move(request), lease, arguments.label);
    if (random_.OneIn(2)) variables_.refs.pop_back();
  }
}

// The type that is bound to a name is the object's label.
Co<> ActionGenerator::CreateActor() {
  ObjectModel model{.kind = Kind::kActor, .retry_limit = random_.OneOf({0U, 1U, 2U})};
  DrawActorConcurrency(random_, workload_.concurrent_odds_, model);
  const auto arguments = co_await DrawTaskArguments(model, 1);
  if (!arguments) co_return;
  wire::ActorSpec spec;
  *spec.mutable_lease() = DrawLease(/*for_actor=*/true);
  spec.set_max_restarts(model.retry_limit);
  spec.set_concurrency(model.concurrency);
  spec.set_is_async(model.is_async);
  const bool is_named = workload_.GetWeight(Action::kFind) != 0 && random_.OneIn(2);
  const bool is_detached = is_named && is_driver_ && random_.OneIn(2);
  const ActorManager::ActorName name{
      .name = is_named ? DrawName() : "",
      .type = absl::StrCat(arguments->label),
      .conflict_policy = cluster_.service_actions.DrawConflictPolicy()};

  TaskRequest request = MakeTaskRequest(*arguments);
  MaybeJoinGroup(*spec.mutable_lease(), request);
  cluster_.scheduling_constraints.RecordSubmission(arguments->label, spec.lease());
  const Future<CoreWorker::CreateActorResult> result;
  if (is_detached) {
    workload_.names_.insert(name.name);
    core_worker_.CreateDetachedActorAsync(std::move(request), spec, name, result.MakeCallback());
  } else {
    core_worker_.CreateActorAsync(std::move(request), process_.task_context(), spec, name,
                                  result.MakeCallback());
  }
  co_await process_.Await(result);
  if (result->error) {
    if (!is_detached) checker_.RecordCoverage(CoveragePoint::kNameTaken);
    co_return;
  }
  if (result->name_taken) {
    checker_.RecordCoverage(CoveragePoint::kExistingActorReturned);
    variables_.refs.emplace_back(process_, result->actor[0], std::stoul(result->existing_type));
    co_return;
  }
  if (is_detached) checker_.RecordCoverage(CoveragePoint::kDetached);
  variables_.refs.emplace_back(process_, result->actor[0], arguments->label);
}

Co<> ActionGenerator::SubmitActorTask() {
  const Ref* picked = PickRef(RefFilter::kActor);
  if (picked == nullptr) co_return;
  const Ref actor = *picked;
  ObjectModel model{.kind = Kind::kMethodResult, .actor = actor.label()};
  if (random_.OneIn(workload_.option_odds_)) model.retry_limit = random_.OneOf({1U, 3U});
  const auto arguments = co_await DrawTaskArguments(model, 1);
  if (!arguments) co_return;
  TaskRequest request = MakeTaskRequest(*arguments);
  DrawCallOptions(arguments->label, request);
  LocalRefs results = core_worker_.SubmitActorTask(std::move(request), process_.task_context(),
                                                   actor.entry(), model.retry_limit);
  variables_.refs.emplace_back(process_, std::move(results[0]), arguments->label);
}

Co<> ActionGenerator::GetObjects() {
  const std::vector<Ref> refs = PickValueRefs(random_.OneOf({1, 1, 1, 2, 3}));
  ValueContents contents = co_await GetValues(process_, refs, DrawDeadline());
  variables_.Append(std::move(contents));
}

Co<> ActionGenerator::WaitForObjects() {
  const std::vector<Ref> refs = PickValueRefs(random_.OneOf({1, 2, 4}));
  if (refs.empty()) co_return;
  const std::vector<detail::RefState*> entries = GetEntries(refs);
  const std::size_t required_count = 1 + random_.Below(refs.size());
  WaitOperation operation = core_worker_.WaitForObjects(entries, required_count, DrawDeadline());
  co_await process_.RunToCompletion(operation);
  const std::size_t ready_count = std::ranges::count_if(refs, &ObjectEntry::ready, &Ref::entry);
  if (operation.TakeReadyIndexes().size() < std::min(required_count, ready_count)) {
    checker_.ReportViolation(process_.id(), "a Wait omitted a ready ref");
  }
}

void ActionGenerator::DropRefs() {
  for (int count = random_.OneOf({1, 1, 2, 8}); count > 0 && !variables_.refs.empty(); --count) {
    variables_.refs.erase(variables_.refs.begin() + random_.Below(variables_.refs.size()));
  }
}

void ActionGenerator::CancelTask() {
  const Ref* ref = PickRef(RefFilter::kValue);
  if (ref == nullptr) return;
  checker_.RecordEvent(Event::kCancel);
  core_worker_.CancelTask(ref->entry(), /*force=*/random_.OneIn(2));
}

Co<> ActionGenerator::KillRandomActor() {
  const Ref* actor = PickRef(RefFilter::kActor);
  if (actor != nullptr) co_await KillActor(*actor);
}

Co<> ActionGenerator::KillActor(Ref actor) {
  checker_.RecordEvent(Event::kKill);
  KillActorOperation operation = core_worker_.KillActor(actor.entry());
  co_await process_.RunToCompletion(operation);
}

Co<> ActionGenerator::PublishObject() {
  const Ref* picked = PickRef(RefFilter::kValue);
  if (picked == nullptr) co_return;
  const std::string name = DrawName();
  workload_.names_.insert(name);
  const Future<ErrorPtr> error;
  core_worker_.PublishObjectAsync(name, absl::StrCat(picked->label()), picked->entry(),
                                  error.MakeCallback());
  co_await process_.Await(error);
  if (*error) checker_.OnError(process_.id(), **error);
}

// Only termination is checked: the query must complete whichever nodes die meanwhile.
Co<> ActionGenerator::GetMemoryStats() {
  const Future<wire::GetMemoryStatsReply> totals;
  core_worker_.GetMemoryStatsAsync(totals.MakeCallback());
  co_await process_.Await(totals);
}

Co<bool> ActionGenerator::LookUpName(wire::NameSpace space, std::string name) {
  const Future<NameClient::LookupResult> result;
  core_worker_.LookUpNameAsync({space, name}, {}, result.MakeCallback());
  co_await process_.Await(result);
  if (result->error) co_return false;
  checker_.RecordCoverage(CoveragePoint::kFoundByName);
  variables_.refs.emplace_back(process_, result->object[0], std::stoul(result->type));
  co_return true;
}

Co<> ActionGenerator::UnpublishObject(std::string name) {
  const Future<ErrorPtr> error;
  core_worker_.UnpublishObjectAsync(name, error.MakeCallback());
  co_await process_.Await(error);
}

}  // namespace tenure::sim
