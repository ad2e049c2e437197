#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/rpc/endpoint.h"
#include "proto/gcs.pb.h"
#include "proto/job.pb.h"
#include "raylet/gcs_client/gcs_connection.h"
#include "raylet/gcs_client/membership.h"

namespace tenure {

// The raylet's client of the GCS, in both started and private clusters. It has no socket, thread or
// clock, runs on the endpoint's thread, and reconnects after a restart of the GCS. It also serves
// wire::NameRequest and wire::GetClusterInfoRequest on the endpoint.
//
// Create the GcsConnection, then an Endpoint for its node's raylet, then the client; set the
// handlers, and call Join. The class is abstract only to hide the members of its one
// implementation.
class GcsClient {
 public:
  static std::unique_ptr<GcsClient> Create(Endpoint& endpoint, GcsConnection& connection);
  virtual ~GcsClient() = default;

  // Registers this node. `on_joined` runs once, when membership() first has every node.
  // `on_removed` runs at most once, when the GCS has declared this node dead or has been
  // unreachable for too long; the raylet must then exit with its workers. `reason` is a complete
  // message.
  virtual void Join(wire::NodeInfo self, std::function<void()> on_joined,
                    std::function<void(const std::string& reason)> on_removed) = 0;
  virtual void StartDraining() = 0;
  // Deregisters before a clean exit, so that other nodes need not wait for the death timeout.
  virtual void Leave() = 0;

  virtual Membership& membership() = 0;
  // Call on every change. Reports are coalesced, and none is sent in a one-node cluster.
  virtual void ReportFreeResources(const wire::FreeResources& free) = 0;
  // Reports that the relay cannot reach the live node `peer`, so that the GCS removes one of the
  // two. Repeat it about once a second while the condition lasts: the GCS does not retain reports.
  virtual void ReportUnreachable(NodeId peer) = 0;

  // The high half of a job's ID is its driver's node. That node's raylet registers and ends the
  // job, and serves its spec to other raylets, so that no task waits for the GCS.
  virtual void RegisterJob(JobId job, const wire::JobSpec& spec) = 0;
  virtual void EndJob(JobId job) = 0;
  // Returns the running jobs whose driver is on this node.
  [[nodiscard]] virtual std::vector<wire::JobInfo> ListLocalJobs() const = 0;
  // Calls `done` asynchronously with the job's spec, or with null if the job has ended.
  virtual void FetchJob(JobId job, std::function<void(const wire::JobSpec*)> done) = 0;
  // `handler` runs once for each fetched remote job that ends, or whose driver's node dies.
  virtual void OnJobEnded(std::function<void(JobId)> handler) = 0;
};

}  // namespace tenure
