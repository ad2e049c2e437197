#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "common/types/ids.h"
#include "proto/gcs.pb.h"

namespace tenure {

struct Name {
  wire::NameSpace space{};
  std::string text;
  std::string name_space{};  // empty for the shared one

  bool operator==(const Name&) const = default;
  // The names of one namespace are adjacent.
  auto operator<=>(const Name& other) const {
    return std::tie(space, name_space, text) <=>
           std::tie(other.space, other.name_space, other.text);
  }
};

// The persistent state of the GCS.
struct GcsState {
  // Returns an empty cluster with a random ID. Node IDs also start at a random number, so that an
  // ID from an earlier cluster is not mistaken for a current one.
  static GcsState MakeInitial();

  std::uint64_t cluster = 0;
  NodeId last_node;
  std::vector<wire::NodeInfo> nodes;  // sorted by ID
  std::vector<wire::JobInfo> jobs;
  std::vector<std::pair<Name, wire::Binding>> names;
};

// Receives each change to a GcsState. The base class discards them, for a private cluster.
class GcsStorage {
 public:
  virtual ~GcsStorage() = default;

  virtual void SaveLastNode(NodeId /*node*/) {}
  virtual void SaveNode(const wire::NodeInfo& /*node*/) {}
  virtual void EraseNode(NodeId /*node*/) {}
  virtual void SaveJob(const wire::JobInfo& /*job*/) {}
  virtual void EraseJob(JobId /*job*/) {}
  virtual void SaveName(const Name& /*name*/, const wire::Binding& /*binding*/) {}
  virtual void EraseName(const Name& /*name*/) {}
};

}  // namespace tenure
