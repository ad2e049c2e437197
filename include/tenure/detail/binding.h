#pragma once

// What a binding for another language needs besides backend.h. The same rules apply: every function
// is thread-safe, throws the exceptions of tenure/errors.h, and calls back under no lock unless
// stated otherwise.

#include <tenure/call_site.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/export.h>
#include <tenure/detail/handle.h>
#include <tenure/detail/shared_bytes.h>
#include <tenure/ids.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace tenure::detail {

// How the library cooperates with an interpreter. No member may be null.
struct BindingHooks {
  // Called before a thread spins or sleeps in the library, under the session lock, so it must not
  // call Tenure or wait for a lock. Returns whether this wait must call `check_interrupt`.
  bool (*before_wait)();
  // Called every 50 ms during such a wait. An exception ends the wait, and reaches its caller.
  void (*check_interrupt)();
  // Called on the callback thread while a request waits for memory in this node's store, at most
  // twice a second: unreachable cycles may hold refs and arrays.
  void (*collect_garbage)();
};

// Call it before Init or RunWorker. `hooks` must last as long as the program.
TENURE_API void SetBindingHooks(const BindingHooks* hooks);

// Returns a prepared function that executes as `dispatcher` does, and that the tools show as the
// Python function `name`. Equal arguments give the same result. Beyond 100,000 distinct names, it
// returns `dispatcher`.
TENURE_API const Function* NamePythonFunction(const Function* dispatcher, std::string_view name);

// As PutValue, for the serialized definition of a function or a class.
TENURE_API Handle PutDefinition(const OutgoingValue& value, CallSite site);
// Waits until `ref` is ready. Unlike other waits, it does not release the running task's CPUs.
TENURE_API void WaitForDefinition(const Handle& ref);
// Runs `callback` on the callback thread once the owner has erased the object, which PutDefinition
// created, or has died. It does not retain the object. `callback` must not own a Handle.
TENURE_API void CallWhenErased(const Handle& ref, std::function<void()> callback);

// Returns a ref to an object whose ID arrived outside any value. Some other holder must keep the
// object in scope until this returns; otherwise it throws ObjectLostError.
TENURE_API Handle BorrowObject(ObjectId id, CallSite site);

// False for a null ref, and for one of a Runtime that has ended.
TENURE_API bool IsInCurrentSession(const Handle& ref);
// Whether any object occurs twice in `refs`. Linear.
TENURE_API bool HasDuplicateRefs(Handles refs);
// Pulls the value of `ref`, which is ready, to this node. Returns false at the timeout, and the
// transfer continues. A failure is left for Get to report.
TENURE_API bool FetchValue(const Handle& ref, Timeout timeout);

// Maps `bytes` again, so that writes are private and only the written pages are copied. Keep
// `bytes` alive while the result is in use. Returns null if they are not in the store, or mapping
// fails.
TENURE_API std::shared_ptr<std::byte> MapCopyOnWrite(const SharedBytes& bytes);

}  // namespace tenure::detail
