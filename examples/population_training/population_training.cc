// Population-based training. Trials train side by side with different learning rates. After each
// round all save a checkpoint, and the worst restarts from the best's, with a changed rate.
//
// With --leak it makes a common mistake, for `tenure memory` to find.

#include <tenure/tenure.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <iostream>
#include <thread>
#include <vector>

#include "../support.h"

namespace {

std::size_t trial_count = 4;
std::size_t rounds = 10;
std::size_t checkpoint_bytes = 42'000'000;
std::size_t pause_millis = 0;
std::size_t linger_seconds = 0;
bool leak = false;

struct Checkpoint {
  float learning_rate;
  tenure::Array<float> weights;
};

// Fits its weights to a fixed pattern by gradient descent.
class Trial {
 public:
  Trial(std::size_t size, float learning_rate) : weights_(size), learning_rate_(learning_rate) {}

  double Train() {
    for (std::size_t i = 0; i < weights_.size(); ++i) weights_[i] -= learning_rate_ * GetError(i);
    return ComputeLoss();
  }

  [[nodiscard]] Checkpoint Save() const { return {learning_rate_, tenure::Array<float>(weights_)}; }

  double Restore(const Checkpoint& checkpoint, float rate_factor) {
    weights_.assign(checkpoint.weights.begin(), checkpoint.weights.end());
    learning_rate_ = checkpoint.learning_rate * rate_factor;
    return ComputeLoss();
  }

 private:
  [[nodiscard]] float GetError(std::size_t i) const {
    return weights_[i] - static_cast<float>(i % 7);
  }

  [[nodiscard]] double ComputeLoss() const {
    double sum = 0;
    for (std::size_t i = 0; i < weights_.size(); ++i) sum += GetError(i) * GetError(i);
    return sum / static_cast<double>(weights_.size());
  }

  std::vector<float> weights_;
  float learning_rate_;
};

void Run(int argc, char** argv) {
  const auto runtime = tenure::Init(argc, argv);
  std::vector<tenure::ActorHandle<Trial>> trials;
  for (std::size_t i = 1; i <= trial_count; ++i) {
    const float rate = 0.1F * static_cast<float>(i) / static_cast<float>(trial_count);
    trials.push_back(tenure::Actor<Trial>().Remote(checkpoint_bytes / sizeof(float), rate));
  }

  std::vector<tenure::ObjectRef<Checkpoint>> checkpoints;
  std::vector<double> best_losses;
  for (std::size_t round = 1; round <= rounds; ++round) {
    if (!leak) checkpoints.clear();  // forgetting this is the mistake
    std::vector<tenure::ObjectRef<double>> reports;
    for (const auto& trial : trials) {
      reports.push_back(trial.Task<&Trial::Train>().Remote());
      checkpoints.push_back(trial.Task<&Trial::Save>().Remote());
    }

    const std::vector<double> losses = tenure::Get(reports);
    const auto [best, worst] = std::ranges::minmax_element(losses);
    const auto& best_checkpoint = *(checkpoints.end() - (losses.end() - best));
    const auto& worst_trial = *(trials.begin() + (worst - losses.begin()));
    const float factor = round % 3 == 0 ? 0.8F : 1.25F;
    const double restored =
        tenure::Get(worst_trial.Task<&Trial::Restore>().Remote(best_checkpoint, factor));
    example::Require(restored == *best, "a restored trial does not match its checkpoint");

    best_losses.push_back(*best);
    std::cout << "Round " << round << ": loss " << *best << ", " << checkpoints.size()
              << " checkpoints held" << std::endl;
    std::this_thread::sleep_for(std::chrono::milliseconds(pause_millis));
  }
  example::Require(best_losses.back() < best_losses.front(), "the loss did not fall");

  tenure::Wait(checkpoints, checkpoints.size());
  const tenure::MemoryStats memory = tenure::ClusterMemory();
  std::cout << "Done: " << memory.store_bytes / 1'000'000 << " MB in the store, "
            << memory.spilled_bytes / 1'000'000 << " MB on disk." << std::endl;
  std::this_thread::sleep_for(std::chrono::seconds(linger_seconds));
}

}  // namespace

int main(int argc, char** argv) {
  return example::Main(
      argc, argv, "Trains a population of trials, which save and exchange checkpoints.",
      {{"--trials", "The size of the population", example::Count{&trial_count, 2, 1000}},
       {"--rounds", "Of training", example::Count{&rounds, 2}},
       {"--checkpoint", "The size of each", example::Size{&checkpoint_bytes}},
       {"--leak", "Keep the old checkpoints, by mistake", &leak},
       {"--pause", "Milliseconds to wait after each round", example::Count{&pause_millis, 0}},
       {"--hold", "Seconds to stay at the end, to be looked at",
        example::Count{&linger_seconds, 0}}},
      Run);
}
