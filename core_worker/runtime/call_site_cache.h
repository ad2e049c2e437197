#pragma once

#include <absl/container/flat_hash_map.h>
#include <tenure/detail/backend.h>

#include <cstdint>
#include <tuple>

#include "common/types/call_site_table.h"

namespace tenure {

// Maps the API's CallSite values to interned IDs. It is keyed by the address of `site.file`, which
// CallSite requires to be immortal: comparing its characters would slow every Put and Remote.
// Not thread-safe.
class CallSiteCache {
 public:
  explicit CallSiteCache(CallSiteTable& table) : table_(table) {}

  CallSiteId Intern(CallSite site, wire::CallSiteInfo::Operation operation) {
    return InternKey({site.file, site.line, operation, nullptr});
  }
  CallSiteId Intern(CallSite site, const detail::Function& function) {
    return InternKey({site.file, site.line, wire::CallSiteInfo::CALL, &function});
  }

 private:
  using Key = std::tuple<const char*, std::uint32_t, wire::CallSiteInfo::Operation,
                         const detail::Function*>;

  CallSiteId InternKey(const Key& key) { return key == last_key_ ? last_id_ : FindOrInsert(key); }
  CallSiteId FindOrInsert(const Key& key);

  CallSiteTable& table_;
  absl::flat_hash_map<Key, CallSiteId> ids_;
  Key last_key_;
  CallSiteId last_id_;
};

}  // namespace tenure
