#pragma once

#include <memory>
#include <set>
#include <string>

#include "object_store/store_manager.h"
#include "raylet/deadlock/deadlock_detector.h"
#include "raylet/drain/drain_manager.h"
#include "raylet/drain/object_migrator.h"
#include "raylet/gcs_client/gcs_client.h"
#include "raylet/inspect/memory_stats_aggregator.h"
#include "raylet/output/output_forwarder.h"
#include "raylet/placement/placement_service.h"
#include "raylet/scheduling/local_lease_manager.h"
#include "raylet/transfer/object_transfer_manager.h"
#include "raylet/workers/keeper_locator.h"
#include "tests/support/fakes/fake_bulk_transport.h"
#include "tests/support/fakes/fake_network.h"
#include "tests/support/fakes/fake_store_backends.h"

namespace tenure::sim {

class SimulatedCluster;

// The custom resource that each node of `zone` has.
std::string GetZoneName(std::uint32_t zone);

// The custom resources for placement groups. Each node has two units of the scarce one.
inline constexpr const char* kAbundantResource = "abundant";
inline constexpr const char* kScarceResource = "scarce";

// The logic classes of a raylet, wired as in raylet/raylet.cc, with fake I/O.
class Node final : private WorkerLauncher, private ExecutableProvider {
 public:
  Node(SimulatedCluster& cluster, std::unique_ptr<GcsConnection> link, std::uint32_t zone);

  [[nodiscard]] NodeId id() const { return link_->node(); }
  [[nodiscard]] std::uint32_t zone() const { return zone_; }
  [[nodiscard]] bool joined() const { return joined_; }
  // True from RequestDrain until the drain fails.
  [[nodiscard]] bool is_draining() const { return is_draining_; }
  FakeNetwork::Host& host() { return host_; }
  FakeArena& arena() { return arena_; }
  FakeSpillBackend& disk() { return disk_; }
  StoreManager& store() { return store_; }
  GcsClient& gcs() { return *gcs_; }
  [[nodiscard]] const WorkerPool& worker_pool() const { return worker_pool_; }

  // Creates the host of a new process, which the raylet watches and the store serves.
  FakeNetwork::Host& AddProcessHost();
  // Sends the raylet the request of `tenure drain`.
  void RequestDrain(bool force);
  // Passes the raylet a line that `worker` has printed.
  void CaptureOutput(ProcessId worker, JobId job);
  // Kills the raylet and all its processes. Other nodes learn of it only from the GCS.
  void Crash(const std::string& cause);
  // Lists the state that the node still has. Empty if there is none.
  std::string DescribeLeaks();

 private:
  absl::StatusOr<ProcessId> LaunchWorker(const WorkerPoolKey& kind,
                                         const wire::JobSpec* spec) override;
  void KillWorker(ProcessId worker, const wire::DeathInfo& cause) override;

  absl::Status Open(JobId /*job*/, const wire::JobSpec& /*spec*/) override { return {}; }
  void Fetch(JobId job, const wire::JobSpec& spec,
             std::function<void(const absl::Status&)> done) override;
  absl::Status Copy(JobId /*original*/, JobId /*copy*/) override { return {}; }
  void Close(JobId job) override { fetches_.erase(job); }

  DrainManager::NodeHooks MakeDrainHooks();
  [[nodiscard]] std::vector<NodeId> ListMigrationDestinations() const;
  void OnDrainReply(const wire::NodeDrained& reply);
  void JoinCluster();
  void DisconnectNode(NodeId dead);
  void ReportEvictions();

  SimulatedCluster& cluster_;
  const std::uint32_t zone_;
  std::unique_ptr<GcsConnection> link_;
  FakeNetwork::Host& host_;
  Pubsub pubsub_;
  std::unique_ptr<GcsClient> gcs_;
  FakeArena arena_;
  FakeSpillBackend disk_;
  StoreManager store_;
  FakeBulkTransport bulk_transport_;
  ObjectTransferManager transfer_manager_;
  JobManager job_manager_;
  WorkerPool worker_pool_;
  LocalLeaseManager lease_manager_;
  PlacementService placement_service_;
  KeeperLocator keeper_locator_;
  OutputForwarder output_forwarder_;
  DeadlockDetector deadlock_detector_;
  MemoryStatsAggregator memory_stats_aggregator_;
  ObjectMigrator object_migrator_;
  DrainManager drain_manager_;
  std::map<JobId, std::function<void(const absl::Status&)>> fetches_;
  std::vector<ObjectKey> objects_;  // as of the last time that it was idle
  std::uint32_t last_index_ = 0;
  bool joined_ = false;
  bool is_draining_ = false;
  std::uint32_t actor_timeout_seconds_ = 0;  // of the drain
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure::sim
