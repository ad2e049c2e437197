#include "python/src/calls/function_cache.h"

#include <tenure/detail/binding.h>

#include <unordered_map>
#include <utility>

#include "python/src/values/value_decoder.h"

namespace tenure::python {
namespace {

struct CachedFunction {
  LoadedFunction function;
  bool captures_objects = false;
};

// Never destroyed: a worker exits without finalizing its interpreter.
std::unordered_map<std::uint64_t, CachedFunction>& GetCachedFunctions() {
  static auto* const functions = new std::unordered_map<std::uint64_t, CachedFunction>;
  return *functions;
}

nb::object ReadDefinition(const detail::Handle& definition, bool& captures_objects) {
  nb::object result;
  CoreCall call;
  detail::WaitForDefinition(definition);
  detail::GetValues({&definition, 1}, detail::kNoTimeout, [&](const detail::IncomingValue& value) {
    const CoreCall::PythonSection section(call);
    captures_objects =
        !value.refs.empty() || !value.arrays.empty() || value.stored_payload != nullptr;
    result = DecodeValue(value);
  });
  return result;
}

void EvictFunction(std::uint64_t key) {
  const GilLock gil;
  bool is_in_cycle = false;
  if (const auto entry = GetCachedFunctions().extract(key)) {
    const CachedFunction& cached = entry.mapped();
    is_in_cycle = cached.captures_objects && Py_REFCNT(cached.function.callable.ptr()) > 1;
  }
  // An idle worker allocates nothing, so the collector would not run by itself.
  if (is_in_cycle) PyGC_Collect();
}

}  // namespace

nb::object LoadDefinition(const detail::Handle& definition) {
  bool captures_objects = false;
  return ReadDefinition(definition, captures_objects);
}

LoadedFunction FindOrLoadFunction(std::uint64_t key, detail::RefState* definition) {
  const auto found = GetCachedFunctions().find(key);
  if (found != GetCachedFunctions().end()) return found->second.function;

  const detail::Handle handle(definition);
  CachedFunction cached;
  const nb::object value = ReadDefinition(handle, cached.captures_objects);
  cached.function = {value[0], value[1]};
  detail::CallWhenErased(handle, [key] { EvictFunction(key); });
  return GetCachedFunctions().try_emplace(key, std::move(cached)).first->second.function;
}

}  // namespace tenure::python
