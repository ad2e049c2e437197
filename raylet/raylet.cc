#include "raylet/raylet.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/config/runtime_config.h"
#include "common/discovery/run_directory.h"
#include "common/net/address.h"
#include "common/text/sizes.h"
#include "common/util/executor.h"
#include "common/util/logging.h"
#include "object_store/memory/shared_arena.h"
#include "proto/worker.pb.h"
#include "raylet/deadlock/deadlock_detector.h"
#include "raylet/drain/drain_manager.h"
#include "raylet/gcs_client/gcs_client.h"
#include "raylet/inspect/cluster_query_service.h"
#include "raylet/inspect/memory_stats_aggregator.h"
#include "raylet/inspect/node_inspector.h"
#include "raylet/output/output_forwarder.h"
#include "raylet/output/output_passthrough.h"
#include "raylet/placement/placement_service.h"
#include "raylet/relay/relay.h"
#include "raylet/scheduling/local_lease_manager.h"
#include "raylet/transfer/transfer_service.h"
#include "raylet/workers/driver_listener.h"
#include "raylet/workers/keeper_locator.h"
#include "raylet/workers/worker_process_manager.h"

namespace tenure {
namespace {

WorkerPoolOptions MakeWorkerPoolOptions(const NodeConfig& config) {
  WorkerPoolOptions options;
  options.max_concurrent_starts = std::max(
      options.max_concurrent_starts, 2 * static_cast<std::size_t>(SystemInfo().GetCpuCount()));
  options.max_idle_workers =
      static_cast<std::size_t>(GetQuantity(config.resources, kCpu) / kResourceScale) + 1;
  return options;
}

class Raylet {
 public:
  Raylet(RayletOptions options, ProcessReaper& process_reaper)
      : options_(std::move(options)),
        is_private_(options_.driver_socket),
        process_reaper_(process_reaper) {}

  absl::Status Run(const std::function<void()>& on_ready) {
    RuntimeConfig runtime_config;
    TENURE_RETURN_IF_ERROR(runtime_config.ApplyEnvironment());
    runtime_config.EnableDiagnostics();
    TENURE_RETURN_IF_ERROR(OpenIpcServerAndStore(runtime_config));
    CreateServices();
    signal_watcher_.emplace(loop_, std::move(options_.signal_fd), [this] { OnSignal(); });
    ipc_server_->Run([&] {
      gcs_client_->Join(
          BuildNodeInfo(),
          [&] {
            const absl::Status opened = StartAcceptingClients();
            if (!opened.ok()) return Stop(opened);
            on_ready();
          },
          [this](const std::string& reason) { Stop(absl::AbortedError(reason)); });
    });
    loop_.Run();
    return exit_status_;
  }

 private:
  absl::Status OpenIpcServerAndStore(const RuntimeConfig& runtime_config) {
    if (is_private_) {
      gcs_connection_ = MakeInProcessGcsConnection();
    } else {
      TENURE_ASSIGN_OR_RETURN(
          connections,
          ClusterConnections::JoinCluster(loop_, options_.cluster_join, runtime_config, executor_));
      gcs_connection_ = std::move(connections.gcs_connection);
      peer_server_ = std::move(connections.peer_server);
      health_server_ = std::move(connections.health);
    }
    TENURE_ASSIGN_OR_RETURN(
        ipc_server, IpcServer::Create(loop_.io(), gcs_connection_->node(),
                                      [this](ProcessId process, const auto& reason) {
                                        driver_listener_->OnConnectionError(process, reason);
                                        process_manager_->OnConnectionError(process, reason);
                                      }));
    ipc_server_ = std::move(ipc_server);
    endpoint().mutable_config() = runtime_config;
    pubsub_.emplace(endpoint());
    gcs_client_ = GcsClient::Create(endpoint(), *gcs_connection_);
    if (peer_server_) relay_ = StartRelay(loop_.io(), *ipc_server_, *peer_server_, *gcs_client_);
    TENURE_ASSIGN_OR_RETURN(store, Store::Open(endpoint(), *pubsub_,
                                               {.capacity = options_.config.store_bytes,
                                                .spill_directory = options_.spill_directory,
                                                .max_spill_bytes = options_.config.max_spill_bytes},
                                               executor_));
    store_ = std::move(store);
    if (peer_server_) {
      transfer_service_ = TransferService::Start(endpoint(), *peer_server_,
                                                 gcs_client_->membership(), *store_, executor_);
    }
    return absl::OkStatus();
  }

