// The library's side of stop requests.

#include <tenure/detail/error_backend.h>
#include <tenure/runtime.h>
#include <tenure/stop_token.h>

#include "core_worker/runtime/callback_dispatcher.h"
#include "core_worker/runtime/session.h"

namespace tenure {

std::stop_token GetStopToken() {
  if (!IsWorker() || !Session::IsOpen()) return {};
  const SessionGuard guard;
  return guard->core_worker().task_stopper().GetStopToken(guard.task_context().task_id);
}

StopReason detail::GetStopReason() {
  if (!IsWorker() || !Session::IsOpen()) return StopReason::kNone;
  const SessionGuard guard;
  return guard->core_worker().task_stopper().GetStopReason(guard.task_context().task_id);
}

void detail::SetStopObserver(StopObserver observer) {
  CallbackDispatcher::SetStopObserver(observer);
}

}  // namespace tenure
