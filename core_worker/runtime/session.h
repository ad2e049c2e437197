#pragma once

#include <tenure/detail/backend.h>
#include <tenure/detail/binding.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "common/ipc/client/worker_event_loop.h"
#include "core_worker/core_worker.h"
#include "core_worker/inspect/worker_inspector.h"
#include "core_worker/runtime/call_site_cache.h"
#include "core_worker/runtime/callback_dispatcher.h"
#include "core_worker/runtime/private_node.h"
#include "core_worker/runtime/scheduling_class_cache.h"
#include "core_worker/threads/output_printer.h"

namespace tenure {

struct ThreadState;

// Passes Options::name_space to workers. A detached actor's job is a copy, and so has it too.
inline constexpr const char* kJobNamespaceVariable = "TENURE_JOB_NAMESPACE";

// This process's connection to a cluster: a CoreWorker on real links and a real store. A process
// has at most one at a time. Use it through a SessionGuard.
class Session {
 public:
  enum class Role : std::uint8_t { kDriver, kWorker };

  // `node` is null unless the cluster is private. Throws UsageError if a session is already open or
  // a setting is invalid, and ConnectionError otherwise. A driver's session has no job yet, so it
  // starts out restricted to the calling thread.
  static void Open(Role role, Fd socket,
                   std::unique_ptr<PrivateNode> node) TENURE_EXCLUDES_SESSION_LOCK;
  // Fails the calls that other threads are waiting in, and returns once those calls have returned.
  static void Close() TENURE_EXCLUDES_SESSION_LOCK;
  // Throws UsageError unless a session could be opened now.
  static void CheckCanOpen() TENURE_EXCLUDES_SESSION_LOCK;
  // Whether a session is open and this process is not the child of a fork.
  static bool IsOpen() TENURE_EXCLUDES_SESSION_LOCK;
  // Whether this process is the child of a fork that was made while a session was open.
  static bool IsForked();
  static void ReleaseLastHandle(ObjectEntry& entry) TENURE_EXCLUDES_SESSION_LOCK;

  static void SetBindingHooks(const detail::BindingHooks* hooks) TENURE_EXCLUDES_SESSION_LOCK;

  ~Session();

  CoreWorker& core_worker() { return components_->core_worker; }
  WorkerInspector& inspector() { return components_->inspector; }
  CallSiteCache& call_site_cache() { return components_->call_site_cache; }
  SchedulingClassCache& scheduling_class_cache() { return components_->scheduling_class_cache; }
  CallbackDispatcher& callback_dispatcher() { return *callback_dispatcher_; }
  // For the methods of the store client that need no lock. CoreWorker calls the others.
  [[nodiscard]] const StoreClient& store() const { return *store_; }
  [[nodiscard]] const OutputPrinter& printer() const { return *printer_; }
  WorkerEventLoop& loop() { return *loop_; }
  [[nodiscard]] ProcessId raylet() const { return loop_->endpoint().raylet(); }
  [[nodiscard]] bool is_private() const { return node_ != nullptr; }

  // Between these two, a new SessionGuard on any other thread throws UsageError.
  void RestrictToCallingThread() TENURE_REQUIRES_SESSION_LOCK;
  void AllowAllThreads() TENURE_REQUIRES_SESSION_LOCK { exclusive_thread_ = nullptr; }

  // Returns the entry of a user's ref. Throws UsageError if it is null or from an earlier session.
  ObjectEntry& GetEntry(detail::RefState* ref) {
    if (ref == nullptr || !core_worker().Contains(ToEntry(ref))) ThrowInvalidRef(ref);
    return ToEntry(ref);
  }
  // Checks `refs` in the same way, and views them without a copy, since a loop may pass the same
  // long list to Wait once for each of its refs.
  RefSpan GetEntries(detail::Handles refs) {
    static_assert(sizeof(detail::Handle) == sizeof(detail::RefState*) &&
                  std::is_standard_layout_v<detail::Handle>);
    for (const detail::Handle& ref : refs) GetEntry(ref.state());
    return {reinterpret_cast<detail::RefState* const*>(refs.data()), refs.size()};
  }
  // The same check for the refs of one value or task, which together must not exceed a limit.
  void CheckRefs(RefSpan refs, RefSpan dependencies = {}) {
    const std::size_t ref_count = refs.size() + dependencies.size();
    if (ref_count > kMaxRefsPerValue) ThrowTooManyRefs(ref_count);
    for (detail::RefState* ref : refs) GetEntry(ref);
    for (detail::RefState* ref : dependencies) GetEntry(ref);
  }

