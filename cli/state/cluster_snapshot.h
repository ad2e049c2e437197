#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/state/inspect_client.h"
#include "common/metrics/metric_table.h"
#include "common/types/call_site_table.h"

namespace tenure::cli {

// The cluster's nodes and processes at the start of a report.
struct ClusterSnapshot {
  struct Node {
    wire::NodeInfo info;
    std::optional<wire::NodeStats> stats;  // absent if the raylet did not reply
  };
  struct Process {
    wire::RegisterProcess registration;
    wire::ProcessState state;
  };

  // Returns zero for an unknown process.
  [[nodiscard]] std::uint32_t GetPid(ProcessId process) const;
  // "driver", "actor Trial", "task Add", "worker", "keeper" or "raylet".
  [[nodiscard]] std::string GetRole(ProcessId process) const;
  // "actor Trial (pid 41, node 00000002)".
  [[nodiscard]] std::string DescribeProcess(ProcessId process) const;
  // Returns the actor that `process` hosts, or a zero ID.
  [[nodiscard]] ObjectId GetHostedActor(ProcessId process) const;

  std::map<NodeId, Node> nodes;
  std::map<ProcessId, Process> processes;
  CallSiteTable sites;  // also interns the sites of pages that are read later
};

// What to fetch in addition to each node's store usage and process list.
struct SnapshotOptions {
  bool processes = false;  // each process's state, with its page sets
  bool waits = false;
  bool tables = false;
};

// Returns Unavailable if the local raylet does not reply. Other failures are recorded in `client`.
absl::StatusOr<ClusterSnapshot> TakeSnapshot(InspectClient& client, SnapshotOptions options);

// Returns one message for each process that did not reply.
std::vector<std::string> DescribeUnresponsive(const InspectClient& client,
                                              const ClusterSnapshot& snapshot);

// Enqueues the requests that cover `page_set`. `field` selects the table: refs or tasks.
void RequestPages(InspectClient& client, ProcessId process, const wire::PageSet& page_set,
                  wire::PageSet* (wire::InspectRequest::*field)(), bool with_edges,
                  const InspectClient::Handler& handler);

// Reads every reference table: all owned objects in ascending order of ID, then all borrowed ones.
void ReadReferenceTables(InspectClient& client, const ClusterSnapshot& snapshot, bool with_edges,
                         const std::function<void(ProcessId, const wire::RefPage&)>& read);

// Maps the call site indexes of one page to IDs in a CallSiteTable.
class CallSiteDecoder {
 public:
  CallSiteDecoder(CallSiteTable& sites,
                  const google::protobuf::RepeatedPtrField<std::string>& encoded_sites);

  CallSiteId operator[](std::uint32_t index) const {
    return index < ids_.size() ? ids_[index] : CallSiteId{};
  }

 private:
  std::vector<CallSiteId> ids_;
};

}  // namespace tenure::cli
