#include "core_worker/runtime/function_registry.h"

#include <absl/strings/str_cat.h>
#include <xxhash.h>

#include <iterator>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/types/error_info.h"
#include "common/util/mutex.h"
#include "core_worker/libraries/library_loader.h"
#include "core_worker/runtime/type_descriptor.h"

namespace tenure {
namespace {

// A FunctionId has a hash of the symbol in its high bits, and a hash of the module in these. The
// module distinguishes static functions with one name. A program that was built elsewhere matches
// by the symbol alone.
constexpr std::uint64_t kModuleMask = (std::uint64_t{1} << 20) - 1;

struct Registry {
  Mutex mutex;
  std::map<FunctionId, detail::Function> functions ABSL_GUARDED_BY(mutex);
  std::set<std::string> async_class_keys ABSL_GUARDED_BY(mutex);
};

// Classes in the anonymous namespaces of different modules may have the same symbol.
std::string GetClassKey(const detail::FunctionDefinition& definition) {
  std::string key(definition.class_symbol);
  if (key.find("_GLOBAL__N") != std::string::npos) key += definition.module;
  return key;
}

// Never destroyed: functions are registered before main, and may be called after it.
Registry& GetRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

std::uint64_t HashText(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

wire::FunctionDescriptor::Kind ToWireKind(detail::FunctionKind kind) {
  if (kind == detail::FunctionKind::kTask) return wire::FunctionDescriptor::TASK;
  return kind == detail::FunctionKind::kMethod ? wire::FunctionDescriptor::METHOD
                                               : wire::FunctionDescriptor::CONSTRUCTOR;
}

const detail::Function* FindFunctionById(FunctionId id) {
  Registry& registry = GetRegistry();
  const MutexLock lock(registry.mutex);
  const auto exact = registry.functions.find(id);
  if (exact != registry.functions.end()) return &exact->second;
  const auto first = registry.functions.lower_bound({id.value & ~kModuleMask});
  const auto last = registry.functions.upper_bound({id.value | kModuleMask});
  return std::distance(first, last) == 1 ? &first->second : nullptr;
}

// The symbol includes the parameter types, so a function whose parameters changed has another ID.
// Returns a function with the kind and name of `expected`, or null.
const detail::Function* FindFunctionByName(const wire::FunctionDescriptor& expected) {
  if (expected.name().empty() || expected.name() == detail::kLambdaName) return nullptr;
  std::vector<const detail::Function*> candidates;
  {
    Registry& registry = GetRegistry();
    const MutexLock lock(registry.mutex);
    for (const auto& [id, function] : registry.functions) {
      if (ToWireKind(function.definition.kind) == expected.kind()) candidates.push_back(&function);
    }
  }
  for (const detail::Function* candidate : candidates) {
    const detail::FunctionDefinition& definition = candidate->definition;
    if (definition.get_name(definition.context) == expected.name()) return candidate;
  }
  return nullptr;
}

wire::ErrorInfo MakeSignatureError(const wire::FunctionDescriptor& expected,
                                   const wire::FunctionDescriptor& actual) {
  const std::string executor = actual.kind() == wire::FunctionDescriptor::METHOD
                                   ? "the actor's program"
                                   : "the worker's program";
  return MakeErrorInfo(
      wire::ERROR_TYPE_MISMATCH,
      absl::StrCat("did not run: ", actual.name(), " has a different signature in ", executor,
                   ". Build both programs from the same definitions.",
                   FormatTypeMismatch("in the caller", expected.signature(), "in " + executor,
                                      actual.signature())));
}

bool HasId(const detail::Function* function, FunctionId id) {
  return function != nullptr && function->id == id;
}

wire::ErrorInfo MakeLibraryError(const wire::FunctionDescriptor& expected,
                                 const absl::Status& status) {
  return MakeErrorInfo(wire::ERROR_USAGE,
                       absl::StrCat("did not run: its worker lacks ", expected.name(), ". ",
                                    status.message(), " Every node needs the same file there."));
}

wire::ErrorInfo MakeUnregisteredError(const wire::FunctionDescriptor& expected) {
  if (expected.kind() == wire::FunctionDescriptor::METHOD) {
    return MakeErrorInfo(
        wire::ERROR_USAGE,
        absl::StrCat("did not run: the actor's program never registered the method ",
                     expected.name(),
                     ". A program registers only the methods that it calls somewhere, or lists in "
                     "Actor<Class>().Methods<&Class::Method>(). List it in the actor's program, "
                     "and create the actor again."));
  }
  return MakeErrorInfo(
      wire::ERROR_USAGE,
      "did not run: the worker's program never registered this function. A worker_command must be "
      "built from the same tasks, and a library of tasks must be loaded with "
      "tenure::LoadTaskLibrary, or before tenure::Init or tenure::RunWorker.");
}

}  // namespace

bool HasAsyncMethods(const detail::Function& constructor) {
  Registry& registry = GetRegistry();
  const MutexLock lock(registry.mutex);
  return registry.async_class_keys.contains(GetClassKey(constructor.definition));
}

const detail::Function* detail::RegisterFunction(const FunctionDefinition& definition) {
  Registry& registry = GetRegistry();
  const MutexLock lock(registry.mutex);
  if (definition.is_async && !definition.class_symbol.empty()) {
    registry.async_class_keys.insert(GetClassKey(definition));
  }
  // Every process registers in the same order, so each resolves a collision in the same way.
  for (std::uint64_t module_hash = HashText(definition.module);; ++module_hash) {
    const FunctionId id{(HashText(definition.symbol) & ~kModuleMask) | (module_hash & kModuleMask)};
    const Function& function = registry.functions.try_emplace(id, id, definition).first->second;
    if (function.definition.invoke == definition.invoke &&
        function.definition.context == definition.context) {
      return &function;
    }
  }
}

const detail::Function* detail::PrepareFunction(const Function* function) {
  std::call_once(function->prepared, [function] {
    const FunctionDefinition& definition = function->definition;
    wire::FunctionDescriptor& descriptor = function->descriptor;
    descriptor.set_kind(ToWireKind(definition.kind));
    descriptor.set_module(std::string(definition.module));
    descriptor.set_name(definition.get_name(definition.context));
    descriptor.set_hash(function->id.value);
    definition.describe_signature(definition.context, [&](const TypeDescription& signature) {
      *descriptor.mutable_signature() = MakeTypeDescriptor(signature);
    });
  });
  return function;
}

std::variant<const detail::Function*, wire::ErrorInfo> ResolveFunction(
    FunctionId id, const wire::CallSiteInfo& call_site) {
  const wire::FunctionDescriptor& expected = call_site.function();
  const detail::Function* exact = FindFunctionById(id);
  if (!HasId(exact, id)) {
    // A function that matches only by its symbol may be from an earlier build of a failed library.
    const absl::Status status = RetryFailedLibraries();
    exact = FindFunctionById(id);
    if (!status.ok() && !HasId(exact, id)) return MakeLibraryError(expected, status);
  }
  const detail::Function* function = exact != nullptr ? exact : FindFunctionByName(expected);
  if (function == nullptr) return MakeUnregisteredError(expected);
  const wire::FunctionDescriptor& actual = detail::PrepareFunction(function)->descriptor;
  if (expected.has_signature() && expected.signature().hash() != actual.signature().hash()) {
    return MakeSignatureError(expected, actual);
  }
  // The signature of a method includes its class and qualifiers, so with the name it identifies the
  // method even if two compilers mangle its symbol differently.
  if (exact != nullptr || actual.kind() == wire::FunctionDescriptor::METHOD) return function;
  return MakeUnregisteredError(expected);
}

}  // namespace tenure
