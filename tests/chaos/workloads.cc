#include "tests/chaos/workloads.h"

#include <tenure/tenure.h>

#include <array>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "tests/chaos/async_workload.h"
#include "tests/chaos/call_option_workloads.h"
#include "tests/chaos/gang_workload.h"
#include "tests/chaos/scheduling_workload.h"
#include "tests/chaos/service_workload.h"
#include "tests/chaos/stream_workload.h"
#include "tests/chaos/words.h"

namespace tenure::chaos {
namespace {

Words MakeNextWords(const Words& previous, std::uint64_t seed) {
  CheckResult(Matches(previous, seed), "a task got wrong bytes");
  return MakeWords(seed + 1);
}

void RunChain(std::uint64_t seed) {
  constexpr int kLength = 8;
  ObjectRef<Words> last = Put(MakeWords(seed));
  for (int i = 0; i < kLength; ++i) {
    last = Task<MakeNextWords>().MaxRetries(kUnlimited).Remote(last, seed + i);
  }
  CheckResult(Matches(Get(last, kRoundTimeout), seed + kLength), "a chain ended in wrong bytes");
}

std::vector<Words> MakeArrays(std::uint64_t seed, int count) {
  std::vector<Words> arrays;
  arrays.reserve(count);
  for (int i = 0; i < count; ++i) arrays.push_back(MakeWords(seed + i));
  return arrays;
}

bool AllMatch(const std::vector<Words>& arrays, std::uint64_t seed) {
  for (const Words& words : arrays) {
    if (!Matches(words, seed)) return false;
    ++seed;
  }
  return true;
}

bool SplitAndJoin(std::uint64_t seed, int depth) {
  constexpr int kParts = 3;
  const auto parts = Task<MakeArrays>().MaxRetries(kUnlimited).Returns(kParts).Remote(seed, kParts);
  const auto joined = Task<AllMatch>().MaxRetries(kUnlimited).Remote(parts, seed);
  return Get(joined) &&
         (depth == 0 ||
          Get(Task<SplitAndJoin>().MaxRetries(kUnlimited).Remote(seed + 1, depth - 1)));
}

void RunNestedTasks(std::uint64_t seed) {
  CheckResult(Get(Task<SplitAndJoin>().MaxRetries(kUnlimited).Remote(seed, 1), kRoundTimeout),
              "a nested task got wrong bytes");
}

using Pair = std::array<ObjectRef<Words>, 2>;

ObjectRef<Pair> PutPair(const ObjectRef<Words>& borrowed, std::uint64_t seed) {
  return Put(Pair{borrowed, Put(MakeWords(seed + 1))});
}

// Both of the task's own Puts must outlive its process, and so must the ref that it borrowed.
void RunOwnershipTransfer(std::uint64_t seed) {
  const auto result = Task<PutPair>().MaxRetries(kUnlimited).Remote(Put(MakeWords(seed)), seed);
  const Pair pair = Get(Get(result, kRoundTimeout), kRoundTimeout);
  CheckResult(Matches(Get(pair[0], kRoundTimeout), seed), "a relayed ref has wrong bytes");
  CheckResult(Matches(Get(pair[1], kRoundTimeout), seed + 1),
              "a transferred value has wrong bytes");
}

class RefStore {
 public:
  void RetainRef(std::uint64_t seed, ObjectRef<Words> ref) { refs_[seed] = std::move(ref); }

  // False if the ref was lost with an earlier process of this actor.
  bool CheckRef(std::uint64_t seed) {
    const auto entry = refs_.extract(seed);
    if (entry) CheckResult(Matches(Get(entry.mapped()), seed), "a retained ref has wrong bytes");
    return !entry.empty();
  }

  void CheckOrder(int number) {
    CheckResult(number > last_number_, "an actor's calls ran twice or out of order");
    last_number_ = number;
  }

 private:
  std::map<std::uint64_t, ObjectRef<Words>> refs_;
  int last_number_ = -1;
};

template <class T>
void GetUnlessActorDied(const ObjectRef<T>& ref) {
  try {
    Get(ref, kRoundTimeout);
  } catch (const ActorDiedError&) {
    // The calls of a killed actor may fail.
  }
}

void ForwardRef(const ActorHandle<RefStore>& ref_store, std::uint64_t seed,
                const ObjectRef<Words>& ref) {
  GetUnlessActorDied(ref_store.Task<&RefStore::RetainRef>().Remote(seed, ref));
}

// Once ForwardRef has returned or died, only the actor's borrow keeps each value alive.
void RunBorrowing(std::uint64_t seed) {
  constexpr int kValues = 6;
  const auto ref_store = Actor<RefStore>().MaxRestarts(kUnlimited).Remote();
  std::vector<ObjectRef<void>> calls;
  for (int i = 0; i < kValues; ++i) {
    Get(Task<ForwardRef>()
            .MaxRetries(kUnlimited)
            .Remote(ref_store, seed + i, Put(MakeWords(seed + i))),
        kRoundTimeout);
    for (int j = 0; j < 10; ++j) {
      calls.push_back(ref_store.Task<&RefStore::CheckOrder>().Remote((10 * i) + j));
    }
  }
  for (int i = 0; i < kValues; ++i) {
    GetUnlessActorDied(ref_store.Task<&RefStore::CheckRef>().Remote(seed + i));
  }
  for (const ObjectRef<void>& call : calls) GetUnlessActorDied(call);
}

void RunCancellation(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<ObjectRef<Words>> results;
  std::vector<bool> cancelled;
  for (int i = 0; i < 20; ++i) {
    results.push_back(Task<MakeWords>().MaxRetries(kUnlimited).Remote(seed + i));
    cancelled.push_back(random() % 4 == 0);
    if (!cancelled.back()) continue;
    if (random() % 8 == 0) {
      Cancel(results.back(), Force{});
    } else {
      Cancel(results.back());
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    try {
      CheckResult(Matches(Get(results[i], kRoundTimeout), seed + i),
                  "a task's result has wrong bytes");
    } catch (const TaskCancelledError&) {
      CheckResult(cancelled[i], "a task failed as cancelled, but only other tasks were cancelled");
    }
  }
}

constexpr std::array kWorkloads{
    Workload{"async tasks", &RunAsyncTasks, false},
    Workload{"async actor", &RunAsyncActor, false},
    Workload{"call options", &RunCallOptions, false},
    Workload{"method retries", &RunMethodRetries, false},
    Workload{"chain", &RunChain, false},
    Workload{"constrained tasks", &RunConstrainedTasks, false},
    Workload{"streams", &RunStreams, false},
    Workload{"nested tasks", &RunNestedTasks, false},
    Workload{"ownership transfer", &RunOwnershipTransfer, true},
    Workload{"service upgrade", &RunServiceUpgrade, false},
    Workload{"gang", &RunGang, false},
    Workload{"borrowing", &RunBorrowing, false},
    Workload{"cancellation", &RunCancellation, false},
};

}  // namespace

std::span<const Workload> GetWorkloads() { return kWorkloads; }

}  // namespace tenure::chaos
