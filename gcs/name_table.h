#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "gcs/storage/gcs_storage.h"

namespace tenure {

// Maps the names of actors and published objects to their bindings, indexed by owner.
class NameTable {
 public:
  static constexpr std::size_t kMaxNames = 1'000'000;

  // Returns an error if `request` exceeds a size limit. Raylets call it before they forward one.
  static std::optional<wire::ErrorInfo> ValidateRequest(const wire::NameRequest& request);

  NameTable(GcsStorage& storage, const std::vector<std::pair<Name, wire::Binding>>& saved);

  // Performs the lookup, listing or compare-and-swap that proto/names.proto describes.
  wire::NameReply HandleRequest(const wire::NameRequest& request);
  void RemoveNamesOfOwner(ProcessId owner);

  [[nodiscard]] std::size_t CountOwnedBy(ProcessId owner) const;
  [[nodiscard]] std::vector<ProcessId> ListOwnersOnNode(NodeId node) const;

 private:
  using Bindings = std::map<Name, wire::Binding>;

  void ListNames(const Name& first, bool all_namespaces, wire::NameReply& page) const;
  void Insert(const Name& name, const wire::Binding& binding);
  void Erase(Bindings::iterator bound);

  GcsStorage& storage_;
  Bindings bindings_;
  std::map<ProcessId, std::set<Name>> by_owner_;
};

}  // namespace tenure
