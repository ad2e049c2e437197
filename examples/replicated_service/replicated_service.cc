// A service of detached replicas that is upgraded under load with no failed request.
//
// The operator deploys the replicas, starts a client as a second program, and replaces one replica
// at a time while the client calls them all. Two programs need a started cluster:
//
//   examples/on_nodes 2 64MiB build/default/bin/replicated_service

#include <spawn.h>
#include <sys/wait.h>
#include <tenure/tenure.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "../support.h"

namespace {

using example::Require;

constexpr std::chrono::seconds kTimeout{60};
constexpr std::size_t kBatchSize = 20;
// How many requests a replica serves before the operator replaces it.
constexpr std::size_t kMinRequestCount = 100;
constexpr std::size_t kBrokenVersion = 0;

std::size_t replica_count = 3;
std::size_t last_version = 3;
bool is_client = false;

struct Reply {
  std::size_t version;
  std::size_t square;
};

class Replica {
 public:
  explicit Replica(std::size_t version) : version_(version) {
    if (version == kBrokenVersion) throw std::invalid_argument("this version cannot start");
  }

  Reply Square(std::size_t value) {
    ++request_count_;
    return {version_, value * value};
  }
  [[nodiscard]] std::size_t GetRequestCount() const { return request_count_; }

 private:
  const std::size_t version_;
  std::size_t request_count_ = 0;
};

using ReplicaHandle = tenure::ActorHandle<Replica>;

std::string GetReplicaName(std::size_t index) { return "replica-" + std::to_string(index); }

// The client has no retry logic: any failed request ends it with an error.
void RunClient() {
  std::vector<std::size_t> versions(replica_count, 0);
  std::size_t request_count = 0;
  while (std::ranges::min(versions) != last_version) {
    for (std::size_t index = 0; index < replica_count; ++index) {
      // This handle keeps a replaced replica alive until the batch has finished.
      const ReplicaHandle replica = tenure::GetActor<Replica>(GetReplicaName(index));
      std::vector<tenure::ObjectRef<Reply>> replies;
      for (std::size_t i = 0; i < kBatchSize; ++i) {
        replies.push_back(replica.Task<&Replica::Square>().Remote(request_count + i));
      }
      for (const Reply& reply : tenure::Get(replies, kTimeout)) {
        Require(reply.square == request_count * request_count, "a reply is wrong");
        Require(reply.version >= versions[index], "a replica returned to an older version");
        versions[index] = reply.version;
        ++request_count;
      }
    }
  }
  std::cout << "client: " << request_count << " requests, none failed" << std::endl;
}

std::size_t GetRequestCount(const ReplicaHandle& replica) {
  return tenure::Get(replica.Task<&Replica::GetRequestCount>().Remote(), kTimeout);
}

// Returns once the new replica has its name. Throws ActorDiedError if its constructor fails.
void DeployReplica(std::size_t index, std::size_t version) {
  const ReplicaHandle replica = tenure::Actor<Replica>()
                                    .Name(GetReplicaName(index))
                                    .Detached()
                                    .ReplaceExisting()
                                    .Methods<&Replica::Square>()
                                    .Remote(version);
  GetRequestCount(replica);
}

void WaitUntil(const std::function<bool()>& condition, const char* timeout_message) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  while (!condition()) {
    Require(std::chrono::steady_clock::now() < deadline, timeout_message);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

void UpgradeReplica(std::size_t index, std::size_t version) {
  const auto is_under_load = [index] {
    return GetRequestCount(tenure::GetActor<Replica>(GetReplicaName(index))) >= kMinRequestCount;
  };
  WaitUntil(is_under_load, "the client sends no requests");
  DeployReplica(index, version);
}

void AttemptBrokenUpgrade() {
  try {
    UpgradeReplica(0, kBrokenVersion);
  } catch (const tenure::ActorDiedError&) {
    std::cout << "operator: a broken version did not start, and replaced nothing" << std::endl;
    return;
  }
  throw std::runtime_error("the broken version started");
}

pid_t StartClient(int argc, char** argv) {
  std::string client_flag = "--client";
  std::vector<char*> arguments(argv, argv + argc);
  arguments.push_back(client_flag.data());
  arguments.push_back(nullptr);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, "/proc/self/exe", nullptr, nullptr, arguments.data(), environ);
  Require(error == 0, "cannot start the client");
  return pid;
}

void RunOperator(int argc, char** argv) {
  const std::uint64_t initial_object_count = tenure::ClusterMemory().objects;
  for (std::size_t index = 0; index < replica_count; ++index) DeployReplica(index, 1);
  const pid_t client = StartClient(argc, argv);
  AttemptBrokenUpgrade();
  for (std::size_t version = 2; version <= last_version; ++version) {
    for (std::size_t index = 0; index < replica_count; ++index) UpgradeReplica(index, version);
    std::cout << "operator: every replica runs version " << version << std::endl;
  }
  int status = 0;
  Require(waitpid(client, &status, 0) == client, "cannot wait for the client");
  Require(status == 0, "the client failed");

  for (std::size_t index = 0; index < replica_count; ++index) {
    tenure::StopActor(tenure::GetActor<Replica>(GetReplicaName(index)), kTimeout);
  }
  WaitUntil([&] { return tenure::ClusterMemory().objects <= initial_object_count; },
            "a replica has leaked");
  std::cout << "operator: every replica has ended" << std::endl;
}

void Run(int argc, char** argv) {
  const char* address = std::getenv("TENURE_ADDRESS");
  const auto runtime = tenure::Init(
      argc, argv, {.address = address != nullptr ? address : "auto", .name_space = "squares"});
  if (is_client) {
    RunClient();
  } else {
    RunOperator(argc, argv);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return example::Main(
      argc, argv, "Upgrades a replicated service under load. It needs a started cluster.",
      {{"--replicas", "The number of replicas", example::Count{&replica_count, 1, 100}},
       {"--versions", "The number of versions to deploy", example::Count{&last_version, 2}},
       {"--client", "Run the client, as the operator does", &is_client}},
      &Run);
}
