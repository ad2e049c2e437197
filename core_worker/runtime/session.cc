#include "core_worker/runtime/session.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <pthread.h>
#include <tenure/errors.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <system_error>
#include <thread>

#include "common/ipc/framing.h"
#include "common/os/files.h"
#include "common/util/logging.h"
#include "core_worker/runtime/exceptions.h"
#include "proto/store.pb.h"
#include "proto/worker.pb.h"

namespace tenure {
namespace {

static_assert(kMaxWireBytes < kMaxMessageBytes);

// Handles in static variables are destroyed after main, so none of these has a destructor.
static_assert(std::is_trivially_destructible_v<Mutex>);
constinit Session* current_session TENURE_GUARDED_BY_SESSION_LOCK = nullptr;
constinit std::atomic<bool> is_forked_child = false;
constinit thread_local ThreadState thread_state;
constinit const detail::BindingHooks* binding_hooks TENURE_GUARDED_BY_SESSION_LOCK = nullptr;

constexpr Duration kInterruptCheckInterval = std::chrono::milliseconds(50);

CondVar& GetGuardsReleasedCondition() {
  static auto* const condition = new CondVar;
  return *condition;
}

void LockBeforeFork() ABSL_EXCLUSIVE_LOCK_FUNCTION(session_mutex) { session_mutex.lock(); }

void UnlockInParent() ABSL_UNLOCK_FUNCTION(session_mutex) { session_mutex.unlock(); }

void UnlockInChild() ABSL_UNLOCK_FUNCTION(session_mutex) {
  if (current_session != nullptr && !Session::IsForked()) {
    is_forked_child = true;
    current_session->loop().AbandonAfterFork();
  }
  session_mutex.unlock();
}

void RegisterForkHandlers() {
  static const int error = pthread_atfork(LockBeforeFork, UnlockInParent, UnlockInChild);
  if (error != 0) throw std::bad_alloc();
}

void ThrowIfForked() {
  if (Session::IsForked()) {
    throw UsageError(
        "Tenure cannot be used in the child of a fork. Fork before tenure::Init, or exec first.");
  }
}

void ThrowIfOpen() TENURE_REQUIRES_SESSION_LOCK {
  if (current_session != nullptr) {
    throw UsageError(
        "tenure::Init was called while a Runtime is alive. A process has at most one at a time.");
  }
}

[[noreturn]] void ThrowNoSession() {
  throw UsageError(
      "No Tenure runtime is running: it has ended, or never began. Call tenure::Init first, and "
      "keep the Runtime that it returns for as long as you use Tenure.");
}

// Exits while a task is running, so static destructors and exit handlers must not run. A timer
// bounds the flush, because the task may hold the lock of a FILE indefinitely.
[[noreturn]] void FlushStdioAndTerminate() {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  const itimerspec timeout{.it_interval = {}, .it_value = {.tv_sec = 0, .tv_nsec = 100'000'000}};
  timer_t timer{};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
      timer_settime(timer, 0, &timeout, nullptr) == 0) {
    static_cast<void>(std::fflush(nullptr));
  }
  _exit(1);
}

}  // namespace

bool Session::IsForked() { return is_forked_child.load(std::memory_order_relaxed); }

bool Session::IsOpen() {
  if (IsForked()) return false;
  const MutexLock lock(session_mutex);
  return current_session != nullptr;
}

void Session::CheckCanOpen() {
  ThrowIfForked();
  const MutexLock lock(session_mutex);
  ThrowIfOpen();
}

void Session::Open(Role role, Fd socket, std::unique_ptr<PrivateNode> node) {
  RegisterForkHandlers();
  std::unique_ptr<Session> session(new Session(role));
  session->node_ = std::move(node);
  const absl::Status status = session->Connect(std::move(socket));
  if (absl::IsInvalidArgument(status)) throw UsageError(std::string(status.message()));
  if (!status.ok()) throw ConnectionError(absl::StrCat("Cannot join the node: ", status.message()));

  const MutexLock lock(session_mutex);
  ThrowIfOpen();
  try {
    if (role == Role::kDriver) session->loop_->Start();
  } catch (const std::system_error& error) {
    session->loop_->Stop();
    throw ConnectionError(absl::StrCat(
        "Cannot join the node: starting a thread failed: ", error.code().message(),
        ". Check `ulimit -u`, `ulimit -v` and the cgroup's pids.max, then call Init again."));
  }
  if (role == Role::kDriver) session->RestrictToCallingThread();
  current_session = session.release();
}

void Session::SetBindingHooks(const detail::BindingHooks* hooks) {
  const MutexLock lock(session_mutex);
  binding_hooks = hooks;
}

