#include "common/rpc/request_table.h"

#include <vector>

namespace tenure {

void RequestTable::Add(ProcessId peer, RequestId id, Entry entry) {
  entries_.emplace(std::pair(peer, id), std::move(entry));
}

void RequestTable::Complete(ProcessId peer, RequestId id,
                            const google::protobuf::MessageLite& prototype,
                            google::protobuf::MessageLite& reply) {
  const auto it = entries_.find({peer, id});
  if (it == entries_.end() || it->second.reply_prototype != &prototype) return;
  entries_.extract(it).mapped().callback(&reply);
}

void RequestTable::Fail(ProcessId peer, RequestId id) {
  if (const auto node = entries_.extract({peer, id})) node.mapped().callback(nullptr);
}

void RequestTable::Remove(ProcessId peer, RequestId id) {
  // Extracted first, because the callback's captures may use the table when they are destroyed.
  const auto node = entries_.extract({peer, id});
}

void RequestTable::FailRequestsTo(ProcessId peer) {
  while (true) {
    const auto it = entries_.lower_bound({peer, RequestId{}});
    if (it == entries_.end() || it->first.first != peer) return;
    entries_.extract(it).mapped().callback(nullptr);
  }
}

void RequestTable::RemoveRequestsOf(const void* owner) {
  std::vector<std::pair<ProcessId, RequestId>> keys;
  for (const auto& [key, entry] : entries_) {
    if (entry.owner == owner) keys.push_back(key);
  }
  for (const auto& [peer, id] : keys) Remove(peer, id);
}

}  // namespace tenure
