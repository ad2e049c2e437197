// StopActor, ExitActor and GetCurrentActor.

#include <optional>
#include <thread>

#include "tests/scenarios/services/service.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

// More than one caller may have in flight, so that most wait in the caller's queue.
constexpr int kQueuedCallCount = 3000;

// A process that borrows the service.
class ServiceClient {
 public:
  void SubmitCalls(const ServiceHandle& service) {
    for (int i = 0; i < kQueuedCallCount; ++i) {
      results_.push_back(service.Task<&Service::Add>().Remote(1));
    }
  }
  [[nodiscard]] std::size_t CountResults() const { return Get(results_).size(); }
  void Stop(const ServiceHandle& service) const { StopActor(service, kTestTimeout); }
  [[nodiscard]] bool IsDeadAfterExit(const ServiceHandle& service) const {
    CallMethod<&Service::Exit>(service);
    try {
      CallMethod<&Service::GetVersion>(service);
      return false;
    } catch (const ActorDiedError&) {
      return true;
    }
  }

 private:
  std::vector<ObjectRef<int>> results_;
};

// The parameter says whether the actor is detached.
class StoppedService : public OneNode, public ::testing::WithParamInterface<bool> {
 protected:
  static ServiceHandle CreateService() {
    return Actor<Service>().Name("service").Detached(GetParam()).MaxRestarts(-1).Remote(1);
  }
};
INSTANTIATE_TEST_SUITE_P(, StoppedService, ::testing::Bool());

TEST_P(StoppedService, FinishesEveryHoldersQueuedCallsAndRejectsLaterOnes) {
  const ServiceHandle service = CreateService();
  const FileBarrier barrier = FileBarrier::Create();
  const auto running = service.Task<&Service::WaitAtBarrier>().Remote(barrier);
  barrier.AwaitRecord();
  const auto client = Actor<ServiceClient>().Remote();
  CallMethod<&ServiceClient::SubmitCalls>(client, service);
  BlockedCall dependency;
  const auto dependent = service.Task<&Service::Add>().Remote(dependency.ref());

  const auto stopped = client.Task<&ServiceClient::Stop>().Remote(service);
  EXPECT_THAT_WITHIN_TIMEOUT(IsNamed<Service>("service"), false);
  barrier.Open();
  EXPECT_EQ(Await(running), 1);
  EXPECT_FALSE(IsReady(stopped));
  dependency.Unblock();
  Await(stopped);
  EXPECT_THAT(GetDestroyedVersions(), ElementsAre(1));
  EXPECT_NO_THROW(Await(dependent));
  EXPECT_EQ(CallMethod<&ServiceClient::CountResults>(client), kQueuedCallCount);
  EXPECT_THAT(GetErrorMessage<ActorDiedError>(service.Task<&Service::Add>().Remote(1)),
              HasSubstr("stopped by StopActor"));
  StopActor(service, kTestTimeout);
}

TEST_P(StoppedService, IsConstructedAndDestroyedIfItHadNotStarted) {
  StopActor(CreateService(), kTestTimeout);
  EXPECT_THAT(GetDestroyedVersions(), ElementsAre(1));
  StopActor(CreateService());
  EXPECT_THAT(GetDestroyedVersions(), ElementsAre(1, 1));
}

TEST_P(StoppedService, IsKilledInACallAtTheTimeout) {
  const ServiceHandle service = CreateService();
  const FileBarrier barrier = FileBarrier::Create();
  const auto running = service.Task<&Service::WaitAtBarrier>().Remote(barrier);
  const int pid = barrier.AwaitRecord();
  StopActor(service, 50ms);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
  EXPECT_THROW(Await(running), ActorDiedError);
  EXPECT_THROW(CallMethod<&Service::GetVersion>(service), ActorDiedError);
  EXPECT_THAT(GetDestroyedVersions(), IsEmpty());
}

TEST_P(StoppedService, ExitActorReturnsTheRunningCallsResult) {
  const ServiceHandle service = CreateService();
  EXPECT_TRUE(
      CallMethod<&ServiceClient::IsDeadAfterExit>(Actor<ServiceClient>().Remote(), service));
  EXPECT_THAT_WITHIN_TIMEOUT(GetDestroyedVersions(), ElementsAre(1));
  EXPECT_FALSE(IsNamed<Service>("service"));
  EXPECT_THAT(GetErrorMessage<ActorDiedError>(service.Task<&Service::Add>().Remote(1)),
              HasSubstr("stopped by ExitActor"));
}

TEST_F(OneNode, ShorterTimeoutOfASecondStopKillsTheDestructor) {
  const StderrCapture captured;
  const ServiceHandle service = Actor<Service>().Remote(1);
  const FileBarrier destructor = FileBarrier::Create();
  CallMethod<&Service::BlockDestructor>(service, destructor);
  std::thread first_stop([&] { StopActor(service); });
  const int pid = destructor.AwaitRecord();
  StopActor(service, 0s);
  first_stop.join();
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(pid), false);
  EXPECT_THAT_WITHIN_TIMEOUT(captured.ReadText(),
                             HasSubstr("StopActor's timeout, before its destructor"));
}

struct EndlessProducer {
  Generator<int> Produce() const {
    for (int index = 0;; ++index) co_yield index;
  }
};

TEST_F(Scenario, StopBehindAnUnreadStreamWarnsAndEndsWithTheStream) {
  SetEnvironmentVariable("TENURE_CONFIG_DEADLOCK_WARNING_DELAY", "100ms");
  const StderrCapture captured;
  Start();
  const auto producer = Actor<EndlessProducer>().Remote();
  std::optional stream(producer.Task<&EndlessProducer::Produce>().MaxBuffered(1).Remote());
  EXPECT_TRUE(stream->Next(kTestTimeout).has_value());
  std::thread stop([&] { StopActor(producer); });
  EXPECT_THAT_WITHIN_TIMEOUT(captured.ReadText(), HasSubstr("StopActor has no timeout"));
  stream.reset();
  stop.join();
}

