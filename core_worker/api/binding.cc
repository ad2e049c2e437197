// Implements tenure/detail/binding.h.

#include <tenure/detail/binding.h>
#include <tenure/errors.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "common/util/mutex.h"
#include "core_worker/runtime/function_registry.h"
#include "core_worker/runtime/value_writer.h"
#include "object_store/client/arena_view.h"

namespace tenure::detail {
namespace {

constexpr std::size_t kMaxPythonFunctionNames = 100'000;

struct PythonFunctionTable {
  Mutex mutex;
  std::map<std::pair<const Function*, std::string>, Function> functions ABSL_GUARDED_BY(mutex);
};

}  // namespace

void SetBindingHooks(const BindingHooks* hooks) { Session::SetBindingHooks(hooks); }

const Function* NamePythonFunction(const Function* dispatcher, std::string_view name) {
  // Never destroyed, because call sites are cached by the address of their function.
  static auto* const table = new PythonFunctionTable;
  PrepareFunction(dispatcher);
  std::pair key(dispatcher, std::string(name));
  const MutexLock lock(table->mutex);
  if (table->functions.size() >= kMaxPythonFunctionNames && !table->functions.contains(key)) {
    return dispatcher;
  }
  const auto [entry, is_new] =
      table->functions.try_emplace(std::move(key), dispatcher->id, dispatcher->definition);
  const Function& function = entry->second;
  if (is_new) {
    function.descriptor = dispatcher->descriptor;
    function.descriptor.set_language(wire::FunctionDescriptor::PYTHON);
    function.descriptor.set_name(std::string(name));
  }
  return &function;
}

Handle PutDefinition(const OutgoingValue& value, CallSite site) {
  SessionGuard guard;
  guard->CheckRefs(value.refs);
  const CallSiteId site_id = guard->call_site_cache().Intern(site, wire::CallSiteInfo::DEFINITION);
  SerializedValue serialized = SerializeValue(guard, value, site_id, /*store_small_values=*/false);
  guard.UpdateTimeCoarsely();
  return guard->core_worker().PutObject(std::move(serialized), value.refs, site_id).ToHandle();
}

void WaitForDefinition(const Handle& ref) {
  SessionGuard guard;
  ObjectEntry& entry = guard->GetEntry(ref.state());
  if (entry.ready()) return;
  guard.Await<bool>(
      [&](CoreWorker& core_worker, const auto& done) {
        core_worker.WaitReadyAsync(entry, [done] { done(true); });
      },
      CpuReleasePolicy::kRetain);
}

void CallWhenErased(const Handle& ref, std::function<void()> callback) {
  const SessionGuard guard;
  guard->core_worker().WatchErasure(
      guard->GetEntry(ref.state()),
      [dispatcher = &guard->callback_dispatcher(), callback = std::move(callback)] {
        session_mutex.AssertHeld();
        dispatcher->PostCallback(callback);
      });
}

Handle BorrowObject(ObjectId id, CallSite site) {
  SessionGuard guard;
  guard.UpdateTime();
  const CallSiteId site_id = guard->call_site_cache().Intern(site, wire::CallSiteInfo::LOOKUP);
  const auto borrowed = guard.Await<ScopedRefs>([&](CoreWorker& core_worker, const auto& done) {
    core_worker.BorrowObjectAsync(id, site_id, done);
  });
  if (borrowed.empty()) {
    throw ObjectLostError("Object " + id.Hex() + " was freed before its ID was deserialized.");
  }
  return Handle(&borrowed[0]);
}

bool IsInCurrentSession(const Handle& ref) {
  if (ref.state() == nullptr || (!Session::IsOpen() && !Session::IsForked())) return false;
  const SessionGuard guard;
  return guard->core_worker().Contains(ToEntry(ref.state()));
}

std::shared_ptr<std::byte> MapCopyOnWrite(const SharedBytes& bytes) {
  return MapBlobCopyOnWrite(bytes);
}

bool HasDuplicateRefs(Handles refs) {
  const SessionGuard guard;
  for (const Handle& ref : refs) guard->GetEntry(ref.state());
  return ObjectEntry::HasDuplicates({reinterpret_cast<RefState* const*>(refs.data()), refs.size()});
}

bool FetchValue(const Handle& ref, Timeout timeout) {
  SessionGuard guard;
  RefState* const state = ref.state();
  const wire::ObjectLocation* location = guard->GetEntry(state).location();
  if (location == nullptr || location->node() == GetNodeId(guard->raylet()).value) return true;
  const Time now = Clock::now();
  const Time deadline = timeout >= kNever - now ? kNever : now + std::max(timeout, Timeout{});
  GetOperation operation = guard->core_worker().GetObjects({&state, 1}, deadline);
  guard.RunToCompletion(operation);
  return operation.status() != GetOperation::Status::kResultTimeout &&
         operation.status() != GetOperation::Status::kLoadingTimeout;
}

}  // namespace tenure::detail
