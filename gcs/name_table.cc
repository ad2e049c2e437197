#include "gcs/name_table.h"

#include <absl/strings/str_cat.h>

#include "common/types/error_info.h"
#include "common/types/name_validation.h"

namespace tenure {
namespace {

constexpr std::size_t kMaxRequestBytes = std::size_t{512} << 10;
constexpr std::size_t kMaxNamePageBytes = std::size_t{64} << 10;

bool IsSameObject(const wire::Binding& a, const wire::Binding& b) {
  return a.owner() == b.owner() && a.sequence() == b.sequence();
}

}  // namespace

std::optional<wire::ErrorInfo> NameTable::ValidateRequest(const wire::NameRequest& request) {
  if (auto error = ValidateName(request.name())) return error;
  if (auto error = ValidateNamespace(request.name_space())) return error;
  if (request.ByteSizeLong() > kMaxRequestBytes) {
    return MakeErrorInfo(wire::ERROR_USAGE,
                         "The name of this C++ type is too long to record. Wrap it in a struct.");
  }
  return std::nullopt;
}

NameTable::NameTable(GcsStorage& storage, const std::vector<std::pair<Name, wire::Binding>>& saved)
    : storage_(storage) {
  for (const auto& [name, binding] : saved) Insert(name, binding);
}

wire::NameReply NameTable::HandleRequest(const wire::NameRequest& request) {
  wire::NameReply reply;
  reply.set_request(request.request());
  const Name name{request.space(), request.name(), request.name_space()};
  if (request.list() != wire::NameRequest::NONE) {
    ListNames(name, request.list() == wire::NameRequest::ALL_NAMESPACES, reply);
    return reply;
  }
  const auto bound = bindings_.find(name);
  const bool is_bound = bound != bindings_.end();
  const bool as_expected = is_bound == request.has_expected() &&
                           (!is_bound || IsSameObject(bound->second, request.expected()));
  if (!request.write() || !as_expected) {
    if (is_bound) *reply.mutable_binding() = bound->second;
    return reply;
  }

  if (is_bound) Erase(bound);
  if (!request.has_desired()) return reply;
  if (bindings_.size() >= kMaxNames) {
    *reply.mutable_error() = MakeErrorInfo(
        wire::ERROR_USAGE, absl::StrCat("The cluster already has ", kMaxNames,
                                        " names, which is its limit. Unpublish some, or publish "
                                        "one value that holds many refs."));
    return reply;
  }
  Insert(name, request.desired());
  storage_.SaveName(name, request.desired());
  *reply.mutable_binding() = request.desired();
  return reply;
}

void NameTable::ListNames(const Name& first, bool all_namespaces, wire::NameReply& page) const {
  std::size_t bytes = 0;
  for (auto next = bindings_.lower_bound(first); next != bindings_.end() && !page.has_next();
       ++next) {
    const Name& name = next->first;
    if (name.space != first.space) return;
    if (!all_namespaces && name.name_space != first.name_space) return;
    wire::ScopedName& item = bytes < kMaxNamePageBytes ? *page.add_names() : *page.mutable_next();
    item.set_name_space(name.name_space);
    item.set_name(name.text);
    bytes += item.ByteSizeLong();
  }
}

void NameTable::RemoveNamesOfOwner(ProcessId owner) {
  const auto owned = by_owner_.extract(owner);
  if (!owned) return;
  for (const Name& name : owned.mapped()) {
    storage_.EraseName(name);
    bindings_.erase(name);
  }
}

std::size_t NameTable::CountOwnedBy(ProcessId owner) const {
  const auto owned = by_owner_.find(owner);
  return owned == by_owner_.end() ? 0 : owned->second.size();
}

std::vector<ProcessId> NameTable::ListOwnersOnNode(NodeId node) const {
  std::vector<ProcessId> owners;
  for (auto owned = by_owner_.lower_bound(GetRayletId(node));
       owned != by_owner_.end() && GetNodeId(owned->first) == node; ++owned) {
    owners.push_back(owned->first);
  }
  return owners;
}

void NameTable::Insert(const Name& name, const wire::Binding& binding) {
  bindings_.emplace(name, binding);
  by_owner_[ProcessId{binding.owner()}].insert(name);
}

void NameTable::Erase(Bindings::iterator bound) {
  storage_.EraseName(bound->first);
  const auto owned = by_owner_.find(ProcessId{bound->second.owner()});
  owned->second.erase(bound->first);
  if (owned->second.empty()) by_owner_.erase(owned);
  bindings_.erase(bound);
}

}  // namespace tenure
