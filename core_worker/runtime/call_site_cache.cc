#include "core_worker/runtime/call_site_cache.h"

#include "core_worker/runtime/function_registry.h"

namespace tenure {

CallSiteId CallSiteCache::FindOrInsert(const Key& key) {
  CallSiteId& id = ids_[key];
  if (!id) {
    const auto& [file, line, operation, function] = key;
    wire::CallSiteInfo info = MakeCallSiteInfo(file != nullptr ? file : "", line, operation);
    if (function != nullptr) *info.mutable_function() = function->descriptor;
    id = table_.InternInfo(info);
  }
  last_key_ = key;
  last_id_ = id;
  return id;
}

}  // namespace tenure
