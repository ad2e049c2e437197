#include "core_worker/runtime/exceptions.h"

#include <tenure/errors.h>

#include <memory>

namespace tenure {

const detail::ErrorDetails* detail::GetErrorDetails(const Error& error) {
  return error.details_.get();
}

void ThrowError(const wire::ErrorInfo& error, std::string_view suffix) {
  const std::string message = error.message() + std::string(suffix);
  if (!error.has_cause()) ThrowError(error.kind(), message);
  const auto details = std::make_shared<const detail::ErrorDetails>(detail::ErrorDetails{error});
  if (error.kind() == wire::ERROR_ACTOR_DIED) throw ActorDiedError(message, details);
  throw TaskError(message, details);
}

void ThrowError(wire::ErrorKind kind, const std::string& message) {
  switch (kind) {
    case wire::ERROR_USAGE:
      throw UsageError(message);
    case wire::ERROR_TASK:
      throw TaskError(message);
    case wire::ERROR_WORKER_CRASHED:
      throw WorkerCrashedError(message);
    case wire::ERROR_ACTOR_DIED:
      throw ActorDiedError(message);
    case wire::ERROR_OWNER_DIED:
      throw OwnerDiedError(message);
    case wire::ERROR_OBJECT_LOST:
      throw ObjectLostError(message);
    case wire::ERROR_STORE_FULL:
      throw ObjectStoreFullError(message);
    case wire::ERROR_OUT_OF_DISK:
      throw OutOfDiskError(message);
    case wire::ERROR_TIMEOUT:
      throw GetTimeoutError(message);
    case wire::ERROR_CANCELLED:
      throw TaskCancelledError(message);
    case wire::ERROR_UNSCHEDULABLE:
      throw UnschedulableError(message);
    case wire::ERROR_NOT_FOUND:
      throw NotFoundError(message);
    case wire::ERROR_PLACEMENT_GROUP_REMOVED:
      throw PlacementGroupRemovedError(message);
    case wire::ERROR_CONNECTION:
      throw ConnectionError(message);
    case wire::ERROR_OUT_OF_MEMORY:
      throw OutOfMemoryError(message);
    case wire::ERROR_TYPE_MISMATCH:
      throw TypeMismatchError(message);
    case wire::ERROR_TASK_TIMEOUT:
      throw TaskTimeoutError(message);
    default:
      throw Error(message);
  }
}

}  // namespace tenure
