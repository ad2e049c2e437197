// Each iteration puts new weights for all the workers. Every node fetches them once, however many
// workers it has, and replacing the one ref is enough to free the old weights everywhere.
//
//   examples/on_nodes 4 1GB build/default/bin/broadcast_weights

#include <tenure/tenure.h>

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "../support.h"

namespace {

std::size_t worker_count = 8;
std::size_t iterations = 100;
std::size_t weights_bytes = 50'000'000;

using Weights = tenure::Array<std::uint32_t>;

std::uint64_t Sum(const Weights& weights) {
  return std::accumulate(weights.begin(), weights.end(), std::uint64_t{0});
}

struct Worker {
  struct Summary {
    tenure::NodeId node;
    std::uint64_t sum;
  };

  // It reads the node's one copy in place.
  [[nodiscard]] Summary ReadWeights(const Weights& weights) const {
    return {tenure::CurrentNode(), Sum(weights)};
  }
};

Weights Train(std::size_t iteration) {
  tenure::ArrayBuilder<std::uint32_t> weights(weights_bytes / sizeof(std::uint32_t));
  std::iota(weights.begin(), weights.end(), static_cast<std::uint32_t>(iteration));
  return std::move(weights).Seal();
}

void Run(int argc, char** argv) {
  const auto runtime = tenure::Init(argc, argv, {.num_cpus = static_cast<int>(worker_count)});
  const std::uint64_t baseline = tenure::ClusterMemory().store_bytes;
  std::vector<tenure::ActorHandle<Worker>> workers(worker_count);
  for (auto& worker : workers) worker = tenure::Actor<Worker>().Cpus(0.5).Remote();

  std::set nodes{tenure::CurrentNode()};
  tenure::ObjectRef<Weights> weights;
  for (std::size_t iteration = 0; iteration < iterations; ++iteration) {
    weights = tenure::Put(Train(iteration));
    std::vector<tenure::ObjectRef<Worker::Summary>> summaries;
    summaries.reserve(workers.size());
    for (const auto& worker : workers)
      summaries.push_back(worker.Task<&Worker::ReadWeights>().Remote(weights));

    const std::uint64_t expected = Sum(tenure::Get(weights));
    for (const auto& [node, sum] : tenure::Get(summaries)) {
      example::Require(sum == expected, "a worker saw the wrong weights");
      nodes.insert(node);
    }
    // Each node holds this iteration's weights. One more copy would be an older iteration's.
    const std::uint64_t allowed = baseline + nodes.size() * weights_bytes + weights_bytes / 2;
    example::Require(tenure::ClusterMemory().store_bytes < allowed, "old weights are still held");
  }
  std::cout << iterations << " iterations reached " << worker_count << " workers on "
            << nodes.size()
            << " node(s), and each one's weights were gone by the end of the next.\n";
}

}  // namespace

int main(int argc, char** argv) {
  return example::Main(
      argc, argv, "Sends new weights to all workers, and checks that the old ones go.",
      {{"--workers", "Each takes half a CPU", example::Count{&worker_count, 1, 1000}},
       {"--iterations", "Of broadcasting", example::Count{&iterations}},
       {"--weights", "Their size", example::Size{&weights_bytes, 200'000}}},
      Run);
}
