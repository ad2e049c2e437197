// Complete programs, for scenarios that observe a driver's startup and exit. argv[1] selects one.

#include <tenure/tenure.h>

#include <iostream>
#include <map>

#include "tests/support/tasks/test_tasks.h"

namespace tenure::scenarios {
namespace {

// They are destroyed after main has returned.
DataRef global_ref;
Data global_array;
ActorHandle<RefHolder> global_actor;
ObjectRef<int> global_pending;

int StoreRefsInGlobals() {
  global_ref = PutData(1, kLarge);
  global_array = Await(global_ref);
  global_actor = Actor<RefHolder>().Remote(global_ref);
  CallMethod<&RefHolder::RetainRef>(global_actor, PutData(2, kSmall));
  const auto running = FileBarrier::Create();
  for (int i = 0; i < 10; ++i) global_pending = Task<ReadAfter>().Remote(running, global_ref);
  running.AwaitRecord();
  return 0;
}

int CallExitWithTheRuntimeAlive() { std::exit(StoreRefsInGlobals()); }

void PrintToBothStreams() {
  std::cout << "to standard output\n";
  std::cerr << "to standard error\n";
}

int PrintFromATask() {
  RunTask<PrintToBothStreams>();
  return 0;
}

// Keeps a task, an actor and spilling in progress until it is killed.
int SpillForever() {
  StoreRefsInGlobals();
  while (true) PutMany(3 * kStoreBytes / kLarge, kLarge);
}

// Prints what the defaults allow, under a limit of one CPU and 512 MiB.
int ProbeDefaults() {
  const auto report = [](const char* what, const auto& action) {
    try {
      action();
      std::cout << what << ": yes\n";
    } catch (const UnschedulableError&) {
      std::cout << what << ": no\n";
    } catch (const ObjectStoreFullError&) {
      std::cout << what << ": no\n";
    }
  };
  report("1 CPU", [] { Await(Task<Echo>().Cpus(1).Remote(1)); });
  report("2 CPUs", [] { Await(Task<Echo>().Cpus(2).Remote(1)); });
  report("140 MiB", [] { RunTask<GetSeed>(PutData(1, 140 * kMiB)); });
  report("170 MiB", [] { RunTask<GetSeed>(PutData(1, 170 * kMiB)); });
  return ReadSeeds(PutMany(40, 16 * kMiB)) == MakeSequence(40) ? 0 : 1;
}

// Under the same limits, a task allocates 1 GiB, and then the cluster must still work.
int ExhaustMemory() {
  try {
    Await(Task<MakeText>().MaxRetries(0).Remote(1, 1024 * kMiB));
  } catch (const WorkerCrashedError& error) {
    std::cout << error.what() << '\n';
  }
  return RunTask<Echo>(0);
}

// These three need a started cluster with a node that has the resource "b".

int PrintFromRemoteTask() {
  Await(Task<PrintToBothStreams>().Resource("b", 1).Remote());
  return 0;
}

int PublishAndExit() {
  const DataRef remote_ref = Task<MakeData>().Resource("b", 1).Remote(4, kLarge);
  const auto inner = Put(RefContainer{.refs = {PutData(3, kLarge), remote_ref}});
  Publish("nested", Put(RefContainer{.refs = {PutData(2, kSmall)},
                                     .containers = {inner},
                                     .padding = MakeText(1, kLarge)}));
  const auto counter = Actor<Counter>().Name("survivor").Detached().Resource("b", 1).Remote();
  return CallMethod<&Counter::Next>(counter) == 1 ? 0 : 1;
}

int RetainRefsOnRemoteNode() {
  const auto holder = Actor<RefHolder>().Resource("b", 1).Remote(PutData(1, kLarge));
  CallMethod<&RefHolder::ReadRefs>(holder);
  const DataRef remote_ref = CallMethod<&RefHolder::PutAndRetain>(holder, 2, kLarge);
  return CallMethod<&RefHolder::WaitAtBarrier>(holder, FileBarrier::CreateNamed("holding"));
}

struct Mode {
  int (*run)();
  Options options;
};

int Main(int argc, char** argv) {
  if (IsWorker()) RunWorker();
  const Options small{.num_cpus = 2, .object_store_bytes = kStoreBytes};
  Options spilling = small;
  spilling.spill_dir = GetScratchDirectory() / "spill";
  const std::map<std::string, Mode> modes{
      {"globals", {StoreRefsInGlobals, small}},   {"exit", {CallExitWithTheRuntimeAlive, small}},
      {"print", {PrintFromATask, small}},         {"spill", {SpillForever, spilling}},
      {"defaults", {ProbeDefaults, {}}},          {"exhaust", {ExhaustMemory, {}}},
      {"print far", {PrintFromRemoteTask, {}}},   {"publish", {PublishAndExit, {}}},
      {"hold far", {RetainRefsOnRemoteNode, {}}},
  };
  const Mode& mode = modes.at(argc == 2 ? argv[1] : "");
  const auto runtime = Init(argc, argv, mode.options);
  return mode.run();
}

}  // namespace
}  // namespace tenure::scenarios

int main(int argc, char** argv) { return tenure::scenarios::Main(argc, argv); }
