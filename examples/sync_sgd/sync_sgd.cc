// Synchronous SGD with a parameter server. In each iteration the weights go to every worker and a
// gradient of the same size comes back from each. The driver passes only refs, and frees nothing
// by hand, yet memory stays flat and nothing spills.
//
// Each actor takes a CPU, so on nodes of one CPU each has a node to itself:
//   examples/on_nodes 4 1GB build/default/bin/sync_sgd

#include <tenure/tenure.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "../support.h"

namespace {

std::size_t worker_count = 3;
std::size_t iterations = 2000;
std::size_t model_bytes = 12'900'000;

// The model is a linear regression. An example has this many features set, out of millions.
constexpr std::size_t kFeatures = 16;
constexpr float kLearningRate = 0.1F;

using Weights = tenure::Array<float>;

struct Gradient {
  tenure::Array<float> slopes;
  double loss;
};

class Worker {
 public:
  explicit Worker(std::uint64_t seed) : random_(seed) {}

  Gradient ComputeGradient(const Weights& weights) {
    tenure::ArrayBuilder<float> slopes(weights.size());  // written in place, in the store
    const std::size_t batch = weights.size() / 256;
    double loss = 0;
    for (std::size_t example = 0; example < batch; ++example) {
      std::array<std::size_t, kFeatures> features{};
      float error = 0;
      for (std::size_t& feature : features) {
        feature = random_() % weights.size();
        error += weights[feature] - TrueWeight(feature);
      }
      for (const std::size_t feature : features) slopes[feature] += error;
      loss += error * error;
    }
    return {std::move(slopes).Seal(), loss / static_cast<double>(batch)};
  }

  [[nodiscard]] tenure::NodeId GetNodeId() const { return tenure::CurrentNode(); }

 private:
  static float TrueWeight(std::size_t feature) { return static_cast<float>(feature % 5) - 2; }

  std::mt19937_64 random_;
};

class ParameterServer {
 public:
  explicit ParameterServer(std::size_t size) : weights_(size) {}

  [[nodiscard]] Weights GetWeights() const { return Weights(weights_); }

  // Returns the mean loss.
  double ApplyGradients(const std::vector<Gradient>& gradients) {
    const auto count = static_cast<float>(gradients.size());
    double loss = 0;
    for (const auto& [slopes, own_loss] : gradients) {
      std::ranges::transform(
          weights_, slopes, weights_.begin(),
          [count](float weight, float slope) { return weight - kLearningRate / count * slope; });
      loss += own_loss / count;
    }
    return loss;
  }

  [[nodiscard]] tenure::NodeId GetNodeId() const { return tenure::CurrentNode(); }

 private:
  std::vector<float> weights_;
};

void Run(int argc, char** argv) {
  const auto runtime = tenure::Init(
      argc, argv,
      {.num_cpus = static_cast<int>(worker_count) + 1, .object_store_bytes = 1'000'000'000});
  const tenure::MemoryStats before = tenure::ClusterMemory();

  const auto server = tenure::Actor<ParameterServer>().Cpus(1).Remote(model_bytes / sizeof(float));
  std::set nodes{tenure::Get(server.Task<&ParameterServer::GetNodeId>().Remote())};
  std::vector<tenure::ActorHandle<Worker>> workers;
  for (std::uint64_t seed = 0; seed < worker_count; ++seed) {
    workers.push_back(tenure::Actor<Worker>().Cpus(1).Remote(seed));
    nodes.insert(tenure::Get(workers.back().Task<&Worker::GetNodeId>().Remote()));
  }

  std::vector<double> losses;
  std::uint64_t peak_bytes = 0;
  for (std::size_t iteration = 0; iteration < iterations; ++iteration) {
    const auto weights = server.Task<&ParameterServer::GetWeights>().Remote();
    std::vector<tenure::ObjectRef<Gradient>> gradients;
    gradients.reserve(workers.size());
    for (const auto& worker : workers) {
      gradients.push_back(worker.Task<&Worker::ComputeGradient>().Remote(weights));
    }
    losses.push_back(
        tenure::Get(server.Task<&ParameterServer::ApplyGradients>().Remote(gradients)));

    const std::uint64_t bytes = tenure::ClusterMemory().store_bytes;
    peak_bytes = std::max(peak_bytes, bytes);
    if ((iteration + 1) % (iterations / 10) == 0) {
      std::cout << "Iteration " << iteration + 1 << ": loss " << losses.back() << ", "
                << bytes / 1'000'000 << " MB in the stores" << std::endl;
    }
  }

  // One iteration has the weights on each node, and each gradient on two.
  const std::uint64_t one_iteration = (nodes.size() + 2 * worker_count) * model_bytes;
  example::Require(losses.back() < losses.front() / 2, "the loss did not fall");
  example::Require(peak_bytes <= before.store_bytes + 2 * one_iteration, "memory grew");
  example::Require(tenure::ClusterMemory().total_spilled_bytes == before.total_spilled_bytes,
                   "something was spilled");
  std::cout << "On " << nodes.size() << " node(s) the loss fell from " << losses.front() << " to "
            << losses.back() << ", the stores peaked at " << peak_bytes / 1'000'000
            << " MB, and nothing was spilled.\n";
}

}  // namespace

int main(int argc, char** argv) {
  return example::Main(argc, argv,
                       "Trains a model with a parameter server, and checks that memory stays flat.",
                       {{"--workers", "Beside the server", example::Count{&worker_count, 1, 1000}},
                        {"--iterations", "Of training", example::Count{&iterations, 100}},
                        {"--model", "The size of the weights, and of a gradient",
                         example::Size{&model_bytes, 200'000}}},
                       Run);
}
