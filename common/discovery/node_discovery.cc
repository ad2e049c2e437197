#include "common/discovery/node_discovery.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <optional>
#include <set>

#include "common/discovery/run_directory.h"
#include "common/net/address.h"

namespace tenure {
namespace {

// Compares resolved addresses, so that "localhost:7000" equals "127.0.0.1:7000".
bool IsSameAddress(const Address& requested, const std::string& recorded) {
  const absl::StatusOr<Address> parsed = Address::Parse(recorded);
  if (!parsed.ok() || parsed->port != requested.port) return false;
  return *parsed == requested ||
         ResolveAddress(*parsed).value_or(*parsed) == ResolveAddress(requested).value_or(requested);
}

absl::StatusOr<LocalNode> FindNodeById(const std::string& hex_id) {
  TENURE_ASSIGN_OR_RETURN(run_directory, GetRunDirectory());
  for (const LocalNode& node : FindNodes(run_directory)) {
    if (node.id.Hex() == hex_id) return node;
  }
  return absl::UnavailableError(
      absl::StrCat("no node ", hex_id, " is running under ", run_directory.string()));
}

}  // namespace

absl::StatusOr<LocalNode> FindStartedNode(const std::string& address) {
  std::optional<Address> requested;
  if (address != "auto") {
    const absl::StatusOr<Address> parsed = Address::Parse(address);
    if (!parsed.ok()) {
      return absl::InvalidArgumentError("the address '" + address +
                                        "' is neither \"auto\" nor HOST:PORT");
    }
    requested = *parsed;
  }
  TENURE_ASSIGN_OR_RETURN(run_directory, GetRunDirectory());
  std::set<std::string> other_addresses;
  for (const LocalNode& node : FindNodes(run_directory)) {
    if (node.gcs_address.empty()) continue;
    if (!requested || IsSameAddress(*requested, node.gcs_address)) return node;
    other_addresses.insert(node.gcs_address);
  }
  return absl::UnavailableError(absl::StrCat(
      "no node", requested ? " of the cluster at " + address : "", " is running under ",
      run_directory.string(),
      other_addresses.empty() ? "" : " (only of " + absl::StrJoin(other_addresses, " and ") + ")",
      "; start one on this machine with `tenure start ",
      requested ? "--address " + address : "--head",
      "`, or set TENURE_TMPDIR to the value that a running node was started with"));
}

absl::StatusOr<Fd> JoinNode(const std::string& address) {
  // The length distinguishes an ID from the port of a host that is called "node".
  const std::string prefix = "node:";
  const bool is_node_id =
      address.starts_with(prefix) && address.size() == prefix.size() + NodeId().Hex().size();
  TENURE_ASSIGN_OR_RETURN(
      node, is_node_id ? FindNodeById(address.substr(prefix.size())) : FindStartedNode(address));
  return ConnectToNode(node);
}

}  // namespace tenure
