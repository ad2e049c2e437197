#pragma once

// The options that tasks and methods have in common.

#include <tenure/detail/handle.h>
#include <tenure/detail/ref_base.h>
#include <tenure/detail/shared_options.h>
#include <tenure/errors.h>
#include <tenure/object_ref.h>

#include <chrono>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <vector>

namespace tenure::detail {

// The options that most calls do not set. Submitting a call validates them.
struct CallOptions {
  std::string name;
  std::vector<Handle> after;
  std::optional<double> timeout_seconds;
  std::vector<const char*> retry_on;  // each is a std::type_info::name()
  bool retry_on_timeout = false;
};

// Provides the setters to `Builder`, whose options() has the members `max_retries` and `call`.
template <class Builder>
class CallOptionsBuilder {
 public:
  // The maximum number of retries after its process dies, its result is lost, or it throws what
  // RetryOn names; -1 for no limit. The default is 3 for a task and 0 for a method.
  Builder& MaxRetries(int retries) {
    builder().options().max_retries = retries;
    return builder();
  }

  // An exception of type E, or derived from it, spends a retry. Each use adds a type. A timeout is
  // retried only if E is TaskTimeoutError itself.
  template <class E>
  Builder& RetryOn() {
    CallOptions& options = GetMutableOptions();
    options.retry_on.push_back(typeid(E).name());
    if (std::is_same_v<std::remove_cvref_t<E>, TaskTimeoutError>) options.retry_on_timeout = true;
    return builder();
  }

  // A label of at most 4096 bytes, which errors and the tools show beside the call site.
  Builder& Name(std::string_view label) {
    GetMutableOptions().name = label;
    return builder();
  }

  // The call starts once `refs` are ready, and fails if one has failed. No value is fetched. Each
  // argument is an ObjectRef or a range of them, and each use adds to the earlier ones.
  template <class... Refs>
  Builder& After(const Refs&... refs) {
    (AddAfterRefs(refs), ...);
    return builder();
  }
  template <class T>
  Builder& After(std::initializer_list<ObjectRef<T>> refs) {
    AddAfterRefs(refs);
    return builder();
  }

  // Limits the running time of each attempt. The call's stop token is then set, a task that does
  // not stop is killed, and the result is TaskTimeoutError. Over 100 years means no limit.
  Builder& Timeout(std::chrono::duration<double> timeout) {
    GetMutableOptions().timeout_seconds = timeout.count();
    return builder();
  }
  // Exists only for its compile error.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Builder& Timeout(Number /*number*/) {
    static_assert(sizeof(Number) == 0,
                  "tenure: a timeout has a unit, as in std::chrono::seconds(5) or 5s.");
    return builder();
  }

 private:
  Builder& builder() { return static_cast<Builder&>(*this); }
  CallOptions& GetMutableOptions() { return builder().options().call.GetMutable(); }

  template <class T>
  void AddAfterRefs(const ObjectRef<T>& ref) {
    GetMutableOptions().after.push_back(PrivateAccess::GetHandle(ref));
  }
  template <class Range>
  void AddAfterRefs(const Range& refs) {
    if constexpr (requires { refs.Completed(); }) {
      static_assert(sizeof(Range) == 0,
                    "tenure: After() would consume a stream's items, so pass stream.Completed().");
    } else if constexpr (requires { ObjectRef(*std::begin(refs)); }) {
      for (const auto& ref : refs) AddAfterRefs(ref);
    } else {
      static_assert(sizeof(Range) == 0, "tenure: After() takes ObjectRefs, or vectors of them.");
    }
  }
};

}  // namespace tenure::detail
