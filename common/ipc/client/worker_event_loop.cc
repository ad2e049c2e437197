#include "common/ipc/client/worker_event_loop.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "common/ipc/client/ipc_client.h"
#include "common/ipc/spin_policy.h"
#include "common/os/signal_mask.h"

namespace tenure {
namespace {

// A waiter evaluates its condition after at most this many bytes from each peer.
constexpr std::size_t kMaxBytesPerIteration = std::size_t{16} << 10;
// After this many messages in one iteration, the sender is assumed to be streaming. Polling again
// at once would contend for the ring's cache lines on every message, so it waits kStreamingDelay.
constexpr std::size_t kStreamingMinMessages = 4;
constexpr Duration kStreamingDelay = std::chrono::nanoseconds(1500);
constexpr Duration kBackgroundPollInterval = std::chrono::milliseconds(1);
// While waiters run this many iterations per poll interval, the background thread does not take the
// mutex.
constexpr std::uint64_t kBusyIterationsPerPoll = 8;

std::thread StartThreadWithoutSignals(const char* name, std::function<void()> body) {
  const ScopedSignalBlocker blocked;
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

class RingEventLoop final : public WorkerEventLoop {
 public:
  RingEventLoop(std::unique_ptr<IpcClient> ipc_client, Mutex& mutex)
      : mutex_(mutex),
        ipc_client_(std::move(ipc_client)),
        notifier_(ipc_client_->notifier()),
        table_(ipc_client_->table()) {
    timers().SetNow(Clock::now());
  }

  ~RingEventLoop() override {
    if (background_.joinable()) {
      {
        const MutexLock lock(mutex_);
        Stop();
      }
      ipc_client_->StopReceiving();
      background_.join();
    }
    if (socket_reader_.joinable()) socket_reader_.join();
    ipc_client_->Close();
  }

  [[nodiscard]] const wire::RegisterClientReply& registration() const override {
    return ipc_client_->registration();
  }
  std::vector<Fd> TakeDescriptors() override { return ipc_client_->TakeStoreDescriptors(); }
  Endpoint& endpoint() override { return table_.endpoint(); }

  void Start() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (state_ != State::kNew) return;
    state_ = State::kRunning;
    background_ = StartThreadWithoutSignals("tenure-links", [this] { RunBackground(); });
    socket_reader_ = StartThreadWithoutSignals("tenure-socket", [this] { ReadSocket(); });
    if (!waiters_.empty()) WakeWaiter(*waiters_.front());
  }

  void Stop() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    state_ = State::kStopped;
    notifier_.background().Notify();
    if (leader_ != nullptr) WakeWaiter(*leader_);
  }

  void Flush() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (in_iteration_) return;
    FinishIteration();
    PublishNextTimer();
  }

