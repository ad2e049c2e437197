// LoadTaskLibrary, and Methods, for which the library is another program.

#include "tests/support/task_library/task_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/scenarios/services/service.h"
#include "tests/support/scenario/stderr_capture.h"

namespace tenure::scenarios {
namespace {

namespace fs = std::filesystem;

// Workers of a started cluster do not inherit the variable from this process.
bool IsLibraryLoaded() { return std::getenv(kTaskLibraryLoadedVariable) != nullptr; }

struct LibraryProbe {
  [[nodiscard]] bool IsLoaded() const { return IsLibraryLoaded(); }
  void Load(const fs::path& path) const { LoadTaskLibrary(path); }
};

class TaskLibrary : public SeveralJobs {
 protected:
  static const TaskLibraryApi& LoadApi(const fs::path& path) {
    LoadTaskLibrary(path);
    return OpenApi(path);
  }
  static const TaskLibraryApi& OpenApi(const fs::path& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW);
    return *static_cast<const TaskLibraryApi*>(dlsym(library, "kTaskLibraryApi"));
  }
  static fs::path CopyLibrary() {
    fs::path copy = GetScratchDirectory() / "copy.so";
    fs::copy_file(TENURE_TASK_LIBRARY, copy);
    return copy;
  }

  void TearDown() override {
    unsetenv(kTaskLibraryLoadedVariable);
    SeveralJobs::TearDown();
  }
};

TEST_F(TaskLibrary, ReachesRunningWorkersOnEveryNodeButNoOtherJob) {
  AddNode("second");
  Actor<LibraryProbe>().Name("other_job").Detached().Remote();
  StartNextJob();
  const auto actor = ActorOnNode<LibraryProbe>("second").Remote();
  const auto detached = Actor<LibraryProbe>().Detached().Remote();
  EXPECT_FALSE(CallMethod<&LibraryProbe::IsLoaded>(actor));
  EXPECT_FALSE(CallMethod<&LibraryProbe::IsLoaded>(detached));
  EXPECT_FALSE(Await(TaskOnNode<IsLibraryLoaded>("second").Remote()));

  const TaskLibraryApi& api = LoadApi(TENURE_TASK_LIBRARY);
  LoadTaskLibrary(TENURE_TASK_LIBRARY);
  EXPECT_EQ(Await(api.submit_triple(1, "head")), 3);
  EXPECT_EQ(Await(api.submit_triple(2, "second")), 6);
  EXPECT_TRUE(CallMethod<&LibraryProbe::IsLoaded>(actor));
  EXPECT_TRUE(CallMethod<&LibraryProbe::IsLoaded>(detached));
  const auto other_job = GetActor<LibraryProbe>("other_job");
  EXPECT_FALSE(CallMethod<&LibraryProbe::IsLoaded>(other_job));
  Kill(other_job);
  Kill(detached);
}

TEST_F(TaskLibrary, IsLoadedByADetachedActorThatRestartsAfterItsJob) {
  const TaskLibraryApi& api = LoadApi(TENURE_TASK_LIBRARY);
  api.create_detached_tripler();
  StartNextJob();
  EXPECT_EQ(Await(api.call_tripler(1)), 3);
  EXPECT_THROW(Await(api.crash_tripler()), ActorDiedError);
  EXPECT_EQ(Await(api.call_tripler(2)), 6);
  detail::KillActor(detail::FindActorInfo("tripler", std::nullopt, CallSite()).handle);
}

TEST_F(TaskLibrary, LoadedInAWorkerReachesTheDriversLaterTasks) {
  CallMethod<&LibraryProbe::Load>(Actor<LibraryProbe>().Remote(), fs::path(TENURE_TASK_LIBRARY));
  EXPECT_TRUE(RunTask<IsLibraryLoaded>());
}

TEST_F(TaskLibrary, MissingOrChangedFileFailsOnlyTheLibrarysTasks) {
  const StderrCapture captured;
  const fs::path copy = CopyLibrary();
  const TaskLibraryApi& api = LoadApi(copy);
  fs::remove(copy);
  EXPECT_THAT(GetErrorMessage<UsageError>(api.submit_triple(1, "head")),
              AllOf(HasSubstr(copy.string()), HasSubstr("No such file")));
  EXPECT_EQ(RunTask<Echo>(1), 1);
  EXPECT_THAT_WITHIN_TIMEOUT(captured.ReadText(), HasSubstr("runs without a library of its job"));

  std::ofstream(CopyLibrary(), std::ios::app) << "another build";
  EXPECT_THAT(GetErrorMessage<UsageError>(api.submit_triple(1, "head")), HasSubstr("it differs"));
  EXPECT_THAT(GetThrownMessage<UsageError>([&] { LoadTaskLibrary(copy); }),
              HasSubstr("has loaded another build from that path"));

  fs::remove(copy);
  CopyLibrary();
  EXPECT_EQ(Await(api.submit_triple(1, "head")), 3);
}

TEST_F(TaskLibrary, MethodsRegistersWhatOnlyOtherCodeCalls) {
  const TaskLibraryApi& api = OpenApi(TENURE_TASK_LIBRARY);  // in this process only
  const auto greeter = Actor<Greeter>().Methods<&Greeter::SayHello>().Remote();
  EXPECT_EQ(Await(api.call_greeter(greeter, /*says_hello=*/true)), "hello");
  EXPECT_THAT(GetErrorMessage<UsageError>(api.call_greeter(greeter, /*says_hello=*/false)),
              AllOf(HasSubstr("Greeter::SayGoodbye"), HasSubstr("Methods<")));
}

TEST_F(OneNode, InvalidTaskLibraryIsAUsageError) {
  const fs::path text_file = GetScratchDirectory() / "text.so";
  const auto get_error = [](const fs::path& path) {
    return GetThrownMessage<UsageError>([&] { LoadTaskLibrary(path); });
  };
  EXPECT_THAT(get_error(text_file), HasSubstr("text.so\": No such file"));
  std::ofstream(text_file) << std::string(100, 'x');
  EXPECT_THAT(get_error(text_file), HasSubstr("invalid ELF header"));
  EXPECT_THAT(get_error(GetScratchDirectory()), HasSubstr("not a regular file"));
  EXPECT_THAT(get_error(""), HasSubstr("Cannot load the task library \"\""));
  EXPECT_EQ(RunTask<Echo>(1), 1);
}

}  // namespace
}  // namespace tenure::scenarios
