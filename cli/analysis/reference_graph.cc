#include "cli/analysis/reference_graph.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <ranges>
#include <tuple>

#include "common/placement/placement_groups.h"
#include "common/text/sizes.h"

namespace tenure::cli {
namespace {

using Kind = ReferenceGraph::Edge::Kind;
using Edge = ReferenceGraph::Edge;
using Continuation = ReferenceGraph::TreeRow::Continuation;
using AdjacencyMap = absl::flat_hash_map<ObjectId, std::vector<ObjectId>>;
using Objects = absl::flat_hash_set<ObjectId>;

constexpr std::size_t kMaxMatchesShown = 4;

// Every process that has read a value references its nested refs; those edges are shown as one.
auto GetEquivalenceKey(const Edge& edge) {
  const bool in_value = edge.kind == Kind::kValue;
  return std::tuple(edge.target, edge.kind, edge.through, in_value ? ProcessId{} : edge.process,
                    in_value ? CallSiteId{} : edge.site);
}

// Appends to `finished`, in post-order, the objects reachable from `start` that are not in `seen`.
// Iterative, since a chain of values may be deeper than the call stack.
void TraversePostOrder(const AdjacencyMap& adjacency, ObjectId start, Objects& seen,
                       std::vector<ObjectId>& finished) {
  if (!seen.insert(start).second) return;
  std::vector<std::pair<ObjectId, std::size_t>> path{{start, 0}};
  while (!path.empty()) {
    auto& [id, next] = path.back();
    const auto from = adjacency.find(id);
    if (from == adjacency.end() || next == from->second.size()) {
      finished.push_back(id);
      path.pop_back();
    } else if (const ObjectId to = from->second[next++]; seen.insert(to).second) {
      path.emplace_back(to, 0);
    }
  }
}

const char* DescribeOrigin(wire::RefOrigin origin) {
  switch (origin) {
    case wire::ORIGIN_TASK_ARGUMENT:
    case wire::ORIGIN_CONSTRUCTOR_ARGUMENT:
      return "an argument of ";
    case wire::ORIGIN_RESULT:
      return "inside the result of ";
    case wire::ORIGIN_VALUE:
      return "inside a value from ";
    default:
      return "from ";
  }
}

}  // namespace

ReferenceGraph::ReferenceGraph(std::deque<Object> objects, std::deque<Edge> edges)
    : objects_(std::move(objects)), edges_(std::move(edges)) {
  std::ranges::sort(objects_, {}, &Object::id);
  std::ranges::sort(edges_, {}, GetEquivalenceKey);
}

absl::StatusOr<ReferenceGraph::Object> ReferenceGraph::FindByPrefix(
    const std::string& prefix) const {
  std::vector<std::string> matches;
  Object match;
  for (const Object& object : objects_) {
    if (matches.size() == kMaxMatchesShown) break;
    if (!object.id.Hex().starts_with(prefix)) continue;
    matches.push_back(object.id.Hex());
    match = object;
  }
  if (matches.size() == 1) return match;
  if (matches.empty()) {
    return absl::NotFoundError(absl::StrCat("no live object's ID starts with ", prefix,
                                            "; it may have been freed. See `tenure memory`"));
  }
  return absl::InvalidArgumentError(absl::StrCat("several IDs start with ", prefix, ", such as ",
                                                 absl::StrJoin(matches, ", "),
                                                 "; give more digits"));
}

ReferenceGraph::Object ReferenceGraph::GetObject(ObjectId id) const {
  const auto found = std::ranges::lower_bound(objects_, id, {}, &Object::id);
  return found != objects_.end() && found->id == id ? *found : Object{.id = id};
}

std::vector<ReferenceGraph::TreeRow> ReferenceGraph::GetDirectHolders(ObjectId id,
                                                                      std::size_t depth) const {
  std::vector<TreeRow> tree_rows;
  for (const Edge& edge : std::ranges::equal_range(edges_, id, {}, &Edge::target)) {
    if (edge.kind == Kind::kArray && depth > 1) continue;
    if (tree_rows.empty() || GetEquivalenceKey(tree_rows.back().edge) != GetEquivalenceKey(edge)) {
      tree_rows.push_back({edge, depth});
    } else if (edge.kind != Kind::kValue) {
      ++tree_rows.back().count;
    }
  }
  return tree_rows;
}

std::vector<ReferenceGraph::TreeRow> ReferenceGraph::BuildHolderTree(ObjectId id) const {
  std::vector<TreeRow> tree_rows;
  std::vector<TreeRow> stack;
  std::vector<ObjectId> path;
  absl::flat_hash_map<ObjectId, std::size_t> path_indexes;  // the index in `path` at expansion
  const auto expand = [&](ObjectId object) {
    path_indexes[object] = path.size();
    path.push_back(object);
    const std::vector<TreeRow> next = GetDirectHolders(object, path.size());
    stack.insert(stack.end(), next.rbegin(), next.rend());
  };
  expand(id);
  while (!stack.empty()) {
    TreeRow& tree_row = tree_rows.emplace_back(stack.back());
    stack.pop_back();
    path.resize(tree_row.depth);
    const ObjectId through = tree_row.edge.through;
    if (through == ObjectId{}) continue;
    if (const auto path_index = path_indexes.find(through); path_index != path_indexes.end()) {
      const bool on_path = path_index->second < path.size() && path[path_index->second] == through;
      tree_row.continuation = on_path ? Continuation::kCycle : Continuation::kAbove;
    } else {
      tree_row.continuation = Continuation::kBelow;
      expand(through);
    }
  }
  return tree_rows;
}

// Kosaraju's algorithm, on the objects that no root edge reaches.
std::vector<std::vector<ObjectId>> ReferenceGraph::FindCycles() const {
  AdjacencyMap successors;
  AdjacencyMap predecessors;
  for (const Edge& edge : edges_) {
    if (edge.kind == Kind::kArray || edge.through == ObjectId{}) continue;
    successors[edge.through].push_back(edge.target);
    predecessors[edge.target].push_back(edge.through);
  }
  Objects reachable;
  std::vector<ObjectId> order;
  for (const Edge& edge : edges_) {
    if (edge.kind != Kind::kArray && edge.through == ObjectId{} &&
        successors.contains(edge.target)) {
      TraversePostOrder(successors, edge.target, reachable, order);
    }
  }
  order.clear();
  Objects seen = reachable;
  for (const Edge& edge : edges_) {
    if (successors.contains(edge.through)) TraversePostOrder(successors, edge.through, seen, order);
  }

  std::vector<std::vector<ObjectId>> cycles;
  seen = std::move(reachable);
  for (const ObjectId id : std::views::reverse(order)) {
    std::vector<ObjectId> component;
    TraversePostOrder(predecessors, id, seen, component);
    if (component.size() > 1 ||
        (component.size() == 1 && std::ranges::count(successors[id], id) != 0)) {
      std::ranges::sort(component);
      cycles.push_back(std::move(component));
    }
  }
  std::ranges::sort(cycles);
  return cycles;
}

std::string FormatDescription(const ReferenceGraph::Object& object,
                              const ClusterSnapshot& snapshot) {
  const char* noun = IsPlacementGroupId(object.id) ? "placement group " : "object ";
  return absl::StrCat(object.is_actor ? "actor " : noun, object.id.Hex(),
                      object.size != 0 ? ", " + FormatSize(object.size) : "", ", created at ",
                      snapshot.sites.GetText(object.site));
}

std::string FormatDescription(const ReferenceGraph::TreeRow& tree_row, const ReferenceGraph& graph,
                              const ClusterSnapshot& snapshot) {
  const Edge& edge = tree_row.edge;
  const std::string process = snapshot.DescribeProcess(edge.process);
  const std::string& site = snapshot.sites.GetText(edge.site);
  const std::string through = FormatDescription(graph.GetObject(edge.through), snapshot);
  std::string text;
  switch (edge.kind) {
    case Kind::kHandle:
    case Kind::kArray: {
      const char* handle = graph.GetObject(edge.target).is_actor ? "a handle" : "a ref";
      text = absl::StrCat(edge.kind == Kind::kArray ? "an Array" : handle, " in ", process, ", ",
                          DescribeOrigin(edge.origin), site,
                          edge.through != ObjectId{} ? "; that is " + through : "");
      break;
    }
    case Kind::kCall:
      text = absl::StrCat(tree_row.count == 1 ? "an unfinished call"
                                              : absl::StrCat(tree_row.count, " unfinished calls"),
                          " that ", process, " made at ", site);
      break;
    case Kind::kValue:
      text = "the value of " + through;
      break;
    case Kind::kLineage:
      text = "the lineage of " + through;
      break;
    case Kind::kMessage:
      text = absl::StrCat(snapshot.GetRole(edge.process) == "keeper"
                              ? "being published or detached, in "
                              : "a call or a reply in transit through ",
                          process, ", from ", site);
      break;
    case Kind::kUnresponsive:
      text = "a process that did not reply, or that has just released it";
      break;
  }
  if (tree_row.continuation == Continuation::kAbove) text += " (shown above)";
  if (tree_row.continuation == Continuation::kCycle) text += " (a cycle)";
  return text;
}

RowType GetRowType(const Edge& edge, const ReferenceGraph& graph) {
  switch (edge.kind) {
    case Kind::kHandle:
      return graph.GetObject(edge.target).is_actor ? RowType::kActorHandle
                                                   : RowType::kLocalReference;
    case Kind::kArray:
      return RowType::kPinnedInMemory;
    case Kind::kCall:
    case Kind::kMessage:
      return RowType::kUsedByPendingTask;
    case Kind::kValue:
      return RowType::kCapturedInObject;
    case Kind::kLineage:
      return RowType::kLineage;
    case Kind::kUnresponsive:
      break;
  }
  return RowType::kUnreported;
}

}  // namespace tenure::cli