  void CreateServices() {
    const NodeConfig& config = options_.config;
    client_registrar_.emplace(*ipc_server_, *store_, is_private_);
    driver_listener_.emplace(loop_, *ipc_server_, *client_registrar_);
    executable_store_.emplace(
        endpoint(), options_.node_directory, executor_,
        [this](ProcessId driver) { return ipc_server_->TakeDescriptor(driver); });
    job_manager_.emplace(endpoint(), *gcs_client_, *executable_store_);
    if (is_private_ && !options_.forwards_output) {
      output_sink_ = MakeOutputPassthrough(executor_);
    } else {
      auto forwarder = std::make_unique<OutputForwarder>(endpoint(), *job_manager_);
      output_forwarder_ = forwarder.get();
      output_sink_ = std::move(forwarder);
    }
    process_manager_.emplace(loop_, *ipc_server_, *client_registrar_, *executable_store_,
                             *output_sink_, process_reaper_, config.hide_gpus);
    worker_pool_.emplace(endpoint(), *job_manager_, *process_manager_,
                         MakeWorkerPoolOptions(config));
    memory_monitor_.emplace(endpoint(), *worker_pool_, *process_manager_,
                            SystemInfo().GetCpuCount());
    const std::string ip_address = GetNodeIpAddress(peer_server_ ? peer_server_->address() : "");
    lease_manager_.emplace(
        endpoint(), MakeNodeResources(config, ip_address, IsHead()), *worker_pool_,
        gcs_client_->membership(),
        [this](const wire::FreeResources& free) { gcs_client_->ReportFreeResources(free); },
        LeaseManagerOptions{.is_private_cluster = is_private_,
                            .max_blocked_workers = endpoint().config().max_blocked_workers});
    placement_service_.emplace(
        endpoint(), gcs_client_->membership(), *lease_manager_,
        GroupCoordinator::Options{
            .is_private_cluster = is_private_,
            .print_warning = std::bind_front(&WorkerPool::PrintJobWarning, &*worker_pool_)});
    deadlock_detector_.emplace(endpoint(), gcs_client_->membership(), *lease_manager_,
                               *job_manager_, *output_sink_);
    cluster_query_service_.emplace(endpoint(), gcs_client_->membership(), *lease_manager_);
    keeper_locator_.emplace(endpoint(), *worker_pool_, gcs_client_->membership());
    const auto run_after_poll = [this](const std::function<void()>& continuation) {
      executor_([this, continuation] {
        ipc_server_->Poll();
        continuation();
      });
    };
    memory_stats_aggregator_.emplace(endpoint(), gcs_client_->membership(),
                                     [this, run_after_poll](const auto& done) {
                                       run_after_poll([this, done] { done(store_->GetTotals()); });
                                     });
    drain_manager_.emplace(
        endpoint(), *gcs_client_,
        DrainManager::NodeHooks{
            .count_tasks = [this] { return lease_manager_->CountTasks(); },
            .list_actors = [this] { return lease_manager_->leases().ListActorWorkers(); },
            .list_workers = [this] { return worker_pool_->ListRegisteredWorkers(); },
            .get_keeper = [this] { return keeper_locator_->GetLocalKeeper(); },
            // A private cluster has no `transfer_service_`, but a head is never drained.
            .move_objects = [this](const auto& done) { transfer_service_->Drain(done); },
            .describe_move = [this] { return transfer_service_->DescribeDrain(); },
            .stop = [this] { LeaveCluster(); }});
    job_manager_->SetStoppingPredicate(
        [this] { return shutting_down_ || drain_manager_->IsStopping(); });
    node_inspector_.emplace(
        InspectedNode{endpoint(), *pubsub_, gcs_client_->membership(), store_->manager(),
                      store_->arena(), *lease_manager_, *deadlock_detector_, *worker_pool_},
        options_.node_directory / "state.txt", run_after_poll);
  }

  wire::NodeInfo BuildNodeInfo() {
    wire::NodeInfo info;
    info.set_hostname(GetHostName());
    info.set_raylet_pid(static_cast<std::uint32_t>(getpid()));
    info.set_head(IsHead());
    StringMapToWire(options_.config.labels, *info.mutable_labels());
    info.set_store_capacity(options_.config.store_bytes);
    ResourcesToWire(lease_manager_->resources().totals(), *info.mutable_resources());
    if (peer_server_) {
      info.set_relay_address(peer_server_->address());
      info.set_health_address(health_server_.address.ToString());
    }
    return info;
  }

