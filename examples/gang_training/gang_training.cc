// Data-parallel training in a placement group. Each trainer has a bundle and a shard of the data,
// and the driver averages their gradients. When a node dies, its bundles are placed again, their
// trainers restart there, and the step is repeated. The result must equal a serial run's exactly.
//
// With --kill-node, a trainer kills its own node halfway, so use a cluster that you can spare:
//   examples/on_nodes 5 64MiB build/default/bin/gang_training --kill-node

#include <tenure/tenure.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

#include "../support.h"

namespace {

std::size_t trainer_count = 3;
std::size_t step_count = 200;
bool kills_node = false;

constexpr std::size_t kFeatureCount = 64;
constexpr std::size_t kRowsPerShard = 256;
constexpr double kLearningRate = 0.5;
constexpr int kMaxAttemptsPerStep = 5;

using Vector = std::vector<double>;

struct Gradient {
  Vector slopes;
  double loss;
};

// One shard of a linear regression. Its only state is the data, which a restart loads again.
class Trainer {
 public:
  explicit Trainer(std::uint64_t shard_index) : rows_(kRowsPerShard, Vector(kFeatureCount)) {
    std::mt19937_64 random(shard_index);
    std::uniform_real_distribution<double> distribution(-1, 1);
    for (Vector& row : rows_) {
      std::ranges::generate(row, [&] { return distribution(random); });
      targets_.push_back(std::accumulate(row.begin(), row.end(), 0.0));  // each true weight is 1
    }
  }

  [[nodiscard]] Gradient ComputeGradient(const Vector& weights) const {
    Gradient gradient{Vector(kFeatureCount), 0};
    for (std::size_t index = 0; index < kRowsPerShard; ++index) {
      const Vector& row = rows_[index];
      const double error =
          std::inner_product(row.begin(), row.end(), weights.begin(), -targets_[index]);
      for (std::size_t feature = 0; feature < kFeatureCount; ++feature) {
        gradient.slopes[feature] += error * row[feature] / kRowsPerShard;
      }
      gradient.loss += error * error / kRowsPerShard;
    }
    return gradient;
  }

  // A worker's parent is its node's raylet, with which the node's other processes die too.
  void KillNode() const { kill(getppid(), SIGKILL); }

 private:
  std::vector<Vector> rows_;
  Vector targets_;
};

using Trainers = std::vector<tenure::ActorHandle<Trainer>>;

// Returns the mean loss.
double ApplyGradients(const std::vector<Gradient>& gradients, Vector& weights) {
  const auto count = static_cast<double>(gradients.size());
  double loss = 0;
  for (const Gradient& gradient : gradients) {
    for (std::size_t feature = 0; feature < kFeatureCount; ++feature) {
      weights[feature] -= kLearningRate * gradient.slopes[feature] / count;
    }
    loss += gradient.loss / count;
  }
  return loss;
}

// A call that was in flight to a dead trainer is retried once that trainer has restarted.
std::vector<Gradient> ComputeGradients(const Trainers& trainers, const Vector& weights) {
  const tenure::ObjectRef<Vector> shared_weights = tenure::Put(weights);
  std::vector<tenure::ObjectRef<Gradient>> gradients;
  for (const auto& trainer : trainers) {
    gradients.push_back(trainer.Task<&Trainer::ComputeGradient>()
                            .MaxRetries(kMaxAttemptsPerStep - 1)
                            .Remote(shared_weights));
  }
  return tenure::Get(gradients);
}

// Returns the index of a bundle that was on the killed node.
std::size_t KillOneNode(const std::vector<tenure::NodeId>& bundle_nodes, const Trainers& trainers) {
  const std::vector<tenure::NodeInfo> nodes = tenure::GetNodes();
  const auto victim = std::ranges::find_if(bundle_nodes, [&](tenure::NodeId id) {
    return id != tenure::CurrentNode() &&
           !std::ranges::find(nodes, id, &tenure::NodeInfo::id)->is_head;
  });
  example::Require(victim != bundle_nodes.end(), "--kill-node needs a cluster of several nodes");
  const auto index = static_cast<std::size_t>(victim - bundle_nodes.begin());
  std::cout << "Killing node " << victim->Hex() << ", which has bundle " << index << std::endl;
  try {
    tenure::Get(trainers[index].Task<&Trainer::KillNode>().Remote());
  } catch (const tenure::ActorDiedError&) {
    // The trainer usually dies before it replies.
  }
  return index;
}

Vector TrainSerially() {
  std::vector<Trainer> trainers;
  for (std::uint64_t shard = 0; shard < trainer_count; ++shard) trainers.emplace_back(shard);
  Vector weights(kFeatureCount);
  for (std::size_t step = 0; step < step_count; ++step) {
    std::vector<Gradient> gradients;
    for (const Trainer& trainer : trainers) gradients.push_back(trainer.ComputeGradient(weights));
    ApplyGradients(gradients, weights);
  }
  return weights;
}

void Run(int argc, char** argv) {
  const auto runtime = tenure::Init(argc, argv, {.num_cpus = static_cast<int>(trainer_count)});

  // All the trainers get a CPU or none does, so two such jobs cannot deadlock.
  const tenure::PlacementGroup group =
      tenure::CreatePlacementGroup(std::vector(trainer_count, tenure::Resources{{"CPU", 1}}),
                                   tenure::PlacementStrategy::kSpread);
  tenure::Get(group.Ready());
  const std::vector<tenure::NodeId> first_nodes = group.GetInfo().bundle_nodes;

  Trainers trainers;
  for (std::uint64_t shard = 0; shard < trainer_count; ++shard) {
    trainers.push_back(tenure::Actor<Trainer>()
                           .Cpus(1)
                           .InGroup(group, static_cast<int>(shard))
                           .MaxRestarts(-1)
                           .Remote(shard));
  }

  Vector weights(kFeatureCount);
  std::vector<double> losses;
  std::size_t moved_index = 0;
  for (std::size_t step = 0; step < step_count; ++step) {
    if (kills_node && step == step_count / 2) moved_index = KillOneNode(first_nodes, trainers);
    losses.push_back(ApplyGradients(ComputeGradients(trainers, weights), weights));
  }

  example::Require(losses.back() < losses.front() / 100, "the loss did not fall");
  example::Require(weights == TrainSerially(), "the weights differ from a serial run's");
  if (kills_node) {
    const tenure::NodeId node = group.GetInfo().bundle_nodes[moved_index];
    example::Require(node != first_nodes[moved_index], "the bundle did not move");
    std::cout << "Bundle " << moved_index << " moved to node " << node.Hex() << '\n';
  }
  std::cout << "The loss fell from " << losses.front() << " to " << losses.back()
            << ", and the weights equal a serial run's.\n";
}

}  // namespace

int main(int argc, char** argv) {
  return example::Main(
      argc, argv, "Trains a model in a placement group, and checks it against a serial run.",
      {{"--trainers", "Each has a bundle of one CPU", example::Count{&trainer_count, 1, 1000}},
       {"--steps", "Of gradient descent", example::Count{&step_count, 100}},
       {"--kill-node", "Kill a trainer's node halfway", &kills_node}},
      Run);
}
