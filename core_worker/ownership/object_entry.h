#pragma once

#include <absl/container/inlined_vector.h>
#include <tenure/detail/handle.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "common/types/call_site_table.h"
#include "common/types/ids.h"
#include "proto/object.pb.h"

namespace tenure {

class ObjectEntry;
class ReferenceCounter;

using RefSpan = std::span<detail::RefState* const>;

// The kinds of internal reference that keep an entry alive, besides user handles and borrowers.
enum class RefKind : std::uint8_t {
  kSubmitted,  // it is an input of an unfinished task
  kContained,  // it is nested in a live value
  kTransit,    // a message that carries it is being handled or is unacknowledged
  kLineage,    // it is an input of a finished task that is retained for reconstruction
};

// RAII: one reference of `kind` on each distinct entry of a list, which may have duplicates.
// Construct, copy and destroy it only under the lock that guards the ReferenceCounter.
class ScopedRefs {
 public:
  ScopedRefs() = default;
  ScopedRefs(RefKind kind, RefSpan refs) : kind_(kind) {
    if (!refs.empty()) Acquire(refs);
  }
  ScopedRefs(RefKind kind, ObjectEntry& entry);
  ScopedRefs(const ScopedRefs& other) : ScopedRefs(other.kind_, other.refs()) {}
  ScopedRefs(ScopedRefs&& other) noexcept
      : refs_(std::move(other.refs_)), kind_(other.kind_), has_duplicates_(other.has_duplicates_) {
    other.refs_.clear();
  }
  ScopedRefs& operator=(const ScopedRefs& other) { return *this = ScopedRefs(other); }
  ScopedRefs& operator=(ScopedRefs&& other) noexcept {
    if (this == &other) return *this;
    this->~ScopedRefs();
    new (this) ScopedRefs(std::move(other));  // far cheaper than the vector's own assignment
    return *this;
  }
  ~ScopedRefs() { Reset(); }

  void Reset() {
    if (!refs_.empty()) Release();
  }
  [[nodiscard]] RefSpan refs() const { return {refs_.data(), refs_.size()}; }
  [[nodiscard]] bool empty() const { return refs_.empty(); }
  [[nodiscard]] std::size_t size() const { return refs_.size(); }
  ObjectEntry& operator[](std::size_t index) const;

 private:
  void Acquire(RefSpan refs);
  void Release();

  absl::InlinedVector<detail::RefState*, 2> refs_;
  RefKind kind_ = RefKind::kTransit;
  bool has_duplicates_ = false;
};

// Payloads up to this size stay inline even over the inline budget, since a blob would cost more.
inline constexpr std::size_t kAlwaysInlineBytes = 512;

// A serialized value: its inline bytes, its nested refs, and the location of its stored blobs.
struct ObjectValue {
  std::string payload;
  ScopedRefs refs;
  std::shared_ptr<const wire::ObjectLocation> location;  // null if all of it is inline
};

// The alternatives of ObjectResult.
struct Pending {};
// Most results are a few bytes with no refs, and need no allocation.
struct SmallValue {
  std::array<char, 15> bytes;
  std::uint8_t size;