void Session::SubscribeToMemoryPressure() {
  Endpoint& endpoint = loop_->endpoint();
  memory_pressure_handler_ =
      endpoint.On<wire::MemoryPressure>([this](ProcessId, const wire::MemoryPressure&) {
        session_mutex.AssertHeld();
        callback_dispatcher_->PostCallback(binding_hooks->collect_garbage);
      });
  endpoint.Send(raylet(), wire::SubscribeMemoryPressure());
}

void Session::RestrictToCallingThread() { exclusive_thread_ = &thread_state; }

absl::Status Session::Connect(Fd socket) {
  TENURE_ASSIGN_OR_RETURN(loop, WorkerEventLoop::Attach(std::move(socket), session_mutex));
  loop_ = std::move(loop);
  Endpoint& endpoint = loop_->endpoint();
  printer_ = std::make_unique<OutputPrinter>(*loop_);
  callback_dispatcher_ = std::make_unique<CallbackDispatcher>(endpoint);

  const MutexLock lock(session_mutex);
  // Before the handlers of the store client and the CoreWorker, so that waiting threads see the
  // loss of the raylet and not the loss of its objects.
  raylet_down_handler_ = endpoint.OnDown([this](ProcessId peer, const wire::DeathInfo& death) {
    session_mutex.AssertHeld();
    if (peer == raylet()) OnRayletDown(death);
  });
  TENURE_ASSIGN_OR_RETURN(store,
                          StoreClient::Attach(endpoint, loop_->TakeDescriptors(),
                                              [this](auto work) { loop_->Post(std::move(work)); }));
  store_ = std::move(store);
  components_ = std::make_unique<Components>(endpoint, MakeCoreWorkerOptions());

  if (binding_hooks != nullptr) SubscribeToMemoryPressure();

  if (const char* name_space = std::getenv(kJobNamespaceVariable);
      name_space != nullptr && role_ == Role::kWorker) {
    core_worker().SetJobNamespace(name_space);
  }

  using ProcessRole = WorkerInspector::Role;
  const ProcessRole worker_role =
      core_worker().job().id ? ProcessRole::kWorker : ProcessRole::kKeeper;
  inspector().RegisterProcess(role_ == Role::kDriver ? ProcessRole::kDriver : worker_role,
                              getpid());
  return absl::OkStatus();
}

CoreWorkerOptions Session::MakeCoreWorkerOptions() {
  return {.job = {loop_->registration().job()},
          .single_node = loop_->registration().private_cluster(),
          .store = store_.get(),
          .exit_process = FlushStdioAndTerminate,
          .on_freed =
              [this](ObjectEntry& entry) {
                session_mutex.AssertHeld();
                callback_dispatcher_->OnObjectFreed(entry);
              },
          .on_stop =
              [this](ObjectId task_id, StopReason reason, std::stop_source source) {
                session_mutex.AssertHeld();
                callback_dispatcher_->OnStopRequested(task_id, reason, std::move(source));
              },
          .print_warning =
              [this](std::string text) {
                session_mutex.AssertHeld();
                printer_->PrintWarning(std::move(text));
              },
          .print_final_warning =
              [](const std::string& text) { WriteAll(STDERR_FILENO, text).IgnoreError(); },
          .has_backlog = [this](ProcessId peer) { return loop_->HasBacklog(peer); }};
}

void Session::Close() {
  if (IsForked()) return;
  std::unique_ptr<Session> session;  // destroyed after the lock is released
  const MutexLock lock(session_mutex);
  if (current_session == nullptr) return;
  session.reset(current_session);
  session->Fail(
      MakeErrorPtr(wire::ERROR_USAGE, "The tenure::Runtime was destroyed during this call."));
  while (session->guard_count_ != 0) GetGuardsReleasedCondition().Wait(session_mutex);
  current_session = nullptr;
  session->loop_->Flush();
  session->loop_->Stop();
  session->raylet_down_handler_.Reset();
  session->memory_pressure_handler_.Reset();
  session->printer_->StopReceiving();
  session->components_.reset();
  session->store_.reset();
}

Session::~Session() = default;

void Session::OnRayletDown(const wire::DeathInfo& death) {
  if (role_ == Role::kWorker) _exit(1);
  Fail(MakeErrorPtr(wire::ERROR_CONNECTION,
                    absl::StrCat("Lost the connection to the local raylet: it ", death.detail(),
                                 ". This program's objects and actors are lost.")));
}

void Session::Fail(ErrorPtr error) {
  if (!error_) error_ = std::move(error);
  callback_dispatcher_->FlushReadyCallbacks();
  loop_->Notify();
}

void Session::ReleaseLastHandle(ObjectEntry& entry) {
  if (IsForked()) return;
  DCHECK(!thread_state.holds_session_lock)
      << "A handle to " << entry.id.Hex() << " was destroyed under the session lock";
  CallbackDispatcher::Callbacks freed_callbacks;
  {
    const MutexLock lock(session_mutex);
    if (entry.reference_counter() == nullptr) {
      if (entry.handles.fetch_sub(1, std::memory_order_acq_rel) == 1) delete &entry;
      return;
    }
    CallbackDispatcher& dispatcher = current_session->callback_dispatcher();
    dispatcher.CollectFreedCallbacks(&freed_callbacks);
    entry.reference_counter()->DropHandle(entry);
    current_session->loop_->Flush();
    dispatcher.CollectFreedCallbacks(nullptr);
  }
  for (const std::function<void()>& callback : freed_callbacks) callback();
}

