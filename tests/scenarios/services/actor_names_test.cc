// GetIfExists, ReplaceExisting and namespaces.

#include <thread>

#include "tests/scenarios/services/service.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

// The parameter says whether the actors are detached.
class NamedService : public OneNode, public ::testing::WithParamInterface<bool> {
 protected:
  static ActorBuilder<Service> MakeBuilder() {
    return Actor<Service>().Name("service").Detached(GetParam());
  }
};
INSTANTIATE_TEST_SUITE_P(, NamedService, ::testing::Bool());

// Each instance is a process of its own.
struct Racer {
  [[nodiscard]] ServiceHandle GetOrCreate(const FileBarrier& start, bool detached) const {
    start.ArriveAndWait();
    return Actor<Service>().Name("service").Detached(detached).GetIfExists().Remote(1);
  }
};

TEST_P(NamedService, RacingProcessesGetOneActor) {
  constexpr int kRacerCount = 4;
  const FileBarrier start = FileBarrier::Create();
  std::vector<ActorHandle<Racer>> racers;
  std::vector<ObjectRef<ServiceHandle>> results;
  for (int i = 0; i < kRacerCount; ++i) {
    racers.push_back(Actor<Racer>().Remote());
    results.push_back(racers.back().Task<&Racer::GetOrCreate>().Remote(start, GetParam()));
  }
  start.AwaitRecord(kRacerCount - 1);
  start.Open();
  const std::vector<ServiceHandle> handles = Await(results);
  EXPECT_THAT(handles, Each(handles.front()));
  StopActor(handles.front(), kTestTimeout);
  EXPECT_THAT(GetDestroyedVersions(), ElementsAre(1));
}

TEST_P(NamedService, GetIfExistsChecksTheClassAndSkipsADeadActor) {
  const ServiceHandle first = MakeBuilder().GetIfExists().Remote(1);
  EXPECT_EQ(MakeBuilder().GetIfExists().Remote(2), first);
  EXPECT_THROW(Actor<Counter>().Name("service").GetIfExists().Remote(), TypeMismatchError);
  EXPECT_THROW(MakeBuilder().Remote(2), detail::NameTakenError);
  Kill(first);
  const ServiceHandle second = MakeBuilder().GetIfExists().Remote(3);
  EXPECT_EQ(CallMethod<&Service::GetVersion>(second), 3);
  Kill(second);
}

TEST_P(NamedService, ReplacementTakesTheNameOnlyOnceConstructed) {
  ServiceHandle old_service = MakeBuilder().ReplaceExisting().Remote(1);
  const FileBarrier constructor = FileBarrier::Create();
  const ServiceHandle new_service = MakeBuilder().ReplaceExisting().Remote(2, constructor);
  constructor.AwaitRecord();
  EXPECT_EQ(GetNamedVersion("service"), 1);
  constructor.Open();
  EXPECT_EQ(CallMethod<&Service::GetVersion>(new_service), 2);
  EXPECT_EQ(GetNamedVersion("service"), 2);

  const int old_pid = CallMethod<&Service::GetPid>(old_service);
  old_service.Reset();
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(old_pid), false);
  EXPECT_THAT(GetDestroyedVersions(), ElementsAre(1));
  EXPECT_EQ(GetNamedVersion("service"), 2);
  Kill(new_service);
}

TEST_P(NamedService, FailedConstructorLeavesTheOldActor) {
  const ServiceHandle old_service = MakeBuilder().Remote(1);
  const ServiceHandle broken = MakeBuilder().ReplaceExisting().Remote(-1);
  EXPECT_THAT(GetErrorMessage<ActorDiedError>(broken.Task<&Service::GetVersion>().Remote()),
              HasSubstr("a negative version"));
  EXPECT_EQ(GetNamedVersion("service"), 1);
  Kill(old_service);
}

TEST_P(NamedService, NoLookupFailsWhileTheOnlyHandleIsReassigned) {
  constexpr int kLastVersion = 5;
  ServiceHandle service = MakeBuilder().Remote(0);
  std::thread client([] {
    for (int version = 0; version != kLastVersion;) {
      const int previous = version;
      ASSERT_NO_THROW(version = GetNamedVersion("service"));
      EXPECT_GE(version, previous);
    }
  });
  for (int version = 1; version <= kLastVersion; ++version) {
    service = MakeBuilder().ReplaceExisting().Remote(version);
    EXPECT_EQ(CallMethod<&Service::GetVersion>(service), version);
  }
  client.join();
  EXPECT_THAT_WITHIN_TIMEOUT(GetDestroyedVersions(), SizeIs(kLastVersion));
  Kill(service);
}

TEST_F(OneNode, DiscardedReplacementLeavesTheOldActorAndWarns) {
  const StderrCapture captured;
  const ServiceHandle service = Actor<Service>().Name("service").Remote(1);
  Actor<Service>().Name("service").ReplaceExisting().Remote(2, FileBarrier::Create());
  EXPECT_THAT_WITHIN_TIMEOUT(captured.ReadText(), HasSubstr("the old actor keeps the name"));
  EXPECT_EQ(GetNamedVersion("service"), 1);
}

