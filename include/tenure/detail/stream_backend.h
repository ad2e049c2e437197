#pragma once

// The untyped boundary for streams. The rules of backend.h apply.

#include <tenure/detail/backend.h>
#include <tenure/detail/export.h>
#include <tenure/detail/handle.h>

#include <cstdint>
#include <memory>

namespace tenure::detail {

inline constexpr std::int64_t kDefaultMaxBuffered = 64;
// For a stream with no limit of its own. Items over 512 bytes go to the store, and so can spill,
// once the caller exceeds its inline budget. Smaller ones cannot, so their number is bounded.
inline constexpr std::int64_t kUnboundedMaxBuffered = 1'000'000;

// Reading. A stream is identified by the handle that its submission returns. That handle is also an
// ordinary ref, the stream's completion, which gets an empty value or the generator's error. Pass
// it to CancelTask to cancel the stream.

// The caller must call CloseStream with the result.
TENURE_API Handle SubmitStreamTask(const CallRequest& call, const TaskOptions& options,
                                   std::int64_t max_buffered);
TENURE_API Handle SubmitStreamMethod(const Handle& actor, const CallRequest& call,
                                     const MethodOptions& options, std::int64_t max_buffered);
// Returns the next item, or a null handle at the end. If the generator failed, the last item is the
// completion itself. Throws GetTimeoutError, and then has consumed nothing.
TENURE_API Handle ReadStream(const Handle& stream, Timeout timeout);
// Returns a ref that gets an empty value once ReadStream would not wait. It is for WaitForValues
// and CallWhenReady. Call this again after each ReadStream.
TENURE_API Handle GetStreamReadyRef(const Handle& stream);
// Cancels the producer and frees the unread items. Later reads find the end. It is idempotent, and
// does nothing once the runtime has ended.
TENURE_API void CloseStream(const Handle& stream) noexcept;

// Producing.

enum class StreamStatus : std::uint8_t {
  kWritable,   // resume the generator
  kSuspended,  // call Wait, or wait for GetResumeRef and then call Flush
  kClosed,     // destroy the generator without resuming it
};

// Sends the items of one invocation. Use it on one thread at a time, which may be any thread:
//
//   while (writer->Wait() == StreamStatus::kWritable && <the generator yields a value>) {
//     if (writer->BeginItem()) writer->Write(value);
//   }
//
// Then destroy the writer, and end the invocation without calling Return, or with the exception.
class StreamWriter {
 public:
  virtual ~StreamWriter() = default;

  // Whether the call shares its thread with others, as on an async actor, and so must not Wait.
  [[nodiscard]] virtual bool IsAsync() const = 0;
  // Call it once for each value that the generator yields. Returns false for an index that an
  // earlier attempt has delivered, and otherwise true, in which case Write must follow.
  [[nodiscard]] virtual bool BeginItem() = 0;
  // Serializes the item. If the store has no space for it, the invocation fails and the status
  // becomes kClosed.
  virtual void Write(const OutgoingValue& value) = 0;
  // Sends the written item, if any, and does not block. Release the user's value first, so that the
  // objects that only the item references become the caller's.
  virtual StreamStatus Flush() = 0;
  // Flushes, and blocks, with the task's CPUs released, while the status is kSuspended.
  virtual StreamStatus Wait() = 0;
  // Returns a ref that gets an empty value once the status is not kSuspended.
  virtual Handle GetResumeRef() = 0;
};

// Whether `call` was submitted by SubmitStreamTask or SubmitStreamMethod.
TENURE_API bool IsStreamInvocation(Invocation& call);
// Call it once. Throws UsageError unless IsStreamInvocation(call).
TENURE_API std::unique_ptr<StreamWriter> OpenStreamWriter(Invocation& call);

}  // namespace tenure::detail
