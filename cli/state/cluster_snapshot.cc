#include "cli/state/cluster_snapshot.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

namespace tenure::cli {
namespace {

void RequestNodeState(InspectClient& client, NodeId node, SnapshotOptions options,
                      ClusterSnapshot& snapshot) {
  wire::InspectRequest request;
  request.mutable_node()->set_with_waits(options.waits);
  request.mutable_node()->set_with_tables(options.tables);
  client.EnqueueRequest(
      GetRayletId(node), request, [&client, node, options, &snapshot](wire::InspectReply& reply) {
        const wire::NodeStats& stats =
            snapshot.nodes[node].stats.emplace(std::move(*reply.mutable_node()));
        for (const wire::RegisterProcess& registration : stats.processes()) {
          snapshot.processes[{registration.process()}].registration = registration;
        }
        for (const wire::NodeInfo& info : stats.nodes()) {
          snapshot.nodes[{info.id()}].info = info;
          if (info.id() != node.value) RequestNodeState(client, {info.id()}, options, snapshot);
        }
      });
}

}  // namespace

std::uint32_t ClusterSnapshot::GetPid(ProcessId process) const {
  if (const auto node = nodes.find(GetNodeId(process)); IsRaylet(process) && node != nodes.end()) {
    return node->second.info.raylet_pid();
  }
  const auto found = processes.find(process);
  return found != processes.end() ? found->second.registration.pid() : 0;
}

std::string ClusterSnapshot::GetRole(ProcessId process) const {
  if (IsRaylet(process)) return "raylet";
  const auto found = processes.find(process);
  if (found == processes.end()) return "process";
  const auto& [registration, state] = found->second;
  if (!state.running().empty()) return FormatOperation(DecodeCallSite(state.running()));
  return absl::AsciiStrToLower(wire::RegisterProcess::Role_Name(registration.role()));
}

std::string ClusterSnapshot::DescribeProcess(ProcessId process) const {
  const std::uint32_t pid = GetPid(process);
  return absl::StrCat(GetRole(process), " (", pid != 0 ? absl::StrCat("pid ", pid, ", ") : "",
                      "node ", GetNodeId(process).Hex(), ")");
}

ObjectId ClusterSnapshot::GetHostedActor(ProcessId process) const {
  const auto found = processes.find(process);
  return found != processes.end() ? ToObjectId(found->second.state.actor()) : ObjectId{};
}

absl::StatusOr<ClusterSnapshot> TakeSnapshot(InspectClient& client, SnapshotOptions options) {
  ClusterSnapshot snapshot;
  RequestNodeState(client, client.local_node(), options, snapshot);
  client.AwaitAllUnbounded();
  if (snapshot.nodes.empty()) {
    return absl::UnavailableError(
        absl::StrCat("the raylet of node ", client.local_node().Hex(), " ",
                     client.unresponsive().at(GetRayletId(client.local_node()))));
  }
  if (!options.processes) return snapshot;

  wire::InspectRequest request;
  request.mutable_process();
  for (auto& [id, process] : snapshot.processes) {
    client.EnqueueRequest(id, request, [&state = process.state](wire::InspectReply& reply) {
      state = std::move(*reply.mutable_process());
    });
  }
  client.AwaitAllUnbounded();
  return snapshot;
}

std::vector<std::string> DescribeUnresponsive(const InspectClient& client,
                                              const ClusterSnapshot& snapshot) {
  std::vector<std::string> messages;
  for (const auto& [process, reason] : client.unresponsive()) {
    messages.push_back(
        absl::StrCat("The ", snapshot.DescribeProcess(process), " did not answer: it ", reason,
                     IsRaylet(process) ? ". Its node" : ". What it holds", " is left out."));
  }
  return messages;
}

void RequestPages(InspectClient& client, ProcessId process, const wire::PageSet& page_set,
                  wire::PageSet* (wire::InspectRequest::*field)(), bool with_edges,
                  const InspectClient::Handler& handler) {
  std::vector<std::uint64_t> pages(page_set.pages().begin(), page_set.pages().end());
  std::ranges::sort(pages);
  for (auto first = pages.begin(); first != pages.end();) {
    const auto last = std::ranges::next(first, kMaxPagesPerRequest, pages.end());
    wire::InspectRequest request;
    wire::PageSet& part = *(request.*field)();
    part.set_owner(page_set.owner());
    part.set_with_edges(with_edges);
    part.mutable_pages()->Add(std::exchange(first, last), last);
    client.EnqueueRequest(process, std::move(request), handler);
  }
}

void ReadReferenceTables(InspectClient& client, const ClusterSnapshot& snapshot, bool with_edges,
                         const std::function<void(ProcessId, const wire::RefPage&)>& read) {
  for (const bool owned : {true, false}) {
    for (const auto& [id, process] : snapshot.processes) {
      for (const wire::PageSet& page_set : process.state.refs()) {
        if ((page_set.owner() == id.value) != owned) continue;
        RequestPages(client, id, page_set, &wire::InspectRequest::mutable_refs, with_edges,
                     [&read, from = id](wire::InspectReply& reply) { read(from, reply.refs()); });
      }
    }
  }
  client.AwaitAllWindowed();
}

CallSiteDecoder::CallSiteDecoder(
    CallSiteTable& sites, const google::protobuf::RepeatedPtrField<std::string>& encoded_sites) {
  for (const std::string& encoded : encoded_sites) {
    wire::CallSiteInfo info = DecodeCallSite(encoded);
    if (info.has_function()) {
      // One source line is one call site in a report, whichever build of the program ran it.
      info.mutable_function()->clear_hash();
      info.mutable_function()->clear_signature();
    }
    ids_.push_back(sites.InternInfo(info));
  }
}

}  // namespace tenure::cli
