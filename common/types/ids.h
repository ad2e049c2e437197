#pragma once

#include <tenure/ids.h>

#include <compare>
#include <cstdint>
#include <string>
#include <utility>

namespace tenure {

// An integer ID that does not convert to other ID types. Zero is the null ID.
template <class Tag, class Integer = std::uint64_t>
struct StrongId {
  Integer value{};

  explicit operator bool() const { return value != 0; }
  auto operator<=>(const StrongId&) const = default;

  // Increments this counter and returns the new value.
  StrongId Next() { return {++value}; }

  template <class Hash>
  friend Hash AbslHashValue(Hash hash, StrongId id) {
    return Hash::combine(std::move(hash), id.value);
  }
};

// The node ID in the high 32 bits, and in the low 32 an index that the raylet never reuses.
using ProcessId = StrongId<struct ProcessTag>;
// The driver's node ID in the high 32 bits, and that node's job counter in the low 32.
using JobId = StrongId<struct JobTag>;
using LeaseId = StrongId<struct LeaseTag>;
using RequestId = StrongId<struct RequestTag>;
// A contiguous allocation in one node's object store.
using BlobId = StrongId<struct BlobTag>;
// The execution of a task that produced a value, counted from zero.
using Attempt = StrongId<struct AttemptTag, std::uint32_t>;

constexpr ProcessId MakeProcessId(NodeId node, std::uint32_t index) {
  return {std::uint64_t{node.value} << 32 | index};
}
constexpr ProcessId GetRayletId(NodeId node) { return MakeProcessId(node, 0); }
constexpr NodeId GetNodeId(ProcessId process) {
  return {static_cast<std::uint32_t>(process.value >> 32)};
}
constexpr std::uint32_t GetProcessIndex(ProcessId process) {
  return static_cast<std::uint32_t>(process.value);
}
constexpr bool IsRaylet(ProcessId process) { return GetProcessIndex(process) == 0; }
constexpr ProcessId GetOwnerId(ObjectId object) { return {object.owner}; }
constexpr NodeId GetDriverNodeId(JobId job) { return GetNodeId(ProcessId{job.value}); }

std::string Hex(ProcessId process);

// Convert the ID in any message that has `owner` and `sequence` fields.
template <class M>
ObjectId ToObjectId(const M& message) {
  return {message.owner(), message.sequence()};
}
template <class M>
void SetObjectId(M& message, ObjectId id) {
  message.set_owner(id.owner);
  message.set_sequence(id.sequence);
}
// The same for the parallel `owners` and `sequences` fields of a wire::RefTable.
template <class M>
ObjectId ToObjectId(const M& table, int index) {
  return {table.owners(index), table.sequences(index)};
}
template <class M>
void AddObjectId(M& table, ObjectId id) {
  table.add_owners(id.owner);
  table.add_sequences(id.sequence);
}

template <class Hash>
Hash AbslHashValue(Hash hash, ObjectId id) {
  return Hash::combine(std::move(hash), id.owner, id.sequence);
}

template <class Hash>
Hash AbslHashValue(Hash hash, NodeId id) {
  return Hash::combine(std::move(hash), id.value);
}

}  // namespace tenure
