#include <gmock/gmock.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <tenure/tenure.h>

#include <csignal>
#include <thread>

#include "tests/support/scenario/scenario.h"

namespace {

// Started nodes are daemons, which would outlive a test that is interrupted or times out.
void KillDescendantsOnInterrupt() {
  static sem_t interrupted;
  sem_init(&interrupted, 0, 0);
  for (int signal : {SIGHUP, SIGINT, SIGTERM}) {
    static_cast<void>(std::signal(signal, [](int) { sem_post(&interrupted); }));
  }
  std::thread([] {
    while (sem_wait(&interrupted) != 0) continue;
    tenure::scenarios::KillDescendants();
    _exit(1);
  }).detach();
}

}  // namespace

int main(int argc, char** argv) {
  if (tenure::IsWorker()) tenure::RunWorker();

  // Many tasks crash on purpose.
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);

  KillDescendantsOnInterrupt();

  ::testing::InitGoogleMock(&argc, argv);
  tenure::scenarios::Scenario::SetArguments(argc, argv);
  return RUN_ALL_TESTS();
}
