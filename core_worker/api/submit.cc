// The library's side of tasks and actors.

#include <absl/strings/str_cat.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/stream_backend.h>
#include <tenure/errors.h>

#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "core_worker/api/call_options.h"
#include "core_worker/api/named_objects.h"
#include "core_worker/api/placement_groups.h"
#include "core_worker/runtime/exceptions.h"
#include "core_worker/runtime/function_registry.h"
#include "core_worker/runtime/value_writer.h"

namespace tenure::detail {
namespace {

constexpr std::size_t kMaxReturnCount = 1'000'000;
constexpr int kMaxThreadedConcurrency = 1024;
constexpr int kMaxAsyncConcurrency = 10'000'000;
constexpr int kDefaultAsyncConcurrency = 1000;

std::uint32_t ParseRetryLimit(int limit, const char* option) {
  if (limit < -1) {
    throw UsageError(
        absl::StrCat("Invalid ", option, "(", limit, "): expected 0 or more, or -1 for no limit."));
  }
  return limit == -1 ? std::numeric_limits<std::uint32_t>::max() : limit;
}

std::uint32_t ParseMaxBuffered(std::int64_t item_count) {
  constexpr std::uint32_t kMaxItemCount = std::numeric_limits<std::uint32_t>::max();
  if (item_count < 1 || item_count > kMaxItemCount) {
    throw UsageError(
        absl::StrCat("Invalid MaxBuffered(", item_count, "): expected 1 to ", kMaxItemCount, "."));
  }
  return static_cast<std::uint32_t>(item_count);
}

// Serializes small arguments. That runs user code, so it precedes the lock.
TaskRequest BeginTaskRequest(const CallRequest& call) TENURE_EXCLUDES_SESSION_LOCK {
  TaskRequest request;  // not `{...}`, which first zeroes the inline vectors' storage
  request.function = call.function->id;
  request.argument_refs = call.arguments.refs;
  request.dependencies = call.dependencies;
  if (IsAlwaysInline(call.arguments)) WritePayload(call.arguments, request.arguments.payload);
  return request;
}

// Validates the refs, serializes large arguments, and waits for the submission budget. It may
// release the lock.
void FinishTaskRequest(SessionGuard& guard, const CallRequest& call,
                       TaskRequest& request) TENURE_REQUIRES_SESSION_LOCK {
  const CoreWorker& core_worker = guard->core_worker();
  request.site = guard->call_site_cache().Intern(call.site, *call.function);
  guard->CheckRefs(call.arguments.refs, call.dependencies);
  if (!IsAlwaysInline(call.arguments)) {
    request.arguments =
        SerializeValue(guard, call.arguments, request.site, core_worker.IsOverInlineBudget());
  }
  if (!core_worker.HasSubmitCapacity()) {
    guard.WaitUntil([&] { return core_worker.HasSubmitCapacity(); });
  }
  // In a burst of submissions, the periodic polls keep the time precise.
  if (core_worker.unfinished_task_count() < Session::kSubmissionsPerPoll) {
    guard.UpdateTime();
  } else {
    guard.UpdateTimeCoarsely();
  }
}

LocalRefs SubmitNormalTask(SessionGuard& guard, const CallRequest& call, TaskRequest& request,
                           const TaskOptions& options) TENURE_REQUIRES_SESSION_LOCK {
  if (options.call.get() != nullptr) ApplyCallOptions(*guard, *options.call.get(), request);
  if (InheritsPlacementGroup(guard.task_context(), options.scheduling.get())) {
    const CapturedOptions<TaskOptions> captured(guard, options);
    return SubmitNormalTask(guard, call, request, captured.options());
  }
  request.placement_group = ValidatePlacementGroup(guard, options.cpus, options.scheduling.get());
  const std::uint32_t max_retries = ParseRetryLimit(options.max_retries, "MaxRetries");
  FinishTaskRequest(guard, call, request);
  CoreWorker& core_worker = guard->core_worker();
  const SchedulingClassHandle scheduling_class = guard->scheduling_class_cache().GetSchedulingClass(
      core_worker, options, call.function->definition.is_async);
  LocalRefs results = core_worker.SubmitTask(std::move(request), guard.task_context(),
                                             scheduling_class, max_retries);
  guard->PollPeriodically();
  return results;
}

LocalRefs SubmitActorTask(SessionGuard& guard, const Handle& actor, const CallRequest& call,
                          TaskRequest& request,
                          const MethodOptions& options) TENURE_REQUIRES_SESSION_LOCK {
  if (options.call.get() != nullptr) ApplyCallOptions(*guard, *options.call.get(), request);
  const std::uint32_t max_retries = ParseRetryLimit(options.max_retries, "MaxRetries");
  ObjectEntry& entry = guard->GetEntry(actor.state());
  request.concurrency_group = options.concurrency_group;
  FinishTaskRequest(guard, call, request);
  LocalRefs results = guard->core_worker().SubmitActorTask(std::move(request), guard.task_context(),
                                                           entry, max_retries);
  guard->PollPeriodically();
  return results;
}

// `submit` submits the request under the session lock.
void SubmitSplitCall(const CallRequest& call, std::size_t return_count,
                     FunctionRef<LocalRefs(SessionGuard&, TaskRequest&)> submit,
                     FunctionRef<void(Handle)> on_result) {
  if (return_count < 1 || return_count > kMaxReturnCount) {
    throw UsageError(
        absl::StrCat("Invalid Returns(", return_count, "): expected 1 to ", kMaxReturnCount, "."));
  }
  TaskRequest request = BeginTaskRequest(call);
  request.return_count = return_count;
  std::vector<Handle> handles;
  handles.reserve(return_count);
  {
    SessionGuard guard;
    for (LocalRef& result : submit(guard, request)) handles.push_back(std::move(result).ToHandle());
  }
  for (Handle& handle : handles) on_result(std::move(handle));
}

wire::ActorSpec MakeActorSpec(JobId job, const Function& constructor, const ActorOptions& options) {
  const bool is_async = options.is_async || HasAsyncMethods(constructor);
  const int concurrency = options.max_concurrency.value_or(is_async ? kDefaultAsyncConcurrency : 1);
  const int max_concurrency = is_async ? kMaxAsyncConcurrency : kMaxThreadedConcurrency;
  if (concurrency < 1 || concurrency > max_concurrency) {
    throw UsageError(absl::StrCat("Invalid MaxConcurrency(", concurrency, "): expected 1 to ",
                                  max_concurrency, "."));
  }
  wire::ActorSpec spec;
  spec.set_is_async(is_async);
  *spec.mutable_lease() = MakeLeaseRequest(job, options.cpus, options.scheduling.get());
  spec.set_max_restarts(ParseRetryLimit(options.max_restarts, "MaxRestarts"));
  spec.set_concurrency(concurrency);
  return spec;
}

}  // namespace

Handle SubmitTask(const CallRequest& call, const TaskOptions& options) {
  TaskRequest request = BeginTaskRequest(call);
  SessionGuard guard;
  return std::move(SubmitNormalTask(guard, call, request, options).front()).ToHandle();
}

void SubmitSplitTask(const CallRequest& call, const TaskOptions& options, std::size_t return_count,
                     FunctionRef<void(Handle)> on_result) {
  const auto submit = [&](SessionGuard& guard, TaskRequest& request) {
    session_mutex.AssertHeld();
    return SubmitNormalTask(guard, call, request, options);
  };
  SubmitSplitCall(call, return_count, submit, on_result);
}

void CancelTask(const Handle& result, bool force, bool recursive) {
  const SessionGuard guard;
  ObjectEntry& entry = guard->GetEntry(result.state());
  guard->loop().Poll();  // a task whose reply has arrived counts as finished
  guard->core_worker().CancelTask(entry, force, recursive);
  guard->loop().Notify();
}

namespace {

// `check_class` applies to an existing actor.
ActorInfo SubmitConstructor(const CallRequest& constructor, const ActorOptions& options,
                            std::string_view class_name, bool check_class) {
  ActorName name = MakeActorName(options, class_name);
  TaskRequest request = BeginTaskRequest(constructor);
  SessionGuard guard;
  std::optional<CapturedOptions<ActorOptions>> captured;
  if (InheritsPlacementGroup(guard.task_context(), options.scheduling.get())) {
    captured.emplace(guard, options);
  }
  const ActorOptions& resolved = captured ? captured->options() : options;
  request.placement_group = ValidatePlacementGroup(guard, resolved.cpus, resolved.scheduling.get());
  const wire::ActorSpec spec =
      MakeActorSpec(guard->core_worker().job().id, *constructor.function, resolved);
  name.name_space = options.name_space.value_or(guard->core_worker().job().name_space);
  if (options.get_if_exists) {
    // Only an optimization, which avoids storing the arguments: binding the name is atomic.
    const NameClient::LookupResult existing = LookUpName(
        guard, {wire::NAMES_ACTORS, name.name, name.name_space},
        guard->call_site_cache().Intern(constructor.site, wire::CallSiteInfo::GET_ACTOR));
    if (!existing.error) {
      if (check_class) CheckActorClass(name.name, existing.type, class_name);
      return MakeActorInfo(existing.object[0], existing.type);
    }
    if (existing.error->kind() != wire::ERROR_NOT_FOUND) ThrowError(*existing.error);
  }
  FinishTaskRequest(guard, constructor, request);
  const TaskContext& parent = guard.task_context();
  const auto result =
      guard.Await<CoreWorker::CreateActorResult>([&](CoreWorker& core_worker, const auto& done) {
        if (options.detached) {
          core_worker.CreateDetachedActorAsync(std::move(request), spec, name, done);
        } else {
          core_worker.CreateActorAsync(std::move(request), parent, spec, name, done);
        }
      });
  if (result.error && result.name_taken) throw NameTakenError(result.error->message());
  if (result.error) ThrowError(*result.error);
  if (result.name_taken && check_class) {
    CheckActorClass(name.name, result.existing_type, class_name);
  }
  return MakeActorInfo(result.actor[0], result.name_taken ? result.existing_type : name.type);
}

}  // namespace

Handle CreateActor(const CallRequest& constructor, const ActorOptions& options,
                   std::string_view class_name) {
  return SubmitConstructor(constructor, options, class_name, /*check_class=*/true).handle;
}

ActorInfo CreateOrFindActor(const CallRequest& constructor, const ActorOptions& options,
                            std::string_view class_name) {
  return SubmitConstructor(constructor, options, class_name, /*check_class=*/false);
}

Handle SubmitMethod(const Handle& actor, const CallRequest& call, const MethodOptions& options) {
  TaskRequest request = BeginTaskRequest(call);
  SessionGuard guard;
  return std::move(SubmitActorTask(guard, actor, call, request, options).front()).ToHandle();
}

void SubmitSplitMethod(const Handle& actor, const CallRequest& call, const MethodOptions& options,
                       std::size_t return_count, FunctionRef<void(Handle)> on_result) {
  const auto submit = [&](SessionGuard& guard, TaskRequest& request) {
    session_mutex.AssertHeld();
    return SubmitActorTask(guard, actor, call, request, options);
  };
  SubmitSplitCall(call, return_count, submit, on_result);
}

Handle SubmitStreamTask(const CallRequest& call, const TaskOptions& options,
                        std::int64_t max_buffered) {
  TaskRequest request = BeginTaskRequest(call);
  request.max_buffered_items = ParseMaxBuffered(max_buffered);
  SessionGuard guard;
  return std::move(SubmitNormalTask(guard, call, request, options).front()).ToHandle();
}

Handle SubmitStreamMethod(const Handle& actor, const CallRequest& call,
                          const MethodOptions& options, std::int64_t max_buffered) {
  TaskRequest request = BeginTaskRequest(call);
  request.max_buffered_items = ParseMaxBuffered(max_buffered);
  SessionGuard guard;
  return std::move(SubmitActorTask(guard, actor, call, request, options).front()).ToHandle();
}

void KillActor(const Handle& actor) {
  SessionGuard guard;
  guard.UpdateTime();
  KillActorOperation operation = guard->core_worker().KillActor(guard->GetEntry(actor.state()));
  guard->loop().Notify();
  guard.RunToCompletion(operation);
}

}  // namespace tenure::detail
