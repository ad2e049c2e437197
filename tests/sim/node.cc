#include "tests/sim/node.h"

#include <absl/strings/str_cat.h>

#include "common/config/runtime_config.h"
#include "common/types/death_info.h"
#include "tests/sim/reservation_checker.h"
#include "tests/sim/simulated_cluster.h"
#include "tests/sim/workload/execution.h"

namespace tenure::sim {
namespace {

using std::chrono::milliseconds;

constexpr ResourceQuantity kZoneResourceQuantity = 100 * kResourceScale;

}  // namespace

std::string GetZoneName(std::uint32_t zone) { return absl::StrCat("zone", zone); }

Node::Node(SimulatedCluster& cluster, std::unique_ptr<GcsConnection> link, std::uint32_t zone)
    : cluster_(cluster),
      zone_(zone),
      link_(std::move(link)),
      host_(cluster.network.AddHost(GetRayletId(id()))),
      pubsub_(host_.endpoint()),
      gcs_(GcsClient::Create(host_.endpoint(), *link_)),
      arena_(cluster.settings.store_bytes, [this] { return cluster_.network.Now(); }),
      disk_(arena_.data(),
            [this](std::function<void()> work) {
              const Duration time = cluster_.random.Skewed(cluster_.settings.disk_time);
              cluster_.network.Post(host_, time, std::move(work));
            }),
      store_(host_.endpoint(), pubsub_, arena_, disk_,
             {.capacity = cluster.settings.store_bytes,
              .max_spill_bytes = cluster.settings.max_spill_bytes}),
      bulk_transport_(
          id(), arena_.data(), cluster.bulk_transports,
          [this](NodeId to, const std::function<void()>& arrive) {
            cluster_.network.After(cluster_.random.Skewed(cluster_.settings.disk_time), [=, this] {
              cluster_.network.PostOnLink(host_, cluster_.FindNode(to)->host(), arrive);
            });
          }),
      transfer_manager_(host_.endpoint(), store_, bulk_transport_),
      job_manager_(host_.endpoint(), *gcs_, *this),
      worker_pool_(host_.endpoint(), job_manager_, *this,
                   {.max_idle_workers = cluster.random.Below(3)}),
      lease_manager_(host_.endpoint(),
                     NodeResources({{kCpu, cluster.settings.cpu_count * kResourceScale},
                                    {kAbundantResource, 1000 * kResourceScale},
                                    {kScarceResource, 2 * kResourceScale},
                                    {GetZoneName(zone), kZoneResourceQuantity}},
                                   {}),
                     worker_pool_, gcs_->membership(),
                     [this](const wire::FreeResources& free) { gcs_->ReportFreeResources(free); },
                     {.is_private_cluster = cluster.settings.is_private,
                      .max_blocked_workers = cluster.random.Below(3)}),
      placement_service_(host_.endpoint(), gcs_->membership(), lease_manager_,
                         {.is_private_cluster = cluster.settings.is_private}),
      keeper_locator_(host_.endpoint(), worker_pool_, gcs_->membership()),
      output_forwarder_(host_.endpoint(), job_manager_),
      deadlock_detector_(host_.endpoint(), gcs_->membership(), lease_manager_, job_manager_,
                         output_forwarder_),
      memory_stats_aggregator_(host_.endpoint(), gcs_->membership(),
                               [this](const auto& done) {
                                 cluster_.network.Post(host_, {}, [this, done] {
                                   done({.store_bytes = store_.blobs().memory_bytes()});
                                 });
                               }),
      object_migrator_(host_.endpoint(), store_.objects(),
                       [this] { return ListMigrationDestinations(); }),
      drain_manager_(host_.endpoint(), *gcs_, MakeDrainHooks()) {
  // The raylet sends drain requests to itself, and so receives the replies.
  handlers_.push_back(
      host_.endpoint().On<wire::DrainProgress>([](ProcessId, const wire::DrainProgress&) {}));
  handlers_.push_back(host_.endpoint().On<wire::NodeDrained>(
      [this](ProcessId, const wire::NodeDrained& reply) { OnDrainReply(reply); }));
  RuntimeConfig& config = host_.endpoint().mutable_config();
  config.unschedulable_timeout = 2 * kDeathTimeout;
  config.idle_worker_timeout = milliseconds(cluster.random.OneOf({1, 20, 2000}));
  config.drain_stall_timeout = milliseconds(cluster.random.OneOf({5, 5000, 5000}));
  if (cluster.settings.is_private) store_.SetObjectPuller(nullptr);
  host_.on_idle = [this] {
    ReportEvictions();
    if (!cluster_.workload.uses_placement_groups()) return;
    const std::string violation = CheckReservations(lease_manager_, placement_service_);
    if (!violation.empty()) cluster_.invariant_checker.ReportViolation(host_.id(), violation);
  };
  gcs_->membership().OnNode([this](const wire::NodeInfo& node) {
    if (node.state() == wire::NODE_DEAD) DisconnectNode({node.id()});
  });
  cluster.network.Post(host_, {}, [this] { JoinCluster(); });
}

DrainManager::NodeHooks Node::MakeDrainHooks() {
  return {.count_tasks = [this] { return lease_manager_.CountTasks(); },
          .list_actors = [this] { return lease_manager_.leases().ListActorWorkers(); },
          .list_workers = [this] { return worker_pool_.ListRegisteredWorkers(); },
          .get_keeper = [this] { return keeper_locator_.GetLocalKeeper(); },
          .move_objects = [this](const auto& done) { object_migrator_.MigrateObjects(done); },
          .describe_move = [this] { return object_migrator_.DescribeProgress(); },
          .stop =
              [this] {
                cluster_.invariant_checker.RecordCoverage(CoveragePoint::kNodeDrained);
                if (actor_timeout_seconds_ != 0) cluster_.invariant_checker.OnNodeDrained(id());
                gcs_->Leave();
                Crash("was stopped by a drain");
              }};
}

std::vector<NodeId> Node::ListMigrationDestinations() const {
  std::vector<NodeId> destinations;
  for (const auto& [node_id, node] : gcs_->membership().nodes()) {
    if (node_id != id() && node.info.state() == wire::NODE_ALIVE) destinations.push_back(node_id);
  }
  return destinations;
}

void Node::RequestDrain(bool force) {
  if (!is_draining_) actor_timeout_seconds_ = cluster_.random.OneOf({0, 60, 60});
  is_draining_ = true;
  wire::DrainNode request;
  request.set_actor_timeout_seconds(actor_timeout_seconds_);
  request.set_force(force);
  cluster_.network.Post(host_, {}, [this, request] { host_.endpoint().Send(host_.id(), request); });
}

void Node::OnDrainReply(const wire::NodeDrained& reply) {
  if (reply.error().empty()) {
    host_.endpoint().Send(host_.id(), wire::StopDrainedNode());
    return;
  }
  is_draining_ = false;
  cluster_.invariant_checker.RecordCoverage(CoveragePoint::kDrainFailed);
}

void Node::CaptureOutput(ProcessId worker, JobId job) {
  cluster_.network.Post(host_, {}, [this, worker, job] {
    output_forwarder_.Write(worker, job, OutputStream::kStdout, "a line\n");
  });
}

void Node::JoinCluster() {
  wire::NodeInfo info;
  info.set_head(id() == cluster_.nodes.front().id());
  ResourcesToWire(lease_manager_.resources().totals(), *info.mutable_resources());
  StringMapToWire({{kZoneLabel, GetZoneName(zone_)}}, *info.mutable_labels());
  const auto on_joined = [this] {
    joined_ = true;
    for (const Node& other : cluster_.nodes) {
      if (gcs_->membership().IsDead(other.id())) DisconnectNode(other.id());
    }
  };
  gcs_->Join(info, on_joined, [this](const std::string& reason) {
    cluster_.invariant_checker.RecordCoverage(CoveragePoint::kNodeRemoved);
    Crash(reason);
  });
}

// As the relay does.
void Node::DisconnectNode(NodeId dead) {
  cluster_.invariant_checker.MarkNodeDead(dead);
  cluster_.network.DisconnectNode(id(), dead);
}

void Node::ReportEvictions() {
  for (const ObjectKey& key : objects_) {
    if (store_.objects().Find(key) == nullptr) cluster_.invariant_checker.OnEvicted(id(), key);
  }
  objects_.clear();
  for (const auto& [key, object] : store_.objects().objects()) objects_.push_back(key);
}

FakeNetwork::Host& Node::AddProcessHost() {
  FakeNetwork::Host& process = cluster_.network.AddHost(MakeProcessId(id(), ++last_index_));
  RuntimeConfig& config = process.endpoint().mutable_config();
  config.lineage_budget = cluster_.settings.lineage_budget;
  config.submission_budget = cluster_.settings.submission_budget;
  config.submission_stall_timeout = milliseconds(50);
  host_.endpoint().Watch(process.id());
  store_.AddClient(process.id());
  return process;
}

void Node::Crash(const std::string& cause) {
  cluster_.invariant_checker.MarkNodeDead(id());
  cluster_.network.Partition(id(), {});
  for (std::uint32_t index = 0; index <= last_index_; ++index) {
    cluster_.KillProcess(MakeProcessId(id(), index), FakeNetwork::Loss::kNone, cause);
  }
}

absl::StatusOr<ProcessId> Node::LaunchWorker(const WorkerPoolKey& kind,
                                             const wire::JobSpec* /*spec*/) {
  Process& worker = cluster_.AddProcess(*this, kind.job);
  worker.Start(RunWorkerMain(worker));
  return worker.id();
}

// A signal is delivered after a delay.
void Node::KillWorker(ProcessId worker, const wire::DeathInfo& cause) {
  cluster_.network.After(
      cluster_.random.UpTo(cluster_.settings.network_conditions.latency), [this, worker, cause] {
        cluster_.KillProcess(worker, FakeNetwork::Loss::kNone, FormatDeathCause(cause));
      });
}

void Node::Fetch(JobId job, const wire::JobSpec& /*spec*/,
                 std::function<void(const absl::Status&)> done) {
  fetches_[job] = std::move(done);
  cluster_.network.Post(host_, cluster_.random.Skewed(milliseconds(2)), [this, job] {
    if (const auto fetch = fetches_.extract(job)) fetch.mapped()(absl::OkStatus());
  });
}

std::string Node::DescribeLeaks() {
  std::string found;
  const auto count = [&](std::uint64_t number, const char* what) {
    if (number != 0) absl::StrAppend(&found, " ", number, " ", what, ";");
  };
  count(store_.objects().objects().size(), "objects");
  count(store_.blobs().memory_bytes(), "bytes in memory");
  count(store_.blobs().disk_bytes(), "spilled bytes");
  count(disk_.used(), "bytes on disk");
  count(store_.requests().entries().size(), "store requests");
  count(transfer_manager_.pulls_in_progress() + transfer_manager_.sends_in_progress(), "transfers");
  count(lease_manager_.leases().CountLeases(/*for_actor=*/false), "task leases");
  count(lease_manager_.leases().CountLeases(/*for_actor=*/true), "actor leases");
  count(placement_service_.coordinator().group_count(), "placement groups");
  count(placement_service_.bundle_scheduler().groups().size(), "groups with bundles");
  count(lease_manager_.ListPendingLeases().size(), "lease requests");
  count(lease_manager_.resources().free() != lease_manager_.resources().totals() ? 1 : 0,
        "or more resources in use");
  for (const auto& [state, workers] : worker_pool_.CountWorkersByState()) {
    using enum WorkerPool::State;
    if (state == kRetiring || state == kLingering) count(workers, "lingering workers");
  }
  return found;
}

}  // namespace tenure::sim
