#pragma once

// What TaskBuilder and MethodBuilder have in common.

#include <tenure/call_site.h>
#include <tenure/detail/arguments.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/call_options.h>
#include <tenure/detail/functions.h>
#include <tenure/detail/ref_base.h>
#include <tenure/object_ref.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

namespace tenure::detail {

// A target is the destination of a builder's calls, with their options.

struct TaskTarget {
  [[nodiscard]] Handle Submit(const CallRequest& call) const { return SubmitTask(call, options); }
  void SubmitSplit(const CallRequest& call, std::size_t return_count,
                   FunctionRef<void(Handle)> on_result) const {
    SubmitSplitTask(call, options, return_count, on_result);
  }

  TaskOptions options;
};

struct MethodTarget {
  [[nodiscard]] Handle Submit(const CallRequest& call) const {
    return SubmitMethod(actor, call, options);
  }
  void SubmitSplit(const CallRequest& call, std::size_t return_count,
                   FunctionRef<void(Handle)> on_result) const {
    SubmitSplitMethod(actor, call, options, return_count, on_result);
  }

  Handle actor;
  MethodOptions options;
};

// Submits a call whose Remote() returns `Refs`. An instance is the state that those calls need.
template <class Refs>
struct CallSubmitter;

template <class T>
struct CallSubmitter<ObjectRef<T>> {
  template <class Target>
  [[nodiscard]] ObjectRef<T> Submit(const Target& target, const CallRequest& call) const {
    return PrivateAccess::WrapHandle<ObjectRef<T>>(target.Submit(call));
  }
};

template <class T>
struct CallSubmitter<std::vector<ObjectRef<T>>> {
  template <class Target>
  [[nodiscard]] std::vector<ObjectRef<T>> Submit(const Target& target,
                                                 const CallRequest& call) const {
    std::vector<ObjectRef<T>> refs;
    target.SubmitSplit(call, return_count, [&](Handle result) {
      refs.reserve(return_count);  // SubmitSplit has validated the count
      refs.push_back(PrivateAccess::WrapHandle<ObjectRef<T>>(std::move(result)));
    });
    return refs;
  }

  std::size_t return_count = 0;
};

// The base of `Builder<Function, Refs>`, whose Remote() submits a call of `Function` to a `Target`.
template <template <class, class> class Builder, class Function, class Refs, class Target,
          class Parameters = typename Function::FunctionSignature::Parameters>
class CallBuilder;

template <template <class, class> class Builder, class Function, class Refs, class Target,
          class... Parameters>
class CallBuilder<Builder, Function, Refs, Target, TypeList<Parameters...>>
    : public CallOptionsBuilder<Builder<Function, Refs>> {
 public:
  CallBuilder(Target target, CallSite site, CallSubmitter<Refs> submitter = {})
      : target_(std::move(target)), site_(site), submitter_(submitter) {}

  // A builder whose Remote() gives one ref for each of the `count` elements of the vector that the
  // function returns. A vector of another size is a TaskError in all of them.
  [[nodiscard]] auto Returns(std::size_t count) const {
    using Result = typename Function::FunctionSignature::Result;
    using Value = typename ResultTraits<Result>::Value;
    constexpr bool kIsSplittable =
        kIsSpecialization<Value, std::vector> &&
        std::is_same_v<typename ResultTraits<Result>::Refs, ObjectRef<Value>>;
    static_assert(kIsSplittable,
                  "tenure: Returns(n) needs a function that returns a std::vector of n results.");
    if constexpr (kIsSplittable) {
      if (count == 0) detail::ThrowUsageError("Returns(n) needs an n of at least 1.");
      return Builder<Function, std::vector<ObjectRef<typename Value::value_type>>>(target_, site_,
                                                                                   {count});
    } else {
      return static_cast<const Builder<Function, Refs>&>(*this);
    }
  }

  // For a function that returns a Generator: it is suspended while this many of its items are
  // unread. The default is 64.
  Builder<Function, Refs>& MaxBuffered(std::int64_t item_count) {
    constexpr bool kIsStream = requires { submitter_.max_buffered; };
    static_assert(kIsStream,
                  "tenure: MaxBuffered(n) needs a function that returns a tenure::Generator<T>.");
    if constexpr (kIsStream) submitter_.max_buffered = item_count;
    return static_cast<Builder<Function, Refs>&>(*this);
  }

  // Submits the call and returns immediately. The arguments are copied; an ObjectRef<T> given for a
  // T, or a vector of them for a vector<T>, is a dependency.
  template <class... Arguments>
  Refs Remote(Arguments&&... arguments) const {
    if constexpr (sizeof...(Arguments) != sizeof...(Parameters)) {
      static_assert(sizeof...(Arguments) == sizeof...(Parameters),
                    "tenure: Remote() needs one argument for each of the function's parameters, "
                    "those with defaults included.");
    } else if constexpr (!(BindsTo<Arguments, Parameters> && ...)) {
      (CheckArgumentBinds<Arguments, Parameters>(), ...);
    } else {
      return SubmitPrepared(
          detail::PrepareArgument<Parameters>(std::forward<Arguments>(arguments))...);
    }
    __builtin_unreachable();
  }

  // For arguments in braces, whose types cannot be deduced.
  Refs Remote(const Parameters&... arguments) const { return SubmitPrepared(arguments...); }

 protected:
  auto& options() { return target_.options; }

 private:
  friend CallOptionsBuilder<Builder<Function, Refs>>;

  template <class... Prepared>
  [[nodiscard]] Refs SubmitPrepared(const Prepared&... arguments) const {
    const auto submit = [this](const CallRequest& call) {
      return submitter_.Submit(target_, call);
    };
    return detail::WithCallRequest(Function::GetFunction(), site_, submit, arguments...);
  }

  Target target_;
  CallSite site_;
  [[no_unique_address]] CallSubmitter<Refs> submitter_;
};

// What Remote() returns for `Function`, unless Returns(n) splits it.
template <class Function>
using DefaultRefs = typename ResultTraits<typename Function::FunctionSignature::Result>::Refs;

}  // namespace tenure::detail
