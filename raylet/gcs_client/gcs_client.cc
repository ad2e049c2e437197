#include "raylet/gcs_client/gcs_client.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "common/config/runtime_config.h"
#include "common/types/protocol_version.h"
#include "common/util/logging.h"
#include "proto/admin.pb.h"
#include "raylet/gcs_client/job_directory.h"
#include "raylet/gcs_client/name_forwarder.h"

namespace tenure {
namespace {

constexpr Duration kMinReportInterval = std::chrono::milliseconds(20);
constexpr Duration kReportIntervalPerNode = std::chrono::microseconds(250);
constexpr Duration kJobListTimeout = std::chrono::seconds(1);
// Exceeds the GCS's death timeout: until then, TCP retransmission recovers sooner than
// reconnecting.
constexpr int kMaxMissedHeartbeats = 5;

bool IsSameResource(const wire::Resource& a, const wire::Resource& b) {
  return a.name() == b.name() && a.amount() == b.amount() &&
         std::ranges::equal(a.device_amounts(), b.device_amounts());
}

class GcsClientImpl final : public GcsClient, GcsConnection::Receiver {
 public:
  GcsClientImpl(Endpoint& endpoint, GcsConnection& connection)
      : endpoint_(endpoint),
        connection_(connection),

        heartbeat_period_(
            std::chrono::milliseconds(connection.node_allocation().heartbeat_millis())),
        jobs_(endpoint),
        names_(endpoint, connection, endpoint.config().gcs_request_timeout),
        heartbeat_timer_(endpoint.timers(), [this] { OnHeartbeatTimer(); }),
        report_timer_(endpoint.timers(), [this] { SendFreeResources(); }),
        job_list_timer_(endpoint.timers(), [this] { SendClusterInfo(nullptr); }) {
    cluster_info_handler_ = endpoint.On<wire::GetClusterInfoRequest>(
        [this](ProcessId from, wire::GetClusterInfoRequest&) { OnClusterInfoRequest(from); });
    membership_.OnNode([this](const wire::NodeInfo&) { ScheduleReport(); });
  }
  ~GcsClientImpl() override { connection_.Close(); }

  void Join(wire::NodeInfo self, std::function<void()> on_joined,
            std::function<void(const std::string&)> on_removed) override {
    self_ = std::move(self);
    self_.set_id(connection_.node().value);
    self_.set_state(wire::NODE_ALIVE);
    if (!free_unsent_) *free_.mutable_resources() = self_.resources();
    on_joined_ = std::move(on_joined);
    on_removed_ = std::move(on_removed);
    ScheduleHeartbeat();
    connection_.Open(endpoint_, *this);
  }

  void StartDraining() override { SetState(wire::NODE_DRAINING); }

  void Leave() override {
    SetState(wire::NODE_DEAD);
    Stop();
  }

  Membership& membership() override { return membership_; }

  void ReportFreeResources(const wire::FreeResources& free) override {
    // Each resource update makes the schedulers report again, which must not cause another update.
    if (std::ranges::equal(free.resources(), free_.resources(), IsSameResource) &&
        std::ranges::equal(free.throttled_jobs(), free_.throttled_jobs())) {
      return;
    }
    free_ = free;
    free_unsent_ = true;
    ScheduleReport();
  }

  void ReportUnreachable(NodeId peer) override {
    wire::GcsClientMessage message;
    message.set_unreachable(peer.value);
    Send(message);
  }

  void RegisterJob(JobId job, const wire::JobSpec& spec) override {
    wire::GcsClientMessage message;
    *message.mutable_job_started() = jobs_.Register(job, spec);
    Send(message);
  }

  void EndJob(JobId job) override {
    if (!jobs_.End(job)) return;
    wire::GcsClientMessage message;
    message.set_job_ended(job.value);
    Send(message);
  }

  [[nodiscard]] std::vector<wire::JobInfo> ListLocalJobs() const override {
    return jobs_.ListLocalJobs();
  }

  void FetchJob(JobId job, JobDirectory::FetchCallback done) override {
    jobs_.Fetch(job, std::move(done));
  }

  void OnJobEnded(std::function<void(JobId)> handler) override {
    jobs_.OnEnded(std::move(handler));
  }

 private:
  void OnConnected() override {
    connected_ = true;
    missed_heartbeats_ = 0;
    wire::GcsClientMessage message;
    wire::RegisterNodeRequest& request = *message.mutable_register_node();
    request.set_protocol_version(kProtocolVersion);
    request.set_cluster(connection_.node_allocation().cluster());
    *request.mutable_node() = self_;
    for (wire::JobInfo& job : jobs_.ListLocalJobs()) *request.add_jobs() = std::move(job);
    Send(message);
  }

  void OnMessage(const wire::GcsServerMessage& message) override {
    missed_heartbeats_ = 0;
    partition_duration_ = {};
    time_since_last_message_ = {};
    switch (message.kind_case()) {
      case wire::GcsServerMessage::kSnapshot:
        OnSnapshot(message.snapshot());
        break;
      case wire::GcsServerMessage::kChanges:
        membership_.Apply(message.changes());
        break;
      case wire::GcsServerMessage::kName:
        names_.OnReply(message.name());
        break;
      case wire::GcsServerMessage::kWatchOwner:
        names_.WatchOwner({message.watch_owner()});
        break;
      case wire::GcsServerMessage::kJobs:
        SendClusterInfo(&message.jobs());
        break;
      case wire::GcsServerMessage::kRemovalReason:
        HandleRemoval(message.removal_reason());
        break;
      case wire::GcsServerMessage::kHeartbeat:
      case wire::GcsServerMessage::KIND_NOT_SET:
        break;
    }
  }