  // Call it after each submission. A thread that only submits must process replies now and then, to
  // keep its pipelines full.
  void PollPeriodically() {
    ++submission_count_;
    if (submission_count_ % kSubmissionsPerPoll == 0) loop_->Poll();
  }
  static constexpr std::uint32_t kSubmissionsPerPoll = 64;

 private:
  friend class SessionGuard;

  static constexpr std::size_t kMaxRefsPerValue = 20'000'000;

  // The members that Close destroys under the lock.
  struct Components {
    Components(Endpoint& endpoint, CoreWorkerOptions options)
        : core_worker(endpoint, std::move(options)),
          inspector(endpoint, core_worker),
          call_site_cache(core_worker.call_sites()) {}

    CoreWorker core_worker;
    WorkerInspector inspector;
    CallSiteCache call_site_cache;
    SchedulingClassCache scheduling_class_cache;
  };

  explicit Session(Role role) : role_(role) {}
  absl::Status Connect(Fd socket) TENURE_EXCLUDES_SESSION_LOCK;
  CoreWorkerOptions MakeCoreWorkerOptions();
  void SubscribeToMemoryPressure() TENURE_REQUIRES_SESSION_LOCK;
  void OnRayletDown(const wire::DeathInfo& death) TENURE_REQUIRES_SESSION_LOCK;
  // Makes every wait in progress, and every later call, throw `error`.
  void Fail(ErrorPtr error) TENURE_REQUIRES_SESSION_LOCK;
  [[noreturn]] static void ThrowInvalidRef(const detail::RefState* ref);
  [[noreturn]] static void ThrowTooManyRefs(std::size_t ref_count);

  const Role role_;
  std::unique_ptr<PrivateNode> node_;
  std::unique_ptr<WorkerEventLoop> loop_;
  HandlerRegistration raylet_down_handler_;
  HandlerRegistration memory_pressure_handler_;
  std::unique_ptr<OutputPrinter> printer_;
  std::unique_ptr<StoreClient> store_;
  std::unique_ptr<Components> components_;
  std::unique_ptr<CallbackDispatcher> callback_dispatcher_;
  ErrorPtr error_ TENURE_GUARDED_BY_SESSION_LOCK;
  const ThreadState* exclusive_thread_ TENURE_GUARDED_BY_SESSION_LOCK = nullptr;
  std::size_t guard_count_ TENURE_GUARDED_BY_SESSION_LOCK = 0;
  std::uint32_t submission_count_ = 0;
};

// Is told, under the session lock, of the waits in which a thread releases its task's CPUs.
class BlockingObserver {
 public:
  virtual void OnThreadBlocked() = 0;
  virtual void OnThreadUnblocked() = 0;

 protected:
  ~BlockingObserver() = default;
};

// Sets ThreadState::task_context of the calling thread, and returns its previous value.
const TaskContext* ExchangeThreadTaskContext(const TaskContext* context);

// Returns kNever for kNoTimeout.
Time ToDeadline(detail::Timeout timeout);

// What the library knows of the calling thread.
struct ThreadState {
  // Of the task that this thread is executing. Null unless it is an executor thread.
  const TaskContext* task_context = nullptr;
  BlockingObserver* blocking_observer = nullptr;
  bool holds_session_lock = false;
  Time next_interrupt_check{};
};

// The only way to reach the session. It holds the session lock, except during waits and
// RunUnlocked, and keeps the session from closing. Declare it before any ScopedRefs, LocalRef or
// Operation, and destroy no detail::Handle while it holds the lock.
class ABSL_SCOPED_LOCKABLE SessionGuard {
 public:
  // Throws UsageError or ConnectionError if there is no usable session.
  SessionGuard() ABSL_EXCLUSIVE_LOCK_FUNCTION(session_mutex);
  SessionGuard(const SessionGuard&) = delete;
  SessionGuard& operator=(const SessionGuard&) = delete;
  ~SessionGuard() ABSL_UNLOCK_FUNCTION();