  void Notify() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (Waiter* waiter : waiters_) {
      if (!waiter->woken && waiter->done()) WakeWaiter(*waiter);
    }
  }

  void Poll() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (in_iteration_) return;
    RunIteration(LinkTable::kNoByteLimit);
    PublishNextTimer();
  }

  bool WaitUntil(detail::FunctionRef<bool()> done, Time deadline,
                 detail::FunctionRef<void()> before_sleep) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Flush();
    if (done()) return true;
    Waiter waiter{.done = done, .deadline = deadline, .before_sleep = before_sleep};
    for (;;) {
      waiters_.push_back(&waiter);
      do {
        if (leader_ == nullptr && state_ == State::kRunning) {
          WaitAsLeader(waiter);
        } else {
          WaitAsFollower(waiter);
        }
      } while (!IsWaitFinished(waiter));
      std::erase(waiters_, &waiter);
      if (leader_ == nullptr) TransferLeadership();  // may deliver, and so change the condition
      if (done()) return true;
      if (timers().Now() >= deadline) return false;
    }
  }

  [[nodiscard]] bool HasBacklog(ProcessId peer) const override { return table_.HasBacklog(peer); }

  void Post(std::function<void()> work) override {
    const MutexLock lock(posted_mutex_);
    posted_.push_back(std::move(work));
    if (posted_.size() == 1) notifier_.background().Notify();
  }

  void AbandonAfterFork() override { ipc_client_->AbandonAfterFork(); }

 private:
  enum class State : std::uint8_t { kNew, kRunning, kStopped };

  // A thread inside WaitUntil. One is the leader, which reads the rings; the others are followers.
  struct Waiter {
    detail::FunctionRef<bool()> done;
    Time deadline;
    std::optional<detail::FunctionRef<void()>> before_sleep;
    CondVar* follower_wakeup = nullptr;
    bool woken = true;  // it will evaluate `done` before it next spins or sleeps
  };

  // The state of the background thread while it sleeps without polling.
  struct IdleWait {
    Time until;
    std::uint32_t wake_count;
  };

  TimerQueue& timers() { return endpoint().timers(); }

  // Runs `event`, delivers messages, fires timers, runs deferred work and flushes.
  template <class Event = void (*)()>
  LinkTable::DeliveryResult RunIteration(
      std::size_t max_bytes_per_peer, Event event = [] {}) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Time now = Clock::now();
    timers().SetNow(now);
    LinkTable::DeliveryResult result;
    in_iteration_ = true;
    if (state_ == State::kRunning) event();
    if (state_ == State::kRunning) {
      result = table_.Deliver(notifier_.TakePending(), max_bytes_per_peer);
    }
    if (result.unfinished_slots != 0) notifier_.MarkPending(result.unfinished_slots);
    if (state_ == State::kRunning && timers().GetNextDeadline() <= now) {
      timers().Advance(timers().Now());
    }
    FinishIteration();
    return result;
  }

  void FinishIteration() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    in_iteration_ = true;
    if (state_ != State::kStopped) endpoint().RunDeferred();
    in_iteration_ = false;
    table_.Flush();
    Notify();
  }

  // Waiting threads.

  bool IsWaitFinished(const Waiter& waiter) {
    return waiter.done() || timers().Now() >= waiter.deadline;
  }

  void WakeWaiter(Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    waiter.woken = true;
    if (&waiter == leader_) {
      leader_woken_.store(true, std::memory_order_relaxed);
      if (leader_asleep_) notifier_.foreground().Notify();
    } else if (waiter.follower_wakeup != nullptr) {
      waiter.follower_wakeup->NotifyOne();
    }
  }

  // Runs `before_sleep` once. Returns false if that has satisfied the waiter's condition.
  bool PrepareToSleep(Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (const auto before_sleep = std::exchange(waiter.before_sleep, std::nullopt)) {
      timers().SetNow(Clock::now());
      (*before_sleep)();
      Flush();
    }
    return !waiter.done();
  }

  // A follower polls briefly, because the leader may be asleep, and a quick reply should not cost
  // two wake-ups.
  void PollAsFollower() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::uint64_t iteration_count = leader_iterations_.load(std::memory_order_relaxed);
    mutex_.unlock();
    SpinPolicy::SpinBriefly([&] {
      return notifier_.HasPending() ||
             leader_iterations_.load(std::memory_order_relaxed) != iteration_count;
    });
    mutex_.lock();
    Poll();
  }

  void WaitAsFollower(Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    timers().SetNow(Clock::now());
    if (IsWaitFinished(waiter)) return;
    if (leader_ != nullptr && waiters_.size() <= SpinPolicy::kMaxSpinningWaiters) {
      PollAsFollower();
      if (IsWaitFinished(waiter) || leader_ == nullptr) return;
    }
    if (!PrepareToSleep(waiter)) return;
    CondVar wakeup;
    waiter.follower_wakeup = &wakeup;
    waiter.woken = false;
    while (!waiter.woken && wakeup.WaitUntil(mutex_, waiter.deadline)) {
    }
    waiter.woken = true;
    waiter.follower_wakeup = nullptr;
    timers().SetNow(Clock::now());
  }

  void WaitAsLeader(Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    leader_ = &waiter;
    spin_policy_.BeginWait(timers().Now(), waiters_.size());
    notifier_.SetWaitMode(WaitMode::kPolling);
    do {
      waiter.woken = false;
      leader_woken_.store(false, std::memory_order_relaxed);
      if (!SpinAsLeader(std::min(waiter.deadline, timers().GetNextDeadline())) &&
          PrepareToSleep(waiter)) {
        SleepAsLeader(std::min(waiter.deadline, timers().GetNextDeadline()));
      }
      waiter.woken = true;
      const LinkTable::DeliveryResult result = RunIteration(kMaxBytesPerIteration);
      peer_is_streaming_ =
          result.message_count >= kStreamingMinMessages && result.unfinished_slots == 0;
      spin_policy_.EndWait(timers().Now());
      leader_iterations_.store(leader_iterations_.load(std::memory_order_relaxed) + 1,
                               std::memory_order_relaxed);
    } while (state_ == State::kRunning && !IsWaitFinished(waiter));
    leader_ = nullptr;
  }

  bool LeaderHasWork() {
    return notifier_.HasPending() || leader_woken_.load(std::memory_order_relaxed);
  }

  // Returns false if the leader should sleep.
  bool SpinAsLeader(Time until) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    mutex_.unlock();
    Time now = Clock::now();
    spin_policy_.ResumeWait(now);
    if (peer_is_streaming_) SpinPolicy::SpinUntil(now, std::min(until, now + kStreamingDelay));
    bool keep_spinning = true;
    while (keep_spinning && !LeaderHasWork() && now < until) {
      keep_spinning = spin_policy_.SpinOnce(now);
    }
    mutex_.lock();
    return keep_spinning;
  }

  void SleepAsLeader(Time until) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::uint32_t wake_count = notifier_.foreground().wake_count();
    notifier_.SetWaitMode(WaitMode::kForegroundAsleep);
    if (!LeaderHasWork()) {
      leader_asleep_ = true;
      mutex_.unlock();
      notifier_.foreground().Wait(wake_count, until);
      mutex_.lock();
      leader_asleep_ = false;
    }
    notifier_.SetWaitMode(WaitMode::kPolling);
  }

  // Passes the leader's role to another waiter, or to the background thread if there is none.
  void TransferLeadership() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (state_ != State::kRunning) return;
    if (waiters_.empty()) {
      notifier_.SetWaitMode(IsBackgroundAsleep() ? WaitMode::kBackgroundAsleep
                                                 : WaitMode::kBackgroundPolling);
      // A sender that saw the previous wait mode woke no thread.
      if (notifier_.HasPending() && RunIteration(kMaxBytesPerIteration).unfinished_slots != 0) {
        WakeBackgroundThread();
      }
    } else if (std::ranges::none_of(waiters_, &Waiter::woken)) {
      WakeWaiter(*waiters_.back());
    }
    PublishNextTimer();
  }

  // The background thread.

  bool IsBackgroundAsleep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return idle_wait_ && idle_wait_->wake_count == notifier_.background().wake_count();
  }

  void WakeBackgroundThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (IsBackgroundAsleep()) notifier_.background().Notify();
  }

  void PublishNextTimer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Time next = timers().GetNextDeadline();
    next_timer_.store(next, std::memory_order_relaxed);
    if (idle_wait_ && next < idle_wait_->until) WakeBackgroundThread();
  }

  void RunPosted() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::vector<std::function<void()>> posted;
    {
      const MutexLock lock(posted_mutex_);
      posted.swap(posted_);
    }
    for (const std::function<void()>& work : posted) {
      if (state_ == State::kRunning) work();
    }
  }

  void RunBackground() {
    FutexEvent& futex_event = notifier_.background();
    const auto run_posted = [this] {
      mutex_.AssertHeld();
      RunPosted();
    };
    const MutexLock lock(mutex_);
    std::uint32_t wake_count = futex_event.wake_count();
    while (state_ == State::kRunning) {
      const std::uint32_t previous_wake_count = std::exchange(wake_count, futex_event.wake_count());
      const bool was_notified = wake_count != previous_wake_count;
      if (waiters_.empty()) notifier_.SetWaitMode(WaitMode::kBackgroundPolling);
      const bool active =
          RunIteration(LinkTable::kNoByteLimit, run_posted).message_count > 0 || was_notified;
      if (state_ != State::kRunning) break;
      PublishNextTimer();
      if (active) {
        mutex_.unlock();
        PollSleep(wake_count);
        mutex_.lock();
        continue;
      }
      if (waiters_.empty()) {
        notifier_.SetWaitMode(WaitMode::kBackgroundAsleep);
        if (notifier_.HasPending()) continue;
      }
      const Time until = timers().GetNextDeadline();
      idle_wait_ = {.until = until, .wake_count = wake_count};
      mutex_.unlock();
      futex_event.Wait(wake_count, until);
      mutex_.lock();
      idle_wait_.reset();
    }
  }

  // Sleeps, without the mutex, until the background thread may have work.
  void PollSleep(std::uint32_t wake_count) {
    FutexEvent& futex_event = notifier_.background();
    for (;;) {
      const std::uint64_t iteration_count = leader_iterations_.load(std::memory_order_relaxed);
      const Time now = Clock::now();
      const Time next_timer = next_timer_.load(std::memory_order_relaxed);
      if (next_timer <= now) return;
      futex_event.Wait(wake_count, std::min(now + kBackgroundPollInterval, next_timer));
      if (futex_event.wake_count() != wake_count) return;
      if (leader_iterations_.load(std::memory_order_relaxed) - iteration_count <
          kBusyIterationsPerPoll) {
        return;
      }
    }
  }

  // The body of the socket thread.
  void ReadSocket() {
    for (bool open = true; open;) {
      const absl::StatusOr<ReceivedPacket> received = ipc_client_->Receive();
      const MutexLock lock(mutex_);
      open = false;
      RunIteration(LinkTable::kNoByteLimit, [&] { open = ipc_client_->OnReceived(received); });
      PublishNextTimer();
    }
  }

  Mutex& mutex_;
  const std::unique_ptr<IpcClient> ipc_client_;
  Notifier& notifier_;

  LinkTable& table_;  // used under `mutex_`
  State state_ ABSL_GUARDED_BY(mutex_) = State::kNew;
  bool in_iteration_ ABSL_GUARDED_BY(mutex_) = false;
  // While it is not empty, only waiters set the wait mode.
  std::vector<Waiter*> waiters_ ABSL_GUARDED_BY(mutex_);
  Waiter* leader_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool leader_asleep_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<IdleWait> idle_wait_ ABSL_GUARDED_BY(mutex_);

  // Used only by the leader, with or without `mutex_`.
  SpinPolicy spin_policy_;
  bool peer_is_streaming_ = false;

  // Written under `mutex_`, and read without it.
  std::atomic<bool> leader_woken_ = false;
  std::atomic<std::uint64_t> leader_iterations_ = 0;
  std::atomic<Time> next_timer_ = kNever;

  Mutex posted_mutex_;
  std::vector<std::function<void()>> posted_ ABSL_GUARDED_BY(posted_mutex_);

  std::thread background_;
  std::thread socket_reader_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerEventLoop>> WorkerEventLoop::Attach(Fd socket, Mutex& mutex) {
  TENURE_ASSIGN_OR_RETURN(ipc_client, IpcClient::Attach(std::move(socket)));
  return std::make_unique<RingEventLoop>(std::move(ipc_client), mutex);
}

}  // namespace tenure