TEST_F(OneNode, ActorThatCrashesWhileStoppingIsNotRestarted) {
  const ServiceHandle service = Actor<Service>().Name("service").MaxRestarts(-1).Remote(1);
  const FileBarrier barrier = FileBarrier::Create();
  const auto running = service.Task<&Service::WaitAtBarrier>().Remote(barrier);
  const int pid = barrier.AwaitRecord();
  std::thread stop([&] { StopActor(service); });
  EXPECT_THAT_WITHIN_TIMEOUT(IsNamed<Service>("service"), false);
  KillProcess(pid);
  stop.join();
  EXPECT_THROW(Await(running), ActorDiedError);
  EXPECT_THAT(GetErrorMessage<ActorDiedError>(service.Task<&Service::Add>().Remote(1)),
              HasSubstr("not restarted"));
}

TEST_F(OneNode, ExitActorFinishesQueuedCalls) {
  const ServiceHandle service = Actor<Service>().Remote(1);
  const FileBarrier barrier = FileBarrier::Create();
  service.Task<&Service::WaitAtBarrier>().Remote(barrier);
  const auto exited = service.Task<&Service::Exit>().Remote();
  ObjectRef<int> last;
  for (int i = 0; i < kQueuedCallCount; ++i) last = service.Task<&Service::Add>().Remote(1);
  barrier.Open();
  EXPECT_EQ(Await(exited), 1);
  EXPECT_EQ(Await(last), kQueuedCallCount);
  EXPECT_THAT_WITHIN_TIMEOUT(GetDestroyedVersions(), ElementsAre(1));
}

struct SelfStopper {
  void StopSelf() const { StopActor(GetCurrentActor<SelfStopper>(), kTestTimeout); }
  void ExitAfter(const FileBarrier& barrier) const {
    barrier.ArriveAndWait();
    detail::ExitCurrentActor({.finish_queued_calls = false});
  }
  void RequestOtherClass() const { GetCurrentActor<Service>(); }
};

TEST_F(OneNode, ActorCanStopItselfAndDiscardItsQueuedCalls) {
  const auto stopper = Actor<SelfStopper>().Remote();
  CallMethod<&SelfStopper::StopSelf>(stopper);
  EXPECT_THROW(CallMethod<&SelfStopper::StopSelf>(stopper), ActorDiedError);

  const auto discarder = Actor<SelfStopper>().Remote();
  const FileBarrier barrier = FileBarrier::Create();
  const auto running = discarder.Task<&SelfStopper::ExitAfter>().Remote(barrier);
  const auto queued = discarder.Task<&SelfStopper::StopSelf>().Remote();
  barrier.Open();
  EXPECT_NO_THROW(Await(running));
  EXPECT_THROW(Await(queued), ActorDiedError);
}

void ExitOutsideActor() { ExitActor(); }

TEST_F(OneNode, GetCurrentActorIsCountedAndChecked) {
  ServiceHandle service = Actor<Service>().Remote(1);
  ServiceHandle self = CallMethod<&Service::GetSelf>(service);
  EXPECT_EQ(self, service);
  service.Reset();
  EXPECT_EQ(CallMethod<&Service::GetVersion>(self), 1);
  self.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(GetDestroyedVersions(), ElementsAre(1));

  EXPECT_THROW(GetCurrentActor<Service>(), UsageError);
  EXPECT_THROW(StopActor(ServiceHandle(), 1s), UsageError);
  EXPECT_THAT(GetErrorMessage<TaskError>(Task<ExitOutsideActor>().Remote()),
              HasSubstr("ExitActor was called outside an actor"));
  const auto other = Actor<SelfStopper>().Remote();
  EXPECT_THAT(GetErrorMessage<TaskError>(other.Task<&SelfStopper::RequestOtherClass>().Remote()),
              HasSubstr("in an actor of the class tenure::scenarios::SelfStopper"));
}

// Each link borrows the earlier ones, so the end of the job destroys one in each round.
class ChainLink {
 public:
  ChainLink(FileBarrier barrier, std::vector<ActorHandle<ChainLink>> earlier)
      : barrier_(std::move(barrier)), earlier_(std::move(earlier)) {}
  // It runs for less than the destructor timeout, but two in a row do not.
  ~ChainLink() {
    barrier_.Record(0);
    std::this_thread::sleep_for(700ms);
    barrier_.Record(1);
  }
  void Ping() const {}

 private:
  FileBarrier barrier_;
  std::vector<ActorHandle<ChainLink>> earlier_;
};

TEST_F(Scenario, AllRoundsOfActorDestructionShareOneDeadline) {
  SetEnvironmentVariable("TENURE_CONFIG_ACTOR_DESTRUCTOR_TIMEOUT", "1s");
  SetEnvironmentVariable("TENURE_CONFIG_SHUTDOWN_STALL_TIMEOUT", "1s");
  Start();
  const FileBarrier barrier = FileBarrier::Create();
  std::vector<ActorHandle<ChainLink>> links;
  for (int i = 0; i < 5; ++i) {
    links.push_back(Actor<ChainLink>().Remote(barrier, links));
    CallMethod<&ChainLink::Ping>(links.back());
  }
  ShutdownRuntime();
  // After the deadline, the end of the job destroys the remaining links concurrently.
  EXPECT_THAT(::testing::PrintToString(barrier.ReadRecords()), HasSubstr("0, 0"));
}

}  // namespace
}  // namespace tenure::scenarios
