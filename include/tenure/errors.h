#pragma once

#include <tenure/detail/export.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace tenure {

class Error;

namespace detail {

struct ErrorDetails;
// Null unless `error` has a cause.
const ErrorDetails* GetErrorDetails(const Error& error);

}  // namespace detail

// The base of every exception that Tenure throws. A TaskError has a cause: the exception that user
// code threw. So does the ActorDiedError of a constructor that threw.
class TENURE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  Error(const std::string& what, std::shared_ptr<const detail::ErrorDetails> details)
      : std::runtime_error(what), details_(std::move(details)) {}

  // The cause's type, such as "std::out_of_range". Empty if there is no cause.
  [[nodiscard]] std::string type_name() const;
  // The cause's what(), without the call sites that this error's has. what() if there is no cause.
  [[nodiscard]] std::string message() const;
  // A copy of the cause, if `catch (const E&)` would have caught it. E is a standard exception, a
  // class that adds no members to one, or a serializable type. A serializable E is sent only by
  // programs that use GetCause<E> somewhere. Throws UsageError if it could not be serialized.
  template <class E>
  [[nodiscard]] std::optional<E> GetCause() const;  // in detail/error_cause.h

 private:
  friend const detail::ErrorDetails* detail::GetErrorDetails(const Error& error);

  std::shared_ptr<const detail::ErrorDetails> details_;
};

// The task threw, or a task whose result it needed did.
class TENURE_API TaskError : public Error {
 public:
  using Error::Error;
};

// The call, or one that it depends on, ran for longer than its Timeout.
class TENURE_API TaskTimeoutError : public Error {
 public:
  using Error::Error;
};

// The task's process died on every attempt.
class TENURE_API WorkerCrashedError : public Error {
 public:
  using Error::Error;
};

// The task's process was killed on its last attempt because the node ran out of memory.
class TENURE_API OutOfMemoryError : public WorkerCrashedError {
 public:
  using WorkerCrashedError::WorkerCrashedError;
};

// The actor was killed, crashed, or could not be constructed.
class TENURE_API ActorDiedError : public Error {
 public:
  using Error::Error;
};

// The process that owned the object has died.
class TENURE_API OwnerDiedError : public Error {
 public:
  using Error::Error;
};

// Every copy of the object is lost, and it cannot be reconstructed.
class TENURE_API ObjectLostError : public Error {
 public:
  using Error::Error;
};

// The store is full of objects that are in use. The message names the largest holders.
class TENURE_API ObjectStoreFullError : public Error {
 public:
  using Error::Error;
};

// Spilling would exceed max_spill_bytes, or the disk is full.
class TENURE_API OutOfDiskError : public Error {
 public:
  using Error::Error;
};

// The value was not ready before the timeout. The ref stays valid.
class TENURE_API GetTimeoutError : public Error {
 public:
  using Error::Error;
};

// The task, or one that it depends on, was cancelled.
class TENURE_API TaskCancelledError : public Error {
 public:
  using Error::Error;
};

// No node has the requested resources.
class TENURE_API UnschedulableError : public Error {
 public:
  using Error::Error;
};

// No live actor or published object has the name.
class TENURE_API NotFoundError : public Error {
 public:
  using Error::Error;
};

// The task's placement group was removed.
class TENURE_API PlacementGroupRemovedError : public NotFoundError {
 public:
  using NotFoundError::NotFoundError;
};

// The cluster cannot be reached.
class TENURE_API ConnectionError : public Error {
 public:
  using Error::Error;
};

// The API was misused: a null ref, no Runtime, a call after fork, or an invalid option.
class TENURE_API UsageError : public Error {
 public:
  using Error::Error;
};

// Two programs disagree on the layout of a published value, the class of a named actor or the
// signature of a remote function. The message has both definitions.
class TENURE_API TypeMismatchError : public UsageError {
 public:
  using UsageError::UsageError;
};

}  // namespace tenure