void Session::ThrowInvalidRef(const detail::RefState* ref) {
  if (ref == nullptr) {
    throw UsageError(
        "The ObjectRef or ActorHandle is null: it was default-constructed, moved from or Reset.");
  }
  throw UsageError("Object " + ref->id.Hex() + " belongs to a Runtime that has ended.");
}

void Session::ThrowTooManyRefs(std::size_t ref_count) {
  throw UsageError(absl::StrCat("One value or call holds ", ref_count, " refs, and the limit is ",
                                kMaxRefsPerValue, ". Split them over several nested values."));
}

const TaskContext* ExchangeThreadTaskContext(const TaskContext* context) {
  return std::exchange(thread_state.task_context, context);
}

Time ToDeadline(detail::Timeout timeout) {
  if (timeout == detail::kNoTimeout) return kNever;
  const Time now = Clock::now();
  return timeout >= kNever - now ? kNever : now + std::max(timeout, detail::Timeout{});
}

SessionGuard::SessionGuard() : thread_(thread_state) {
  ThrowIfForked();
  session_mutex.lock();
  session_ = current_session;
  if (session_ == nullptr || session_->error_) {
    const ErrorPtr error = session_ != nullptr ? session_->error_ : nullptr;
    session_mutex.unlock();
    if (error) ThrowError(*error);
    ThrowNoSession();
  }
  if (session_->exclusive_thread_ != nullptr && session_->exclusive_thread_ != &thread_) {
    session_mutex.unlock();
    throw UsageError(
        "No Tenure runtime is running: another thread is in tenure::Init, or the Runtime has ended "
        "and is being destroyed. Use Tenure only between the two.");
  }
  ++session_->guard_count_;
  thread_.holds_session_lock = true;
}

SessionGuard::~SessionGuard() {
  session_mutex.AssertHeld();
  session_->loop_->Flush();
  --session_->guard_count_;
  if (session_->guard_count_ == 0 && session_->error_) GetGuardsReleasedCondition().NotifyAll();
  thread_.holds_session_lock = false;
  session_mutex.unlock();
}

void SessionGuard::UpdateTimeCoarsely() const {
  timespec coarse{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
  const Time now(std::chrono::seconds(coarse.tv_sec) + Duration(coarse.tv_nsec));
  TimerQueue& timers = session_->loop_->endpoint().timers();
  timers.SetNow(std::max(timers.Now(), now));
}

bool SessionGuard::WaitUntil(detail::FunctionRef<bool()> done, Time deadline,
                             CpuReleasePolicy cpu_policy) {
  Session& session = *session_;
  if (!session.error_ && done()) return true;
  // A wait that ends while it is still spinning releases nothing.
  std::optional<TaskLifecycle::ScopedBlock> block;
  const auto before_sleep = [&] {
    if (cpu_policy == CpuReleasePolicy::kRetain || block) return;
    block.emplace(session.core_worker().BlockTask());
    if (thread_.blocking_observer != nullptr) thread_.blocking_observer->OnThreadBlocked();
    session.loop_->Flush();
  };
  const absl::Cleanup unblock = [&] {
    if (block && thread_.blocking_observer != nullptr) {
      thread_.blocking_observer->OnThreadUnblocked();
    }
  };
  const auto is_over = [&] {
    session_mutex.AssertHeld();
    return session.error_ || done();
  };
  const bool is_interruptible = binding_hooks != nullptr && binding_hooks->before_wait();
  while (true) {
    Time until = deadline;
    if (is_interruptible) until = std::min(deadline, Clock::now() + kInterruptCheckInterval);
    const bool finished = session.loop_->WaitUntil(is_over, until, before_sleep);
    if (session.error_) ThrowError(*session.error_);
    if (finished || until == deadline) return finished;
    CheckInterrupt();
  }
}

void SessionGuard::CheckInterrupt() {
  const Time now = Clock::now();
  if (now < thread_.next_interrupt_check) return;
  thread_.next_interrupt_check = now + kInterruptCheckInterval;
  RunUnlocked([check_interrupt = binding_hooks->check_interrupt] { check_interrupt(); });
}

void SessionGuard::SleepUntil(Time deadline) {
  if (binding_hooks != nullptr && binding_hooks->before_wait()) CheckInterrupt();
  RunUnlocked([deadline] { std::this_thread::sleep_until(deadline); });
  session_->loop_->Poll();
  if (session_->error_) ThrowError(*session_->error_);
}

}  // namespace tenure
