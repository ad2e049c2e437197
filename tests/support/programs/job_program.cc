// A driver for the tests in tests/scenarios/workers. Its argument selects the mode.

#include <tenure/tenure.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>

namespace {

std::string DescribeSelf() {
  std::string name;
  std::ifstream("/proc/self/comm") >> name;
  const char* forwarded_value = std::getenv("FORWARDED");
  return name + " " + std::filesystem::current_path().filename().string() + " " +
         (forwarded_value != nullptr ? forwarded_value : "-");
}

std::string ReadVariable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

void PrintLines(int line_count) {
  for (int i = 0; i < line_count; ++i) std::fprintf(stderr, "%099d\n", i);
  std::fputs("no newline", stderr);
}

void SleepForever() {
  while (true) pause();
}

void RegisterHangingExitHandler() { std::atexit(SleepForever); }

class FaultyDestructor {
 public:
  explicit FaultyDestructor(bool hangs) : hangs_(hangs) {}
  ~FaultyDestructor() {
    if (hangs_) SleepForever();
    std::abort();
  }
  int GetPid() { return getpid(); }

 private:
  bool hangs_;
};

struct StatelessActor {
  int GetPid() { return getpid(); }
};

}  // namespace

int main(int argc, char** argv) {
  const std::string mode = argc > 1 ? argv[1] : "";
  const bool is_remote = std::getenv("TENURE_ADDRESS") != nullptr;
  if (!tenure::IsWorker()) setenv("FORWARDED", "hello", 1);
  const auto runtime =
      tenure::Init(argc, argv, {.resources = {{"slot", 1}}, .forward_env = {"FORWARDED"}});
  const char* resource = is_remote ? "remote" : "CPU";
  if (mode == "delete_executable") {
    std::filesystem::remove(argv[0]);
    std::cout << tenure::Get(tenure::Task<DescribeSelf>().Resource(resource, 1).Remote()) << '\n';
  } else if (mode == "print") {
    tenure::Get(tenure::Task<PrintLines>().Resource(resource, 1).Remote(50'000));
  } else if (mode == "print_and_continue") {
    tenure::Get(tenure::Task<PrintLines>().Resource(resource, 1).Remote(2000));
    tenure::Get(tenure::Task<DescribeSelf>().Resource(resource, 1).Remote());
    std::ofstream("continued") << '\n';
  } else if (mode == "print_forever") {
    while (true) tenure::Get(tenure::Task<PrintLines>().Resource(resource, 1).Remote(10));
  } else if (mode == "pwd") {
    std::cout << tenure::Get(tenure::Task<ReadVariable>().Resource(resource, 1).Remote("PWD"));
  } else if (mode == "thread_count") {
    std::cout << tenure::Get(tenure::Task<ReadVariable>().Remote("OMP_NUM_THREADS"));
  } else if (mode == "join") {
    tenure::Get(tenure::Put(1));
  } else if (mode == "hold_restartable_actor") {
    const auto actor =
        tenure::Actor<StatelessActor>().Resource(resource, 1).MaxRestarts(-1).Remote();
    std::cout << tenure::Get(actor.Task<&StatelessActor::GetPid>().Remote()) << '\n' << std::flush;
    SleepForever();
  } else if (mode == "hang_in_exit_handler") {
    tenure::Get(tenure::Task<RegisterHangingExitHandler>().Remote());
  } else if (mode.ends_with("_in_destructor")) {
    const auto actor = [&] {
      return tenure::Actor<FaultyDestructor>().Resource("slot", 1).Remote(mode.starts_with("hang"));
    };
    tenure::Get(actor().Task<&FaultyDestructor::GetPid>().Remote());
    // It can run only after the actor has released its resource.
    tenure::Get(tenure::Task<DescribeSelf>().Resource("slot", 1).Remote());
  }
}
