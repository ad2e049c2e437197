// The latency and throughput of the links alone. The raylets are threads of this process.

#include <benchmark/benchmark.h>

#include "tests/support/ipc/test_cluster.h"

namespace tenure {
namespace {

// Sends `batch` small messages, each with its own Flush, and waits for their echoes.
void ExchangeMessages(benchmark::State& state, TestProcess& driver,
                      const std::vector<ProcessId>& peers, std::size_t batch) {
  const probe::TestMessage test_message = MakeTestMessage(1, std::string(24, 'x'), /*echo=*/true);
  const MutexLock lock(driver.mutex);
  for ([[maybe_unused]] auto step : state) {
    for (const ProcessId peer : peers) {
      for (std::size_t i = 0; i < batch; ++i) {
        driver.loop->endpoint().Send(peer, test_message, WakeupPolicy::kDeferred);
        driver.loop->Flush();
      }
      std::vector<probe::TestMessage>& echoes = driver.recorder.messages[peer];
      driver.loop->WaitUntil([&] { return echoes.size() == batch; }, kNever, [] {});
      echoes.clear();
    }
  }
  state.SetItemsProcessed(state.iterations() * static_cast<std::int64_t>(batch));
}

void RoundTrip(benchmark::State& state) {
  TestNode node;
  ExchangeMessages(state, *node.Attach(), {node.SpawnPeer()}, 1);
}

void Pipelined(benchmark::State& state) {
  TestNode node;
  ExchangeMessages(state, *node.Attach(), {node.SpawnPeer()}, 1000);
}

void RayletThenPeer(benchmark::State& state) {
  TestNode node;
  ExchangeMessages(state, *node.Attach(), {node.raylet(), node.SpawnPeer()}, 1);
}

void EachOf64Peers(benchmark::State& state) {
  TestNode node;
  std::vector<ProcessId> peers(64);
  for (ProcessId& peer : peers) peer = node.SpawnPeer();
  ExchangeMessages(state, *node.Attach(), peers, 1);
}

// The argument is whether the nodes encrypt.
void RemoteRoundTrip(benchmark::State& state) {
  RelayNode local_node(NodeId{1}, {.always_encrypt = state.range(0) != 0});
  RelayNode remote_node(NodeId{2});
  local_node.AddPeer(remote_node);
  ExchangeMessages(state, *local_node.Attach(), {remote_node.SpawnPeer()}, 1);
}

BENCHMARK(RoundTrip)->UseRealTime();
BENCHMARK(Pipelined)->UseRealTime();
BENCHMARK(RayletThenPeer)->UseRealTime();
BENCHMARK(EachOf64Peers)->UseRealTime();
BENCHMARK(RemoteRoundTrip)->Arg(0)->Arg(1)->UseRealTime();

}  // namespace
}  // namespace tenure

BENCHMARK_MAIN();
