#pragma once

// Values as simulated user code sees them, and their serialization. Each value carries its label
// and the labels of its refs, so that a reader can detect a wrong value.

#include <tenure/detail/shared_bytes.h>

#include <optional>
#include <string>
#include <vector>

#include "core_worker/core_worker.h"
#include "tests/sim/coroutine.h"
#include "tests/sim/invariant_checker.h"

namespace tenure::sim {

class Process;

// An ObjectRef or an ActorHandle. The invariant checker tracks every one.
class Ref {
 public:
  Ref(Process& holder, LocalRef ref, Label label);
  Ref(Process& holder, ObjectEntry& entry, Label label) : Ref(holder, LocalRef(entry), label) {}
  Ref(const Ref& other) : Ref(*other.holder_, other.entry(), other.label_) {}
  Ref(Ref&& other) noexcept = default;
  Ref& operator=(Ref other) noexcept;
  ~Ref();

  [[nodiscard]] ObjectEntry& entry() const { return ref_.entry(); }
  [[nodiscard]] Label label() const { return label_; }

 private:
  Process* holder_;
  LocalRef ref_;
  Label label_;
};

// Bytes in the store, filled with a pattern that is derived from `tag`.
struct Array {
  [[nodiscard]] bool IsIntact() const;

  detail::SharedBytes bytes;
  std::uint32_t tag = 0;
};

// The contents of a value, or some of user code's variables.
struct ValueContents {
  void Append(ValueContents other);

  std::vector<Ref> refs;
  std::vector<Array> arrays;
};

std::vector<detail::RefState*> GetEntries(const std::vector<Ref>& refs);

SerializedValue SerializeValue(Label label, const ValueContents& contents);
// Returns the label that `payload` was serialized with.
Label ParseLabel(std::string_view payload);
// Reports a violation unless `value` is intact and has `expected_label`.
ValueContents DeserializeValue(Process& process, const detail::IncomingValue& value,
                               Label expected_label);

// Adds a new array to `contents`. Returns the store's error if the allocation fails.
Co<std::optional<wire::ErrorInfo>> AddArray(Process& process, ValueContents& contents);
// Returns the contents of the values that were read before an error or `deadline`.
Co<ValueContents> GetValues(Process& process, std::vector<Ref> refs, Time deadline);

}  // namespace tenure::sim