TEST_F(OneNode, RestartDoesNotTakeALostNameBack) {
  const ServiceHandle first = Actor<Service>().Name("service").Remote(1);
  const auto builder = Actor<Service>().Name("service").ReplaceExisting().MaxRestarts(1);
  const ServiceHandle second = builder.Remote(2);
  const int second_pid = CallMethod<&Service::GetPid>(second);
  const ServiceHandle third = builder.Remote(3);
  EXPECT_EQ(CallMethod<&Service::GetVersion>(third), 3);
  detail::KillActorAllowingRestart(detail::PrivateAccess::GetHandle(second));
  EXPECT_NE(CallMethod<&Service::GetPid>(second), second_pid);
  EXPECT_EQ(GetNamedVersion("service"), 3);

  detail::KillActorAllowingRestart(detail::PrivateAccess::GetHandle(second));
  EXPECT_THROW(CallMethod<&Service::GetPid>(second), ActorDiedError);
}

TEST_F(OneNode, InvalidNameOptionsAreUsageErrors) {
  EXPECT_THAT(GetThrownMessage<UsageError>([] { Actor<Service>().GetIfExists().Remote(1); }),
              HasSubstr("GetIfExists needs a Name"));
  EXPECT_THAT(GetThrownMessage<UsageError>([] { Actor<Service>().ReplaceExisting().Remote(1); }),
              HasSubstr("ReplaceExisting needs a Name"));
  EXPECT_THAT(GetThrownMessage<UsageError>(
                  [] { Actor<Service>().Name("a").GetIfExists().ReplaceExisting().Remote(1); }),
              HasSubstr("\"a\" has both"));
  ShutdownRuntime();
  EXPECT_THAT(
      GetThrownMessage<UsageError>([this] { Start({.name_space = std::string(5000, 'x')}); }),
      HasSubstr("at most 4096 bytes, and this one has 5000"));
}

struct NameReader {
  [[nodiscard]] int ReadSetting() const { return Get(Lookup<int>("setting")); }
};

int ReadSettingInTask() { return NameReader().ReadSetting(); }

TEST_F(SeveralJobs, NamespacesScopeNamesAndSurviveAGcsRestart) {
  const std::vector<std::string> name_spaces{"", "blue", "green"};
  AddNode("second");
  for (int i = 0; i < std::ssize(name_spaces); ++i) {
    StartNextJob(name_spaces[i]);
    EXPECT_FALSE(IsNamed<NameReader>("reader"));
    EXPECT_THROW(Lookup<int>("setting"), NotFoundError);
    Publish("setting", Put(i));
    Actor<NameReader>().Name("reader").Detached().Remote();
  }
  EXPECT_THAT(RunTenure({"kept"}), HasSubstr("reader (namespace blue)"));
  EXPECT_THAT(detail::ListActorsInAllNamespaces(), SizeIs(3));
  EXPECT_EQ(detail::ListActorsInNamespace(std::nullopt).at(0).name_space, "green");
  EXPECT_EQ(detail::FindActorInfo("reader", "blue", CallSite()).class_name,
            "tenure::scenarios::NameReader");
  KillGcs();
  RestartGcs();
  for (int i = 0; i < std::ssize(name_spaces); ++i) {
    StartNextJob(name_spaces[i]);
    EXPECT_EQ(Await(TaskOnNode<ReadSettingInTask>("second").Remote()), i);
    const auto reader = GetActor<NameReader>("reader");
    EXPECT_EQ(CallMethod<&NameReader::ReadSetting>(reader), i);
    Kill(reader);
    Unpublish("setting");
  }
  EXPECT_THAT(GetThrownMessage<NotFoundError>([] { Lookup<int>("setting"); }),
              HasSubstr("\"setting\" in the namespace \"green\""));
}

ServiceHandle CreateDetachedReplacement(int version) {
  return Actor<Service>().Name("service").Detached().ReplaceExisting().Remote(version);
}

TEST_F(SeveralJobs, DetachedActorIsReplacedAfterItsReplacerHasExited) {
  CreateDetachedReplacement(1);
  StartNextJob();
  const FileBarrier constructor = FileBarrier::Create();
  Actor<Service>().Name("service").Detached().ReplaceExisting().Remote(2, constructor);
  StartNextJob();
  EXPECT_EQ(GetNamedVersion("service"), 1);
  constructor.Open();
  EXPECT_THAT_WITHIN_TIMEOUT(GetDestroyedVersions(), ElementsAre(1));

  // A replacement that is not detached releases a detached actor too.
  const ServiceHandle owned = Actor<Service>().Name("service").ReplaceExisting().Remote(3);
  EXPECT_THAT_WITHIN_TIMEOUT(GetDestroyedVersions(), ElementsAre(1, 2));
  EXPECT_THAT(RunTenure({"kept"}), HasSubstr("no actor is detached"));
}

}  // namespace
}  // namespace tenure::scenarios
