#pragma once

#include <deque>
#include <string>
#include <vector>

#include "cli/state/cluster_snapshot.h"
#include "cli/state/reference_row.h"

namespace tenure::cli {

// The cluster-wide graph of the references that keep each object in scope.
class ReferenceGraph {
 public:
  struct Object {
    ObjectId id;
    std::uint64_t size = 0;
    CallSiteId site;  // where it was created
    bool is_actor = false;
  };

  // One reference to `target`.
  struct Edge {
    enum class Kind : std::uint8_t {
      kHandle,
      kArray,  // pins the bytes, but not the nested refs
      kCall,
      kValue,
      kLineage,
      kMessage,       // a queued task or a reply, or the keeper's name table
      kUnresponsive,  // an owner or a borrower that did not reply
    };

    ObjectId target;
    // The object whose lifetime bounds the edge's: the outer value, the reconstructible result, or
    // the actor that `process` hosts. Zero for a root edge.
    ObjectId through;
    ProcessId process;
    CallSiteId site;
    wire::RefOrigin origin = wire::ORIGIN_PUT;
    Kind kind = Kind::kHandle;
  };

  // One row of the holder tree, in depth-first order.
  struct TreeRow {
    enum class Continuation : std::uint8_t { kNone, kBelow, kAbove, kCycle };

    Edge edge;
    std::size_t depth = 1;
    std::size_t count = 1;  // of equivalent edges
    Continuation continuation =
        Continuation::kNone;  // where the holders of `edge.through` are shown
  };

  // `objects` and `edges` need not be sorted.
  ReferenceGraph(std::deque<Object> objects, std::deque<Edge> edges);
  // `snapshot` must include the process states.
  static ReferenceGraph Read(InspectClient& client, ClusterSnapshot& snapshot);

  // Returns NotFound if no ID starts with `prefix`, or InvalidArgument if several do.
  [[nodiscard]] absl::StatusOr<Object> FindByPrefix(const std::string& prefix) const;
  // Sets only the ID if the object's owner did not reply.
  [[nodiscard]] Object GetObject(ObjectId id) const;
  // Each object is expanded once, so the tree is no larger than the graph.
  [[nodiscard]] std::vector<TreeRow> BuildHolderTree(ObjectId id) const;
  // Returns the strongly connected components that no root edge reaches, each sorted by ID.
  [[nodiscard]] std::vector<std::vector<ObjectId>> FindCycles() const;

 private:
  [[nodiscard]] std::vector<TreeRow> GetDirectHolders(ObjectId id, std::size_t depth) const;

  std::deque<Object> objects_;  // sorted by ID
  std::deque<Edge> edges_;      // sorted by target
};

// "object 3fa4..., 1 MiB, created at main.cc:12 (put)".
std::string FormatDescription(const ReferenceGraph::Object& object,
                              const ClusterSnapshot& snapshot);
// Completes "it is held by ...".
std::string FormatDescription(const ReferenceGraph::TreeRow& tree_row, const ReferenceGraph& graph,
                              const ClusterSnapshot& snapshot);
// Returns the type of the row of a process whose only reference is `edge`.
RowType GetRowType(const ReferenceGraph::Edge& edge, const ReferenceGraph& graph);

}  // namespace tenure::cli