  [[nodiscard]] std::span<const std::byte> payload() const {
    return std::as_bytes(std::span(bytes).first(size));
  }
};
using ValuePtr = std::shared_ptr<const ObjectValue>;
using ErrorPtr = std::shared_ptr<const wire::ErrorInfo>;
struct ActorAddress {
  ProcessId process;
  std::uint32_t concurrency = 1;  // the actor's MaxConcurrency
};
using ObjectResult = std::variant<Pending, SmallValue, ValuePtr, ErrorPtr, ActorAddress>;

ObjectResult MakeResult(ObjectValue value);
// For a value with no nested refs and no stored blobs.
ObjectResult MakeResult(const std::string& payload);
ErrorPtr MakeErrorPtr(wire::ErrorKind kind, std::string message);
// For an error that the program requested, with Cancel or Kill. It is never reported as unread.
ErrorPtr MakeIntentionalError(wire::ErrorKind kind, std::string message);

// How this process obtained a ref.
enum class RefOrigin : std::uint8_t {
  kPut,
  kTask,
  kActorTask,
  kActor,
  kPlacementGroup,   // a group, or the result of its Ready
  kStoredArguments,  // a task's by-value arguments, when they are too large to be sent inline
  kTaskArgument,     // this origin and those below apply to borrowed entries
  kConstructorArgument,
  kResult,
  kValue,
  kName,
};

// What an entry needs to know of the task that produces it. TaskManager maintains it.
struct ObjectProducer {
  Attempt attempt;
  bool finished = false;        // no attempt is in progress
  bool reconstructing = false;  // an earlier attempt produced the results
};

// Why a task's result has no producer that could reconstruct it.
enum class LineageUnavailableReason : std::uint8_t {
  kNotRetained,
  kNoRetries,
  kOverBudget,
  kHeldPlacementGroup
};

// Tenths of a second on the steady clock: enough resolution to report an object's age.
using CoarseTime = std::chrono::duration<std::uint32_t, std::deci>;

// One object's reference counts, role (owner or borrower) and result in this process. There is one
// for every ref, so its size is limited to 104 bytes. Only the classes of this directory change
// its counts and its result. Not thread-safe, except for RefState::handles.
class ObjectEntry : public detail::RefState {
 public:
  enum class State : std::uint8_t {
    kPending,         // being produced for the first time, or borrowed and not yet resolved
    kAvailable,       // it has a value or an actor address
    kFailed,          // it has an error
    kRepinning,       // its primary copy is lost, and a secondary copy is being pinned
    kReleased,        // its value was lost or released, and its producer must be resubmitted
    kReconstructing,  // its producer has been resubmitted
  };

  [[nodiscard]] State GetState() const;
  // Whether it has no result: kPending, kReleased or kReconstructing.
  [[nodiscard]] bool pending() const { return std::holds_alternative<Pending>(result_); }
  // Whether it can be read: kAvailable or kFailed.
  [[nodiscard]] bool ready() const { return !pending() && !(is_owned() && owned()->repinning); }

  [[nodiscard]] RefOrigin origin() const { return origin_; }
  [[nodiscard]] CallSiteId site() const { return site_; }
  [[nodiscard]] CoarseTime creation_time() const { return creation_time_; }
  // Null once the runtime has ended; the last user handle then deletes the entry.
  [[nodiscard]] ReferenceCounter* reference_counter() const { return reference_counter_; }
  [[nodiscard]] bool is_owned() const { return owned() != nullptr; }

  [[nodiscard]] std::uint32_t ref_count(RefKind kind) const {
    return ref_counts_[static_cast<std::size_t>(kind)];
  }
  // The number of borrowing processes. Zero for a borrowed entry.
  [[nodiscard]] std::uint32_t borrower_count() const {
    return is_owned() ? owned()->borrower_count : 0;
  }
  // Whether it has any reference other than kLineage.
  [[nodiscard]] bool IsInScope() const {
    return (handles.load(std::memory_order_acquire) | ref_count(RefKind::kSubmitted) |
            ref_count(RefKind::kContained) | ref_count(RefKind::kTransit) | borrower_count()) != 0;
  }

  [[nodiscard]] const ObjectResult& result() const { return result_; }
  // Each returns null unless the result has that part. value() is null for a SmallValue.
  [[nodiscard]] const ObjectValue* value() const {
    const auto* value = std::get_if<ValuePtr>(&result_);
    return value != nullptr ? value->get() : nullptr;
  }
  [[nodiscard]] const wire::ObjectLocation* location() const {
    return value() != nullptr ? value()->location.get() : nullptr;
  }
  [[nodiscard]] const ErrorPtr* error() const { return std::get_if<ErrorPtr>(&result_); }
  // The inline and stored bytes of the value, excluding nested objects. Zero if it has no value.
  [[nodiscard]] std::uint64_t GetValueBytes() const;
  // Whether it is pending only because of ObjectDirectory::EvictBorrowedValue.
  [[nodiscard]] bool value_evicted() const { return value_evicted_; }
  // See UnreadErrorTracker::MarkErrorRead.
  [[nodiscard]] bool error_read() const { return error_read_; }