  absl::Status StartAcceptingClients() {
    const auto uptime = std::chrono::nanoseconds(Clock::now().time_since_epoch());
    TENURE_ASSIGN_OR_RETURN(listener,
                            AnnounceNode({.directory = options_.node_directory,
                                          .id = gcs_connection_->node(),
                                          .raylet_pid = getpid(),
                                          .gcs_address = options_.cluster_join.gcs_address,
                                          .start_time_ns = uptime.count()}));
    driver_listener_->Listen(std::move(listener));
    LOG(INFO) << "node " << gcs_connection_->node().Hex() << " is ready, with "
              << FormatResources(lease_manager_->resources().totals()) << ", and a store of "
              << FormatSize(options_.config.store_bytes);
    if (!is_private_) return absl::OkStatus();

    TENURE_ASSIGN_OR_RETURN(driver,
                            driver_listener_->RegisterDriver(std::move(options_.driver_socket)));
    if (output_forwarder_ != nullptr) output_forwarder_->SetKeeperOutputDriver(driver);
    handlers_.push_back(
        endpoint().OnDown([this, only_driver = driver](ProcessId process, const wire::DeathInfo&) {
          if (process == only_driver) ShutdownWorkers();
        }));
    return absl::OkStatus();
  }

  void OnSignal() {
    signalfd_siginfo signal{};
    if (read(signal_watcher_->fd(), &signal, sizeof signal) != sizeof signal) return;
    if (signal.ssi_signo == SIGCHLD) return process_manager_->ReapChildren();
    if (signal.ssi_signo == CpuTimeAlarm::kSignal) return process_manager_->OnCpuTimeAlarm();
    LOG(INFO) << "stopping at SIG" << sigabbrev_np(static_cast<int>(signal.ssi_signo));
    LeaveCluster();
  }

  void LeaveCluster() {
    if (shutting_down_) return;
    ipc_server_->Run([this] {
      gcs_client_->Leave();
      ShutdownWorkers();
    });
  }

  // Stops the loop once the workers have run their destructors and exit handlers, or timed out.
  void ShutdownWorkers() {
    if (std::exchange(shutting_down_, true)) return;
    worker_pool_->ShutdownAllWorkers();
    process_manager_->WaitForShutdown([this] { Stop(absl::OkStatus()); });
  }

  void Stop(const absl::Status& status) {
    exit_status_.Update(status);
    loop_.Stop();
  }

  [[nodiscard]] bool IsHead() const { return is_private_ || options_.cluster_join.head; }
  Endpoint& endpoint() { return ipc_server_->endpoint(); }

  RayletOptions options_;
  const bool is_private_;
  ProcessReaper& process_reaper_;
  absl::Status exit_status_;
  bool shutting_down_ = false;
  EventLoop loop_;
  // Runs work from any thread as an event of the endpoint.
  const Executor executor_ = [this](std::function<void()> work) {
    loop_.Post([this, event = std::move(work)] { ipc_server_->Run(event); });
  };

  // Each component may depend on those declared before it.
  std::unique_ptr<IpcServer> ipc_server_;
  std::optional<Pubsub> pubsub_;
  std::unique_ptr<GcsConnection> gcs_connection_;
  std::unique_ptr<GcsClient> gcs_client_;
  std::unique_ptr<PeerServer> peer_server_;  // null on a private cluster
  GrpcServer health_server_;
  std::unique_ptr<Relay> relay_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<TransferService> transfer_service_;
  std::optional<ClientRegistrar> client_registrar_;
  std::optional<DriverListener> driver_listener_;
  std::optional<ExecutableStore> executable_store_;
  std::optional<JobManager> job_manager_;
  std::unique_ptr<OutputSink> output_sink_;
  OutputForwarder* output_forwarder_ = nullptr;  // `output_sink_`, if it is one
  std::optional<WorkerProcessManager> process_manager_;
  std::optional<WorkerPool> worker_pool_;
  std::optional<MemoryMonitor> memory_monitor_;
  std::optional<LocalLeaseManager> lease_manager_;
  std::optional<PlacementService> placement_service_;
  std::optional<DeadlockDetector> deadlock_detector_;
  std::optional<ClusterQueryService> cluster_query_service_;
  std::optional<KeeperLocator> keeper_locator_;
  std::optional<MemoryStatsAggregator> memory_stats_aggregator_;
  std::optional<DrainManager> drain_manager_;
  std::optional<NodeInspector> node_inspector_;
  std::optional<FdWatcher> signal_watcher_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace

absl::Status RunRaylet(RayletOptions options, ProcessReaper& process_reaper,
                       const std::function<void()>& on_ready) {
  return Raylet(std::move(options), process_reaper).Run(on_ready);
}

}  // namespace tenure
