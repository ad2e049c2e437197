#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core_worker/naming/name_client.h"

namespace tenure {

struct ActorName {
  std::string name;  // empty for an unnamed actor
  std::string type;
  std::string name_space{};
  wire::NameConflictPolicy conflict_policy = wire::NAME_CONFLICT_FAIL;
};

struct CreateActorResult {
  ScopedRefs actor;  // empty if `error` is set
  ErrorPtr error;
  // A live actor had the name. With NAME_CONFLICT_GET_EXISTING it is `actor`, and there is no
  // error.
  bool name_taken = false;
  std::string existing_type{};
};

// The name of one actor, in its owner. It must outlive the callbacks that it is given.
class ActorNameBinding {
 public:
  ActorNameBinding(NameClient& name_client, const ActorName& name);

  // Binds the name to `actor`; the result is that of NameClient::TryBindName. With
  // NAME_CONFLICT_REPLACE a conflict is no error, and makes needs_takeover() true. For an unnamed
  // actor, `done` runs synchronously.
  void Bind(ObjectId actor, std::function<void(NameClient::LookupResult)> done);
  // Requires needs_takeover(). Rebinds the name in one step, whichever actor has it now.
  void TakeOver(std::function<void(ErrorPtr)> done);
  // Frees the name if it is still bound to the actor, and cancels a takeover. Idempotent.
  void Release();

  [[nodiscard]] bool needs_takeover() const { return state_ == State::kNeedsTakeover; }
  [[nodiscard]] bool is_taking_over() const { return state_ == State::kTakingOver; }

 private:
  enum class State : std::uint8_t { kReleased, kBound, kNeedsTakeover, kTakingOver };

  NameClient& name_client_;
  const NameClient::Name name_;
  const std::string type_;
  const bool replaces_existing_;
  ObjectId actor_;
  State state_ = State::kReleased;
  // The actor that has the name, retained so that lookups succeed until the takeover.
  ScopedRefs predecessor_;
};

}  // namespace tenure