  // The task that is producing it or is retained as its lineage. Null for a borrowed entry.
  [[nodiscard]] ObjectProducer* producer() const {
    return is_owned() ? owned()->producer : nullptr;
  }

  // These require an owned entry.
  void set_producer(ObjectProducer* producer) { GetOwnerState().producer = producer; }
  [[nodiscard]] LineageUnavailableReason lineage_unavailable_reason() const {
    return std::get<OwnerState>(role_).lineage_unavailable_reason;
  }
  void set_lineage_unavailable_reason(LineageUnavailableReason reason) {
    GetOwnerState().lineage_unavailable_reason = reason;
  }
  // Enters kRepinning from kAvailable, until the result is next set or reset.
  void BeginRepinning();
  // Records that a task reply has given the primary copy's location to the object's next owner.
  void MarkOwnershipTransferred() { GetOwnerState().ownership_transferred = true; }
  [[nodiscard]] bool ownership_transferred() const {
    return std::get<OwnerState>(role_).ownership_transferred;
  }

  // Each flag says that another class has a record for this entry, which saves a table lookup.
  [[nodiscard]] bool has_submit_queue() const { return has_submit_queue_; }
  void set_has_submit_queue(bool value) { has_submit_queue_ = value; }
  [[nodiscard]] bool has_freed_callbacks() const { return has_freed_callbacks_; }
  void set_has_freed_callbacks(bool value) { has_freed_callbacks_ = value; }
  // See ReferenceCounter::SetLineageUpdateHandler.
  [[nodiscard]] bool has_lineage_record() const { return has_lineage_record_; }
  void set_has_lineage_record(bool value) { has_lineage_record_ = value; }

  // Whether any entry occurs twice in `refs`. Linear, and allocates nothing.
  static bool HasDuplicates(RefSpan refs);

 private:
  friend class BorrowerProtocol;
  friend class ObjectDirectory;
  friend class ReferenceCounter;
  friend class ScopedRefs;
  friend class UnreadErrorTracker;

  struct OwnerState {
    ObjectProducer* producer;
    std::uint32_t borrower_count;
    bool repinning;
    bool ownership_transferred;
    LineageUnavailableReason lineage_unavailable_reason;
  };
  struct BorrowerState {
    // Registrations received since the last ref-removed event. While it is nonzero, the owner
    // counts this process as a borrower.
    std::uint32_t registration_count;
    bool registration_in_flight;  // an AddBorrowerRequest awaits its reply
    bool subscribed;              // to CHANNEL_LOCATIONS
  };

  [[nodiscard]] const OwnerState* owned() const { return std::get_if<OwnerState>(&role_); }
  OwnerState& GetOwnerState() { return std::get<OwnerState>(role_); }
  BorrowerState& GetBorrowerState() { return std::get<BorrowerState>(role_); }
  [[nodiscard]] const BorrowerState& GetBorrowerState() const {
    return std::get<BorrowerState>(role_);
  }

  std::array<std::uint32_t, 4> ref_counts_{};  // indexed by RefKind
  RefOrigin origin_ = RefOrigin::kPut;
  bool visited_ = false;  // for duplicate detection; false between operations
  bool sweep_queued_ : 1 = false;
  bool has_waiters_ : 1 = false;  // in ObjectDirectory
  bool has_submit_queue_ : 1 = false;
  bool has_freed_callbacks_ : 1 = false;
  bool has_lineage_record_ : 1 = false;
  bool error_read_ : 1 = false;
  bool value_evicted_ : 1 = false;
  CallSiteId site_;
  CoarseTime creation_time_{};
  ReferenceCounter* reference_counter_ = nullptr;
  std::variant<OwnerState, BorrowerState> role_;  // value-initialized
  ObjectResult result_;
};

static_assert(sizeof(ObjectEntry) <= 104);

inline ObjectEntry& ToEntry(detail::RefState* ref) { return *static_cast<ObjectEntry*>(ref); }
inline ObjectEntry& ScopedRefs::operator[](std::size_t index) const {
  return ToEntry(refs_[index]);
}

std::uint64_t GetStoredBytes(const wire::ObjectLocation& location);

}  // namespace tenure
