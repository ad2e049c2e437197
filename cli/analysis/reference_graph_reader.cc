// Builds a ReferenceGraph from the cluster's reference tables, task tables and stores.

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "cli/analysis/reference_graph.h"
#include "cli/state/store_index.h"

namespace tenure::cli {
namespace {

using Kind = ReferenceGraph::Edge::Kind;
using Edge = ReferenceGraph::Edge;
using Object = ReferenceGraph::Object;
using Ref = wire::RefPage::Ref;

class GraphReader {
 public:
  explicit GraphReader(ClusterSnapshot& snapshot) : snapshot_(snapshot) {}

  void ReadRefs(ProcessId process, const wire::RefPage& page) {
    const CallSiteDecoder sites(snapshot_.sites, page.sites());
    const ObjectId actor = snapshot_.GetHostedActor(process);
    for (const Ref& ref : page.refs()) {
      const ObjectId id{page.owner(), ref.sequence()};
      const Edge edge{
          .target = id, .process = process, .site = sites[ref.site()], .origin = ref.origin()};
      CountHolder(ref, edge);
      if (ref.local() != 0) {
        edges_.emplace_back(edge).through = actor;
      } else if (ref.transit() != 0) {
        edges_.emplace_back(edge).kind = Kind::kMessage;
      }
      if (const std::int64_t internal_count = ref.submitted() + ref.contained() + ref.lineage()) {
        UnattributedRefs& unattributed = unattributed_[{id, process}];
        unattributed.count += internal_count;
        unattributed.site = edge.site;
      }
    }
    ReadEdges(process, page);
  }

  template <class Page>
  void ReadEdges(ProcessId process, const Page& page) {
    const CallSiteDecoder sites(snapshot_.sites, page.sites());
    for (const wire::ReferenceEdge& wire_edge : page.edges()) {
      Edge edge{.process = process, .site = sites[wire_edge.site()], .kind = Kind::kCall};
      if (wire_edge.kind() != wire::ReferenceEdge::SUBMITTED) {
        edge.kind =
            wire_edge.kind() == wire::ReferenceEdge::CONTAINED ? Kind::kValue : Kind::kLineage;
        edge.through = ToObjectId(wire_edge.source());
      }
      absl::flat_hash_set<ObjectId> seen;
      for (const wire::ObjectId& target : wire_edge.targets()) {
        edge.target = ToObjectId(target);
        if (!seen.insert(edge.target).second) continue;
        edges_.push_back(edge);
        --unattributed_[{edge.target, process}].count;
      }
    }
  }

  void ReadStores(StoreIndex stores) {
    for (const StoreIndex::Copy& copy : stores.copies()) {
      if (copy.object != ObjectId{}) AddOrphanObject({copy.object, copy.size, copy.site});
    }
    for (const StoreIndex::Reader& reader : stores.readers()) {
      edges_.push_back({reader.object, snapshot_.GetHostedActor(reader.process), reader.process,
                        reader.site, reader.origin, Kind::kArray});
    }
  }

  // An unattributed count becomes a root edge, so missing data never makes a live object look like
  // a leak.
  ReferenceGraph Finish() && {
    for (const auto& [key, unattributed] : unattributed_) {
      if (unattributed.count <= 0) continue;
      edges_.push_back({.target = key.first,
                        .process = key.second,
                        .site = unattributed.site,
                        .kind = Kind::kMessage});
    }
    for (const auto& [id, borrowers] : unseen_borrowers_) {
      if (borrowers > 0) edges_.push_back({.target = id, .kind = Kind::kUnresponsive});
    }
    for (const auto& [id, object] : orphan_objects_) objects_.push_back(object);
    return {std::move(objects_), std::move(edges_)};
  }

 private:
  struct UnattributedRefs {
    std::int64_t count = 0;
    CallSiteId site;
  };

  void CountHolder(const Ref& ref, const Edge& edge) {
    const bool is_actor = ref.value_state() == Ref::ACTOR;
    if (GetOwnerId(edge.target) == edge.process) {
      objects_.push_back({edge.target, ref.size(), edge.site, is_actor});
      if (ref.borrowers() != 0) unseen_borrowers_[edge.target] = ref.borrowers();
    } else if (const auto borrowed = unseen_borrowers_.find(edge.target);
               borrowed != unseen_borrowers_.end()) {
      --borrowed->second;
    } else if (AddOrphanObject({edge.target, ref.size(), {}, is_actor})) {
      edges_.push_back({.target = edge.target, .kind = Kind::kUnresponsive});
    }
  }

  // Adds an object that its owner did not list. Returns false if `object` is already known.
  bool AddOrphanObject(const Object& object) {
    return !std::ranges::binary_search(objects_, object.id, {}, &Object::id) &&
           orphan_objects_.emplace(object.id, object).second;
  }

  ClusterSnapshot& snapshot_;
  std::deque<Object> objects_;  // sorted by ID
  absl::flat_hash_map<ObjectId, Object> orphan_objects_;
  std::deque<Edge> edges_;
  absl::flat_hash_map<std::pair<ObjectId, ProcessId>, UnattributedRefs> unattributed_;
  absl::flat_hash_map<ObjectId, std::int64_t> unseen_borrowers_;
};

}  // namespace

ReferenceGraph ReferenceGraph::Read(InspectClient& client, ClusterSnapshot& snapshot) {
  GraphReader reader(snapshot);
  ReadReferenceTables(client, snapshot, /*with_edges=*/true,
                      std::bind_front(&GraphReader::ReadRefs, &reader));
  for (const auto& [id, process] : snapshot.processes) {
    RequestPages(client, id, process.state.calls(), &wire::InspectRequest::mutable_calls,
                 /*with_edges=*/true, [&reader, from = id](wire::InspectReply& reply) {
                   reader.ReadEdges(from, reply.calls());
                 });
  }
  client.AwaitAllWindowed();
  reader.ReadStores(StoreIndex(client, snapshot));
  return std::move(reader).Finish();
}

}  // namespace tenure::cli
