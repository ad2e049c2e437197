#include "cli/state/store_index.h"

#include <algorithm>
#include <numeric>

namespace tenure::cli {
namespace {

using Item = wire::StorePage::Item;

std::pair<ObjectId, ProcessId> GetKey(const StoreIndex::Reader& reader) {
  return {reader.object, reader.process};
}

}  // namespace

wire::RefOrigin GetOrigin(const wire::CallSiteInfo& site) {
  if (site.operation() != wire::CallSiteInfo::CALL) return wire::ORIGIN_PUT;
  if (site.function().kind() == wire::FunctionDescriptor::TASK) return wire::ORIGIN_TASK;
  return site.function().kind() == wire::FunctionDescriptor::METHOD ? wire::ORIGIN_ACTOR_CALL
                                                                    : wire::ORIGIN_PUT;
}

StoreIndex::StoreIndex(InspectClient& client, ClusterSnapshot& snapshot) {
  for (const auto& [id, node] : snapshot.nodes) RequestPage(client, id, {}, snapshot.sites);
  client.AwaitAllWindowed();
  by_object_.resize(copies_.size());
  std::iota(by_object_.begin(), by_object_.end(), 0);
  std::ranges::stable_sort(by_object_, {}, [this](std::uint32_t i) { return copies_[i].object; });
  std::ranges::sort(readers_, {}, GetKey);
  TraceArguments(snapshot);
}

void StoreIndex::RequestPage(InspectClient& client, NodeId node, const wire::StoreCursor& cursor,
                             CallSiteTable& sites) {
  wire::InspectRequest request;
  *request.mutable_store() = cursor;
  client.EnqueueRequest(GetRayletId(node), request,
                        [this, &client, node, &sites](wire::InspectReply& reply) {
                          const wire::StorePage& page = reply.store();
                          const CallSiteDecoder page_sites(sites, page.sites());
                          for (const Item& item : page.items())
                            AddItem(node, item, page_sites[item.site()], sites);
                          if (page.has_next()) RequestPage(client, node, page.next(), sites);
                        });
}

void StoreIndex::AddItem(NodeId node, const Item& item, CallSiteId site,
                         const CallSiteTable& sites) {
  Copy copy{.object = ToObjectId(item.object()),
            .node = node,
            .site = site,
            .age_tenths = item.age_tenths(),
            .kind = item.kind()};
  for (const wire::StorePage::Blob& blob : item.blobs()) {
    copy.size += blob.size();
    copy.in_memory |= blob.in_memory();
    copy.on_disk |= blob.on_disk();
    if (blob.shared_id() != 0 && !shared_blobs_.emplace(node, BlobId{blob.shared_id()}).second) {
      continue;
    }
    copy.store_bytes += blob.in_memory() ? blob.size() : 0;
    copy.disk_bytes += blob.on_disk() ? blob.size() : 0;
    copy.retained_bytes += blob.in_memory() || blob.on_disk() ? blob.size() : 0;
  }
  if (!copy.in_memory && !copy.on_disk) return;  // an evicted secondary copy
  for (const wire::StorePage::Reader& reader : item.readers()) {
    readers_.push_back({.object = copy.object,
                        .process = {reader.process()},
                        .pid = reader.pid(),
                        .site = site,
                        .origin = item.kind() == Item::UNSEALED ? wire::ORIGIN_UNSEALED_BUFFER
                                                                : GetOrigin(sites.GetInfo(site)),
                        .copy = copies_.size()});
  }
  copies_.push_back(copy);
}

void StoreIndex::TraceArguments(ClusterSnapshot& snapshot) {
  for (const auto& [id, process] : snapshot.processes) {
    const CallSiteDecoder sites(snapshot.sites, process.state.sites());
    for (const wire::ProcessState::Argument& argument : process.state.arguments()) {
      Reader* reader = FindReader(ToObjectId(argument.object()), id);
      if (reader == nullptr) continue;
      reader->site = sites[argument.site()];
      reader->origin = argument.origin();
    }
  }
}

StoreIndex::Copy* StoreIndex::FindCopy(ObjectId object,
                                       detail::FunctionRef<bool(const Copy&)> matches) {
  const auto get_object_id = [this](std::uint32_t i) { return copies_[i].object; };
  for (const std::uint32_t i : std::ranges::equal_range(by_object_, object, {}, get_object_id)) {
    if (matches(copies_[i])) return &copies_[i];
  }
  return nullptr;
}

StoreIndex::Reader* StoreIndex::FindReader(ObjectId object, ProcessId process) {
  const std::pair key{object, process};
  const auto found = std::ranges::lower_bound(readers_, key, {}, GetKey);
  return found != readers_.end() && GetKey(*found) == key ? &*found : nullptr;
}

}  // namespace tenure::cli