  void OnDisconnected() override {
    LOG_IF(WARNING, joined_) << "Lost the connection to the GCS; running jobs continue";
    connected_ = false;
    joined_ = false;
    names_.OnDisconnected();
  }

  void OnGcsAbsent() override { partition_duration_ = {}; }

  void OnSnapshot(const wire::Snapshot& snapshot) {
    LOG_IF(INFO, !on_joined_) << "Connected to the GCS again";
    joined_ = true;
    heartbeat_period_ = std::chrono::milliseconds(snapshot.heartbeat_millis());
    ScheduleHeartbeat();
    free_unsent_ = true;
    membership_.Apply(snapshot);
    names_.OnJoined(snapshot);
    ScheduleReport();
    if (on_joined_) std::exchange(on_joined_, nullptr)();
  }

  void ScheduleHeartbeat() {
    if (heartbeat_period_ != Duration::zero()) heartbeat_timer_.FireWithin(heartbeat_period_);
  }

  // Both durations advance by `heartbeat_period_` on each tick, not by elapsed time, so a raylet
  // that resumes from SIGSTOP contacts the GCS before it times out.
  void OnHeartbeatTimer() {
    partition_duration_ += heartbeat_period_;
    time_since_last_message_ += heartbeat_period_;
    // A long death timeout extends both timeouts.
    const Duration min_timeout = heartbeat_period_ * (kMaxMissedHeartbeats + 2);
    if (partition_duration_ > std::max(endpoint_.config().gcs_unreachable_timeout, min_timeout) ||
        time_since_last_message_ > std::max(endpoint_.config().gcs_restart_timeout, min_timeout)) {
      const auto seconds = std::chrono::round<std::chrono::seconds>(time_since_last_message_);
      HandleRemoval(absl::StrCat("node ", connection_.node().Hex(), " has not reached the GCS for ",
                                 seconds.count(), " s"));
      return;
    }
    ScheduleHeartbeat();
    if (!connected_) return;
    if (++missed_heartbeats_ > kMaxMissedHeartbeats) {
      OnDisconnected();
      connection_.Reconnect();
      return;
    }
    wire::GcsClientMessage message;
    message.mutable_heartbeat();
    Send(message);
  }

  void ScheduleReport() {
    if (!free_unsent_ || !joined_ || membership_.nodes().size() < 2) return;
    report_timer_.FireWithin(std::max(next_report_ - endpoint_.Now(), Duration::zero()));
  }

  // The interval grows with the node count, which bounds the reports that the GCS receives each
  // second.
  void SendFreeResources() {
    const Duration interval = kReportIntervalPerNode * std::ssize(membership_.nodes());
    next_report_ = endpoint_.Now() + std::max(interval, kMinReportInterval);
    free_unsent_ = false;
    wire::GcsClientMessage message;
    *message.mutable_free() = free_;
    Send(message);
  }

  void OnClusterInfoRequest(ProcessId from) {
    cluster_info_requesters_.insert(from);
    job_list_timer_.FireWithin(joined_ ? kJobListTimeout : Duration::zero());
    wire::GcsClientMessage message;
    message.mutable_list_jobs();
    Send(message);
  }

  void SendClusterInfo(const wire::JobList* list) {
    job_list_timer_.Disarm();
    wire::GetClusterInfoReply reply;
    for (const auto& [id, node] : membership_.nodes()) *reply.add_nodes() = node.info;
    for (const wire::NodeInfo& dead : membership_.recently_dead()) *reply.add_nodes() = dead;
    reply.set_gcs_replied(list != nullptr);
    if (list != nullptr) *reply.mutable_jobs() = list->jobs();
    for (const ProcessId requester : std::exchange(cluster_info_requesters_, {}))
      endpoint_.Send(requester, reply);
  }

  void SetState(wire::NodeState state) {
    self_.set_state(state);
    wire::GcsClientMessage message;
    message.set_set_state(state);
    Send(message);
  }

  void HandleRemoval(const std::string& reason) {
    Stop();
    on_removed_(reason);
  }

  void Stop() {
    connection_.Close();
    connected_ = false;
    joined_ = false;
    names_.OnDisconnected();
    heartbeat_timer_.Disarm();
  }

  // Drops `message` while disconnected: the next RegisterNodeRequest carries the current state.
  void Send(const wire::GcsClientMessage& message) {
    if (connected_) connection_.Send(message);
  }

  Endpoint& endpoint_;
  GcsConnection& connection_;

  wire::NodeInfo self_;
  std::function<void()> on_joined_;
  std::function<void(const std::string&)> on_removed_;

  bool connected_ = false;  // RegisterNodeRequest has been sent
  bool joined_ = false;     // its Snapshot has been received
  Duration heartbeat_period_;
  int missed_heartbeats_ = 0;
  Duration partition_duration_{};
  Duration time_since_last_message_{};

  wire::FreeResources free_;
  bool free_unsent_ = false;
  Time next_report_{};
  std::set<ProcessId> cluster_info_requesters_;

  Membership membership_;
  JobDirectory jobs_;
  NameForwarder names_;
  Timer heartbeat_timer_;
  Timer report_timer_;
  Timer job_list_timer_;
  HandlerRegistration cluster_info_handler_;
};

}  // namespace

std::unique_ptr<GcsClient> GcsClient::Create(Endpoint& endpoint, GcsConnection& connection) {
  return std::make_unique<GcsClientImpl>(endpoint, connection);
}

}  // namespace tenure
