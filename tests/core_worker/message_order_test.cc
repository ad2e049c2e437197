// The ownership protocol under pseudorandom message orders.

#include "tests/core_worker/protocol_fixture.h"

namespace tenure::protocol_test {
namespace {

using std::chrono::microseconds;

constexpr sim::NetworkConditions kUnstableNetwork{.latency = microseconds(100),
                                                  .stall_odds = 4,
                                                  .stall = microseconds(3000),
                                                  .late_idle_odds = 3};

// Checks after every event that no object is freed while a live process has a handle to it.
void RunWithInvariantChecks(TestCluster& cluster, Duration time) {
  cluster.network.RunAllDeferred();
  for (const Time end = cluster.network.Now() + time; cluster.network.Step(end);) {
    for (const Worker* holder : cluster.workers) {
      if (!holder->alive()) continue;
      for (const ObjectId object : holder->handles()) {
        Worker& owner = **std::ranges::find(cluster.workers, GetOwnerId(object), &Worker::id);
        ASSERT_TRUE(!owner.alive() || owner.HasEntry(object))
            << object.Hex() << " was freed while " << sim::FormatProcessId(holder->id())
            << " held it";
      }
    }
  }
}

// Never nests a task's result in a value, because reference counting cannot free a cycle.
void RunRandomAction(TestCluster& cluster, std::set<ObjectId>& results, int& kills_left) {
  sim::Random& random = cluster.random;
  Worker& actor = *cluster.workers[random.Below(4)];
  Worker& peer = *cluster.workers[random.Below(4)];
  if (!actor.alive()) return;
  Ids refs;
  if (!actor.handles().empty()) refs.push_back(random.PickFrom(actor.handles()));
  const ValueContents contents{.refs = !refs.empty() && results.contains(refs[0]) ? Ids{} : refs,
                               .large = random.OneIn(2)};
  const std::uint32_t choice = random.Below(40);
  if (choice < 4) {
    actor.Put(contents);
  } else if (choice < 15) {
    actor.Send(peer, refs);
  } else if (choice < 18) {
    results.insert(actor.Call(peer, refs));
  } else if (choice < 23) {
    if (actor.running_count() != 0) actor.Return(contents);
  } else if (choice < 29 && !refs.empty()) {
    actor.Resolve(refs[0]);
    actor.Read(refs[0]);
  } else if (choice < 39 && !refs.empty()) {
    actor.Drop(refs[0]);
  } else if (choice == 39 && kills_left > 0) {
    --kills_left;
    actor.Kill(sim::FakeNetwork::Loss::kRandomSuffix);
  }
}

TEST(MessageOrder, NothingIsFreedEarlyOrLeaks) {
  for (std::uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    TestCluster cluster(seed, kUnstableNetwork);
    std::set<ObjectId> results;
    int kills_left = 2;
    for (int step = 0; step < 120; ++step) {
      RunRandomAction(cluster, results, kills_left);
      RunWithInvariantChecks(cluster, cluster.random.Skewed(microseconds(2000)));
    }
    EXPECT_EQ(cluster.DescribeLeaks(), "");
  }
}

TEST(MessageOrder, ObjectThatMovesAwayAndBackKeepsOnePin) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    TestCluster cluster(seed);
    const auto x = cluster.a.Put(MakeLarge("x"));
    cluster.BlockLink(cluster.remote_raylet, cluster.a);
    cluster.raylet.RequestMigration(x, cluster.remote_raylet);
    cluster.RunUntilIdle();
    cluster.remote_raylet.RequestMigration(x, cluster.raylet);
    cluster.UnblockLink(cluster.remote_raylet, cluster.a);
    cluster.RunUntilIdle();
    EXPECT_EQ(cluster.raylet.GetPinnedObjects(), Ids{x}) << seed;
    EXPECT_EQ(cluster.remote_raylet.GetPinnedObjects(), Ids{}) << seed;
    EXPECT_EQ(cluster.DescribeLeaks(), "");
  }
}

// Each of five callers returns the ref as soon as it has it, and then drops its handles.
void ReturnThroughChain(TestCluster& cluster, const std::vector<Worker*>& chain, const Ids& results,
                        ObjectId x) {
  for (std::size_t i = chain.size() - 1; i > 0; --i) {
    chain[i]->Return(MakeNested({x}));
    chain[i]->DropAll();
    if (i == 1) return;
    for (int waits = 0; chain[i - 1]->Read(results[i - 1]) == "pending"; ++waits) {
      ASSERT_LT(waits, 10'000);
      cluster.network.RunAllDeferred();
      cluster.network.RunFor(microseconds(50));
    }
  }
}

TEST(MessageOrder, BorrowedRefIsRelayedUpFiveCallers) {
  for (std::uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    TestCluster cluster(seed, kUnstableNetwork);
    const std::vector<Worker*> chain{&cluster.a, &cluster.b, &cluster.c,
                                     &cluster.d, &cluster.e, &cluster.f};
    const auto x = cluster.remote.Put(MakeSmall("inner"));
    cluster.remote.Send(cluster.f, x);
    cluster.remote.Drop(x);
    Ids results;
    for (std::size_t i = 1; i < chain.size(); ++i) results.push_back(chain[i - 1]->Call(*chain[i]));
    cluster.RunUntilIdle();
    ReturnThroughChain(cluster, chain, results, x);
    cluster.RunUntilIdle();
    if (seed % 2 == 0) {
      ASSERT_EQ(cluster.a.Read(results[0]), "text");
      cluster.a.Resolve(x);
      cluster.RunUntilIdle();
      EXPECT_EQ(cluster.a.Read(x), "inner");
    } else {
      cluster.a.Drop(results[0]);
      cluster.RunUntilIdle();
      EXPECT_FALSE(cluster.remote.HasEntry(x));
    }
    EXPECT_EQ(cluster.DescribeLeaks(), "");
  }
}

}  // namespace
}  // namespace tenure::protocol_test
