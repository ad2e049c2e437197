#pragma once

#include <absl/container/flat_hash_set.h>

#include <deque>

#include "cli/state/cluster_snapshot.h"

namespace tenure::cli {

// The contents of every node's store, indexed by object. Each byte in memory or on disk is charged
// to exactly one copy; a blob that two objects share is charged to the first.
class StoreIndex {
 public:
  using Kind = wire::StorePage::Item::Kind;

  // An object's bytes on one node.
  struct Copy {
    ObjectId object;  // zero for an unsealed buffer
    std::uint64_t size = 0;
    std::uint64_t store_bytes = 0;
    std::uint64_t disk_bytes = 0;
    std::uint64_t retained_bytes = 0;  // in memory or on disk, counted once
    NodeId node;
    CallSiteId site;
    std::uint32_t age_tenths = 0;
    Kind kind = wire::StorePage::Item::PINNED;
    bool in_memory = false;
    bool on_disk = false;
    bool charged = false;  // a row already accounts for its bytes
  };
  // A process that reads a copy, or writes an unsealed buffer.
  struct Reader {
    ObjectId object;
    ProcessId process;
    std::uint32_t pid = 0;
    CallSiteId site;
    wire::RefOrigin origin = wire::ORIGIN_PUT;
    std::size_t copy = 0;  // an index into copies()
    bool charged = false;
  };

  StoreIndex(InspectClient& client, ClusterSnapshot& snapshot);

  std::deque<Copy>& copies() { return copies_; }
  std::deque<Reader>& readers() { return readers_; }
  // Returns the first copy of `object` for which `matches` is true, or null.
  Copy* FindCopy(ObjectId object, detail::FunctionRef<bool(const Copy&)> matches);
  Reader* FindReader(ObjectId object, ProcessId process);

 private:
  void RequestPage(InspectClient& client, NodeId node, const wire::StoreCursor& cursor,
                   CallSiteTable& sites);
  void AddItem(NodeId node, const wire::StorePage::Item& item, CallSiteId site,
               const CallSiteTable& sites);
  void TraceArguments(ClusterSnapshot& snapshot);

  std::deque<Copy> copies_;
  std::vector<std::uint32_t> by_object_;  // indexes into `copies_`
  std::deque<Reader> readers_;            // sorted by object, then by process
  absl::flat_hash_set<std::pair<NodeId, BlobId>> shared_blobs_;
};

// How the bytes that were made at a site came about.
wire::RefOrigin GetOrigin(const wire::CallSiteInfo& site);

}  // namespace tenure::cli