  Session* operator->() const TENURE_REQUIRES_SESSION_LOCK { return session_; }
  Session& operator*() const TENURE_REQUIRES_SESSION_LOCK { return *session_; }

  // The context of the task that the calling thread works for. A thread that user code started
  // has none of its own, and uses that of the task that started most recently in this process.
  [[nodiscard]] const TaskContext& task_context() const TENURE_REQUIRES_SESSION_LOCK {
    if (thread_.task_context != nullptr) return *thread_.task_context;
    return session_->core_worker().task_lifecycle().latest_task_context();
  }
  // Marks the calling thread as executing the task with `context`, or none if it is null.
  void SetThreadTaskContext(const TaskContext* context) { thread_.task_context = context; }
  void SetThreadBlockingObserver(BlockingObserver* observer) {
    thread_.blocking_observer = observer;
  }
  [[nodiscard]] bool IsExecutingTask() const { return thread_.task_context != nullptr; }

  // Sets the endpoint's time from the clock. Call it before anything that is timestamped or timed.
  void UpdateTime() const TENURE_REQUIRES_SESSION_LOCK {
    session_->loop_->endpoint().timers().SetNow(Clock::now());
  }
  // The same to within a few milliseconds, at a tenth of the cost.
  void UpdateTimeCoarsely() const TENURE_REQUIRES_SESSION_LOCK;

  // The waits below release the lock, and throw if the session fails meanwhile.

  // Returns false at the deadline. `done` runs under the lock, on any thread.
  bool WaitUntil(detail::FunctionRef<bool()> done, Time deadline = kNever,
                 CpuReleasePolicy cpu_policy = CpuReleasePolicy::kRelease)
      TENURE_REQUIRES_SESSION_LOCK;

  // Blocks until `operation` is complete.
  template <Operation T>
  void RunToCompletion(T& operation) TENURE_REQUIRES_SESSION_LOCK {
    RunToCompletion(operation, operation.Advance());
  }
  // The same for an operation whose last Advance returned `wait`.
  template <Operation T>
  void RunToCompletion(T& operation, OptionalWait wait) TENURE_REQUIRES_SESSION_LOCK {
    for (; wait; wait = operation.Advance()) {
      if (wait->sleep) {
        SleepUntil(wait->deadline);
      } else {
        WaitUntil([&] { return operation.CanAdvance(); }, wait->deadline, wait->cpu_policy);
      }
    }
  }

  // Calls start(core_worker, done), and blocks until `done` has been called with a T.
  template <class T, class Start>
  T Await(const Start& start,
          CpuReleasePolicy cpu_policy = CpuReleasePolicy::kRelease) TENURE_REQUIRES_SESSION_LOCK {
    // Shared, because the callback outlives this call if the wait throws.
    const auto result = std::make_shared<std::optional<T>>();
    start(session_->core_worker(), [result](T value) { result->emplace(std::move(value)); });
    WaitUntil([&] { return result->has_value(); }, kNever, cpu_policy);
    return std::move(*result).value();
  }

  // Runs `work` without the lock. The analysis rejects any use of the session inside a lambda.
  template <class Work>
  void RunUnlocked(const Work& work) TENURE_REQUIRES_SESSION_LOCK {
    session_->loop_->Flush();
    const ScopedUnlock unlock(thread_);
    work();
  }

 private:
  class ScopedUnlock {
   public:
    explicit ScopedUnlock(ThreadState& thread) : thread_(thread) {
      thread.holds_session_lock = false;
    }
    ScopedUnlock(const ScopedUnlock&) = delete;
    ScopedUnlock& operator=(const ScopedUnlock&) = delete;
    ~ScopedUnlock() { thread_.holds_session_lock = true; }

   private:
    ThreadState& thread_;
    const MutexUnlock unlock_{session_mutex};
  };

  void SleepUntil(Time deadline) TENURE_REQUIRES_SESSION_LOCK;
  // Calls BindingHooks::check_interrupt if it is due.
  void CheckInterrupt() TENURE_REQUIRES_SESSION_LOCK;

  ThreadState& thread_;
  Session* session_;
};

}  // namespace tenure
