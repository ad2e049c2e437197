#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <optional>

#include "cli/cluster_session.h"
#include "cli/subcommand.h"
#include "common/net/address.h"
#include "common/os/process.h"
#include "common/text/durations.h"
#include "common/text/escape.h"
#include "common/types/node_death.h"

namespace tenure::cli {
namespace {

constexpr std::chrono::milliseconds kExitAfterDrainTimeout(30'000);

bool MatchesNodeName(const wire::NodeInfo& node, const std::string& name) {
  const absl::StatusOr<Address> address = Address::Parse(node.relay_address());
  return NodeId{node.id()}.Hex().starts_with(absl::AsciiStrToLower(name)) ||
         node.hostname() == name || node.relay_address() == name ||
         (address.ok() && address->host == name);
}

absl::StatusOr<NodeId> FindNode(const wire::GetClusterInfoReply& cluster, const std::string& name) {
  std::vector<std::string> matches;
  NodeId found;
  absl::Status not_found = absl::NotFoundError(
      absl::StrCat("there is no node \"", name, "\"; `tenure status` lists them"));
  for (const wire::NodeInfo& node : cluster.nodes()) {
    if (name.empty() || !MatchesNodeName(node, name)) continue;
    const NodeId id{node.id()};
    if (node.state() == wire::NODE_DEAD) {
      not_found = absl::NotFoundError("node " + id.Hex() + " is dead already: it " +
                                      FormatNodeDeathCause(node));
    } else {
      found = id;
      matches.push_back(id.Hex());
    }
  }
  if (matches.empty()) return not_found;
  if (matches.size() == 1) return found;
  return absl::InvalidArgumentError(absl::StrCat("\"", name, "\" could be any of ",
                                                 absl::StrJoin(matches, ", "),
                                                 "; give a prefix that only one of these IDs has"));
}

// Other nodes learn of a node's death shortly before its raylet has removed its files.
void AwaitRayletIfLocal(NodeId id) {
  for (const LocalNode& node : FindNodes(GetRunDirectory().value_or(""))) {
    if (node.id != id) continue;
    if (const auto raylet = Process::Open(node.raylet_pid); raylet.ok()) {
      std::ignore = raylet->WaitForExit(kExitAfterDrainTimeout);
    }
  }
}

class DrainCommand final : public Subcommand {
 public:
  void DeclareFlags(Flags& flags) override {
    flags.AddText("NODE", "", name_, "A node's ID, a prefix of it, or its host");
    flags.AddText("--actor-timeout", "TIME", actor_timeout_,
                  "How long actors have to finish their calls");
    flags.AddSwitch("--force", force_,
                    "End the node's drivers, and lose the objects that its processes own");
    ClusterSession::DeclareAddressFlag(flags, address_);
  }

  absl::Status Run() override {
    const auto actor_timeout = ParseDuration(actor_timeout_, {}, std::chrono::days(7));
    if (!actor_timeout) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--actor-timeout ", actor_timeout_, ": give a time such as 30s or 5m, of at most 168h"));
    }
    TENURE_ASSIGN_OR_RETURN(session, ClusterSession::Open(address_));
    TENURE_ASSIGN_OR_RETURN(cluster, session->GetClusterInfo());
    TENURE_ASSIGN_OR_RETURN(node, FindNode(cluster, name_));
    if (!cluster.gcs_replied()) {
      return absl::UnavailableError("the GCS does not answer; try again once it is back");
    }

    Endpoint& endpoint = session->endpoint();
    const ProcessId raylet = GetRayletId(node);
    const HandlerRegistration reply_handler = endpoint.On<wire::NodeDrained>(
        [this](ProcessId, wire::NodeDrained& reply) { error_ = reply.error(); });
    const HandlerRegistration progress_handler =
        endpoint.On<wire::DrainProgress>([](ProcessId, const wire::DrainProgress& progress) {
          std::cerr << EscapeForTerminal(progress.text()) << '\n';
        });
    wire::DrainNode request;
    request.set_actor_timeout_seconds(
        std::chrono::ceil<std::chrono::seconds>(*actor_timeout).count());
    request.set_force(force_);
    endpoint.Send(raylet, request);
    const auto is_finished = [&] { return error_.has_value() || endpoint.IsDown(raylet); };
    if (!session->WaitUntil(is_finished, Clock::now() + kReplyTimeout)) {
      std::cerr << "Node " << node.Hex() << " is draining. Ctrl-C does not cancel the drain.\n";
      session->WaitUntil(is_finished, kNever);
    }
    if (!error_) {
      const NodeId dead_node = endpoint.IsDown(raylet) ? node : session->node().id;
      return absl::AbortedError("node " + dead_node.Hex() + " died before the drain finished");
    }
    if (!error_->empty()) {
      return absl::FailedPreconditionError("cannot drain node " + node.Hex() + ": " + *error_);
    }

    endpoint.Send(raylet, wire::StopDrainedNode());
    session->WaitUntil([&] { return endpoint.IsDown(raylet); },
                       Clock::now() + kExitAfterDrainTimeout);
    AwaitRayletIfLocal(node);
    std::cout << "Drained node " << node.Hex() << ".\n";
    return absl::OkStatus();
  }

 private:
  std::string name_;
  std::string actor_timeout_ = "60s";
  bool force_ = false;
  std::string address_;
  std::optional<std::string> error_;  // from NodeDrained; empty on success
};

}  // namespace

std::unique_ptr<Subcommand> MakeDrainCommand() { return std::make_unique<DrainCommand>(); }

}  // namespace tenure::cli
