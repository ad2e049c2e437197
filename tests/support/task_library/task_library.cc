// A task library that tests load with LoadTaskLibrary, and call through dlsym.

#include "tests/support/task_library/task_library.h"

#include <tenure/tenure.h>

#include <cstdlib>

namespace tenure::scenarios {
namespace {

const int kSetenvStatus = setenv(kTaskLibraryLoadedVariable, "1", /*replace=*/1);

int Triple(int value) { return (3 * value) + kSetenvStatus; }

struct Tripler {
  [[nodiscard]] int Run(int value) const { return Get(Task<Triple>().Remote(value)); }
  void Crash() const { std::_Exit(1); }
};

ObjectRef<int> SubmitTriple(int value, const std::string& node) {
  return Task<Triple>().Resource(node, 1).Remote(value);
}

void CreateDetachedTripler() {
  Actor<Tripler>().Name("tripler").Detached().MaxRestarts(1).Remote();
}

ObjectRef<int> CallTripler(int value) {
  return GetActor<Tripler>("tripler").Task<&Tripler::Run>().Remote(value);
}

ObjectRef<void> CrashTripler() {
  return GetActor<Tripler>("tripler").Task<&Tripler::Crash>().Remote();
}

ObjectRef<std::string> CallGreeter(const ActorHandle<Greeter>& greeter, bool says_hello) {
  if (says_hello) return greeter.Task<&Greeter::SayHello>().Remote();
  return greeter.Task<&Greeter::SayGoodbye>().Remote();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const TaskLibraryApi kTaskLibraryApi{
    &SubmitTriple, &CreateDetachedTripler, &CallTripler, &CrashTripler, &CallGreeter};

}  // namespace tenure::scenarios
