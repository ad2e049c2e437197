#pragma once

// The untyped boundary between the public templates and libtenure.so. Every function here is
// thread-safe, throws the exceptions of tenure/errors.h, and calls back under no lock.

#include <tenure/call_site.h>
#include <tenure/detail/call_options.h>
#include <tenure/detail/export.h>
#include <tenure/detail/function_ref.h>
#include <tenure/detail/handle.h>
#include <tenure/detail/scheduling_options.h>
#include <tenure/detail/shared_bytes.h>
#include <tenure/runtime.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenure::detail {

// Payloads and arrays larger than this live in the store.
inline constexpr std::size_t kInlineLimit = std::size_t{100} * 1024;

using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout kNoTimeout = Timeout::max();

// Arrays: in the store above kInlineLimit while a runtime is running, on the heap otherwise.

TENURE_API WritableBytes AllocateZeroed(std::size_t size, CallSite site);
TENURE_API WritableBytes AllocateUninitialized(std::size_t size, CallSite site);
TENURE_API SharedBytes SealBytes(WritableBytes bytes) noexcept;
TENURE_API SharedBytes CopyBytes(std::span<const std::byte> bytes, CallSite site);
// memcpy, on several threads if that is faster.
TENURE_API void CopyLarge(std::byte* to, const std::byte* from, std::size_t size);

// Values. A value is a payload, with its refs and its large arrays in tables beside it.

struct OutgoingValue {
  std::size_t size;                     // of the payload
  FunctionRef<void(std::byte*)> write;  // writes the payload; called at most once
  std::span<RefState* const> refs;      // none null; the caller keeps them alive
  std::span<const SharedBytes> arrays;  // each larger than kInlineLimit
};

// Valid during the call that it is passed to. Construct a Handle from a ref to retain it.
struct IncomingValue {
  std::span<const std::byte> payload;
  std::span<RefState* const> refs;
  std::span<const SharedBytes> arrays;
  // Set if `payload` is in the store. Copy it to keep reading `payload` in place.
  const SharedBytes* stored_payload = nullptr;
};

// A view of the handles inside consecutive ObjectRefs, or of one.
using Handles = std::span<const Handle>;

TENURE_API Handle PutValue(const OutgoingValue& value, CallSite site);
// Calls `read` for each ref, in order.
TENURE_API void GetValues(Handles refs, Timeout timeout,
                          FunctionRef<void(const IncomingValue&)> read);
// Waits for `count` refs to be ready, and returns the indices of at most that many, ascending.
TENURE_API std::vector<std::size_t> WaitForValues(Handles refs, std::size_t count, Timeout timeout);
// Runs `callback` once the ref is ready or the runtime ends, on the library's callback thread.
TENURE_API void CallWhenReady(const Handle& ref, std::function<void()> callback);
TENURE_API RefCounts GetRefCounts(const Handle& ref);
TENURE_API void CallWhenFreed(const Handle& ref, std::function<void()> callback);

// Two programs agree on a type if both of these are equal. Valid during the call.
struct TypeDescription {
  std::string_view name;
  std::string_view layout;  // the definitions of the user-defined types in it
};

TENURE_API void PublishValue(std::string_view name, const Handle& ref, const TypeDescription& type);
TENURE_API Handle LookupValue(std::string_view name, const TypeDescription& type, CallSite site);
TENURE_API void UnpublishValue(std::string_view name);

// Functions: tasks, methods and constructors.

// One execution of a function in a worker.
class Invocation {
 public:
  [[nodiscard]] virtual IncomingValue GetArguments() const = 0;
  [[nodiscard]] virtual IncomingValue GetDependency(std::size_t index) const = 0;
  // The n of Returns(n), or zero for an ordinary call.
  [[nodiscard]] virtual std::size_t GetSplitCount() const = 0;
  // Called once for each result, in order. A void function returns one empty payload; a
  // constructor returns nothing.
  virtual void Return(const OutgoingValue& value) = 0;
  [[nodiscard]] virtual void* GetActorInstance() const = 0;
  virtual void SetActorInstance(std::shared_ptr<void> actor) = 0;

 protected:
  ~Invocation() = default;
};

// A registered function. It is never destroyed.
struct Function;

enum class FunctionKind : std::uint8_t { kTask, kMethod, kConstructor };

// The name of every function that has none.
inline constexpr std::string_view kLambdaName = "lambda";

// The strings and `context` must last as long as the program. `context` is passed to each callback.
struct FunctionDefinition {
  FunctionKind kind;
  std::string_view symbol;  // identifies the function across processes
  std::string_view module;  // distinguishes functions that have the same symbol
  void* context;
  void (*invoke)(void* context, Invocation& call);
  // "Add", "Counter::Add", or for a constructor "Counter".
  std::string (*get_name)(void* context);
  // Calls `receive` once. A call runs only if the caller and the executor agree on the result.
  void (*describe_signature)(void* context, FunctionRef<void(const TypeDescription&)> receive);
  // It returns an Async. A method that does makes every actor of its class async.
  bool is_async = false;
  std::string_view class_symbol{};  // of a C++ method or constructor
};

// Makes a function executable in this process. It runs no callback, so it is safe before main.
TENURE_API const Function* RegisterFunction(const FunctionDefinition& definition);
// Computes the name and the signature of `function`, once, and returns `function`. Call it before
// `function` is used in a CallRequest.
TENURE_API const Function* PrepareFunction(const Function* function);

struct CallRequest {
  const Function* function;
  OutgoingValue arguments;
  std::span<RefState* const> dependencies;  // a null one is a UsageError
  CallSite site;
};

struct TaskOptions {
  double cpus = 1;
  int max_retries = 3;
  SharedOptions<SchedulingOptions> scheduling;
  SharedOptions<CallOptions> call;
};

struct MethodOptions {
  int max_retries = 0;
  std::uint32_t concurrency_group = 0;  // see SetConcurrencyGroups
  SharedOptions<CallOptions> call;
};

struct ActorOptions {
  double cpus = 0;
  SharedOptions<SchedulingOptions> scheduling;
  std::string name;
  std::optional<std::string> name_space;  // default: the job's
  std::string metadata;                   // opaque; see ActorInfo in actor_backend.h
  bool get_if_exists = false;
  bool replace_existing = false;
  bool detached = false;
  int max_restarts = 0;
  // All calls start on one thread, and overlap only if they are deferred.
  bool is_async = false;
  std::optional<int> max_concurrency;  // 1 by default, or 1,000 for an async actor
};

TENURE_API Handle SubmitTask(const CallRequest& call, const TaskOptions& options);
// For Returns(n). Calls `on_result` with each result's ref, in order.
TENURE_API void SubmitSplitTask(const CallRequest& call, const TaskOptions& options, std::size_t n,
                                FunctionRef<void(Handle)> on_result);
// With `recursive`, the calls that a running call has submitted are cancelled too.
TENURE_API void CancelTask(const Handle& result, bool force, bool recursive = false);

TENURE_API Handle CreateActor(const CallRequest& constructor, const ActorOptions& options,
                              std::string_view class_name);
TENURE_API Handle SubmitMethod(const Handle& actor, const CallRequest& call,
                               const MethodOptions& options);
TENURE_API void SubmitSplitMethod(const Handle& actor, const CallRequest& call,
                                  const MethodOptions& options, std::size_t n,
                                  FunctionRef<void(Handle)> on_result);
TENURE_API Handle FindActor(std::string_view name, std::string_view class_name, CallSite site);
TENURE_API void KillActor(const Handle& actor);

}  // namespace tenure::detail
