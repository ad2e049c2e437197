// The ABI with which a language binding defers calls, and limits them by concurrency group.

#include <tenure/detail/async_backend.h>

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

constexpr std::array<std::uint32_t, 2> kGroupLimits{2, 1};

enum class BindingMethod : std::uint8_t { kDefer, kFinishAll, kFinishEarly, kThrowAfterDefer };

using DeferredCalls = std::vector<detail::Invocation*>;

void ConstructBindingActor(void* /*context*/, detail::Invocation& call) {
  detail::SetConcurrencyGroups(call, kGroupLimits);
  call.SetActorInstance(std::make_shared<DeferredCalls>());
}

void FinishOnAnotherThread(detail::Invocation& call, int result) {
  std::jthread([&] { detail::FinishCall(call, [&] { detail::ReturnValue(call, result); }); });
}

void InvokeBindingMethod(void* /*context*/, detail::Invocation& call) {
  auto& deferred = *static_cast<DeferredCalls*>(call.GetActorInstance());
  const auto method = detail::ArgumentReader(call).ReadNext<BindingMethod>();
  if (method == BindingMethod::kFinishAll) {
    detail::ReturnValue(call, static_cast<int>(deferred.size()));
    for (detail::Invocation* each : std::exchange(deferred, {})) FinishOnAnotherThread(*each, 1);
    return;
  }
  detail::DeferCall(call);
  if (method == BindingMethod::kDefer) deferred.push_back(&call);
  if (method == BindingMethod::kFinishEarly) FinishOnAnotherThread(call, 2);
  if (method == BindingMethod::kThrowAfterDefer) throw std::runtime_error("thrown after DeferCall");
}

const detail::Function* RegisterBindingFunction(detail::FunctionKind kind, const char* symbol,
                                                void (*invoke)(void*, detail::Invocation&)) {
  const auto get_name = [](void* /*context*/) { return std::string("Binding"); };
  const auto describe_signature =
      [](void* /*context*/, detail::FunctionRef<void(const detail::TypeDescription&)> receive) {
        receive({"binding", ""});
      };
  return detail::RegisterFunction(
      {kind, symbol, "", nullptr, invoke, get_name, describe_signature});
}

const detail::Function* const kBindingConstructor = RegisterBindingFunction(
    detail::FunctionKind::kConstructor, "binding_constructor", ConstructBindingActor);
const detail::Function* const kBindingMethod =
    RegisterBindingFunction(detail::FunctionKind::kMethod, "binding_method", InvokeBindingMethod);

detail::Handle CreateBindingActor() {
  detail::ActorOptions options;
  options.is_async = true;
  options.max_concurrency = kGroupLimits[0] + kGroupLimits[1];
  return detail::WithCallRequest(detail::PrepareFunction(kBindingConstructor), CallSite(),
                                 [&](const detail::CallRequest& call) {
                                   return detail::CreateActor(call, options, "Binding");
                                 });
}

ObjectRef<int> SubmitBindingMethod(const detail::Handle& actor, BindingMethod method,
                                   std::uint32_t concurrency_group = 0) {
  detail::MethodOptions options;
  options.concurrency_group = concurrency_group;
  const auto submit = [&](const detail::CallRequest& call) {
    return detail::SubmitMethod(actor, call, options);
  };
  return detail::PrivateAccess::WrapHandle<ObjectRef<int>>(
      detail::WithCallRequest(detail::PrepareFunction(kBindingMethod), CallSite(), submit, method));
}

using DeferredCall = OneNode;

TEST_F(DeferredCall, IsFinishedOnAnotherThreadEvenBeforeInvokeReturns) {
  const detail::Handle actor = CreateBindingActor();
  EXPECT_EQ(Await(SubmitBindingMethod(actor, BindingMethod::kFinishEarly)), 2);
  EXPECT_THAT(
      GetErrorMessage<TaskError>(SubmitBindingMethod(actor, BindingMethod::kThrowAfterDefer)),
      HasSubstr("thrown after DeferCall"));
}

TEST_F(DeferredCall, WaitsForItsOwnGroupAndDelaysNoOther) {
  const detail::Handle actor = CreateBindingActor();
  std::vector<ObjectRef<int>> calls;
  for (int i = 0; i < 4; ++i) calls.push_back(SubmitBindingMethod(actor, BindingMethod::kDefer));
  Cancel(calls.back());
  EXPECT_THROW(Await(calls.back()), TaskCancelledError);
  calls.pop_back();
  EXPECT_EQ(Await(SubmitBindingMethod(actor, BindingMethod::kFinishAll, 1)), 2);
  EXPECT_EQ(Await(SubmitBindingMethod(actor, BindingMethod::kFinishAll, 1)), 1);
  EXPECT_THAT(Await(calls), Each(1));
}

}  // namespace
}  // namespace tenure::scenarios
