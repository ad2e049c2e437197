#pragma once

// The part of layout.h that libtenure.so implements: it turns C++ type information into text.

#include <tenure/detail/backend.h>
#include <tenure/detail/export.h>
#include <tenure/detail/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace tenure::detail {

// Returns the readable form of a std::type_info::name().
TENURE_API std::string DemangleTypeName(const char* mangled_name);
// Returns "Add", "Counter::Add" or "Counter" for the mangled name of a TaskTag, a MethodTag or a
// ConstructorTag.
TENURE_API std::string ExtractFunctionName(FunctionKind kind, const char* mangled_tag);

class LayoutBuilder;

// A type, and the function that adds the definitions of the types in it.
struct TypeLayout {
  const char* mangled_name;
  void (*add_definitions)(LayoutBuilder&);
};

// One instantiation of a TenureFields hook's `fields(...)`.
struct HookCall {
  const TypeLayout* field_types;
  std::size_t field_count;
  const HookCall* next;
};

// Accumulates the definitions. Each Add function also adds those of the types that it mentions,
// and ignores a type that is already defined, so a recursive type terminates.
class LayoutBuilder {
 public:
  // `field_names` are GetFieldSignature's results.
  virtual void AddAggregate(const char* mangled_name, std::span<const TypeLayout> field_types,
                            std::span<const char* const> field_names) = 0;
  // `enumerators` is GetEnumSignature's result for `values`.
  virtual void AddEnum(const char* mangled_name, const char* underlying_type,
                       const char* enumerators, std::span<const std::int64_t> values) = 0;
  // A type whose members cannot be inspected, or an Array's element, which is read in place.
  virtual void AddSize(const char* mangled_name, std::size_t size) = 0;

  // Receives one `fields(...)` of a hook, with the offset of each field in its object, or -1 for
  // one that is stored elsewhere. It may throw, to stop the hook.
  using HookObserver = FunctionRef<void(const HookCall&, std::span<const std::ptrdiff_t> offsets)>;
  // `calls` lists every `fields(...)` in the hook. `run_hook` runs it on a default-constructed
  // object, which gives their order. `may_throw` is false for a noexcept hook.
  virtual void AddHookedClass(const char* mangled_name, const HookCall* calls,
                              void (*run_hook)(HookObserver), bool may_throw) = 0;

 protected:
  ~LayoutBuilder() = default;
};

// How much of a TenureFields hook is run to describe its class.
enum class HookRun : std::uint8_t {
  kComplete,
  // Stops once each distinct `fields(...)` has been seen, so that code after them, which may expect
  // decoded values, does not run in a program that only passes the class to its own tasks.
  kUntilAllCallsSeen,
};

// Returns the definitions that `types` need. Runs default constructors and TenureFields hooks.
TENURE_API std::string DescribeLayout(std::span<const TypeLayout> types, HookRun hook_run);

}  // namespace tenure::detail
