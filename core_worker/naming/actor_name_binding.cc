#include "core_worker/naming/actor_name_binding.h"

#include <utility>

namespace tenure {

ActorNameBinding::ActorNameBinding(NameClient& name_client, const ActorName& name)
    : name_client_(name_client),
      name_{wire::NAMES_ACTORS, name.name, name.name_space},
      type_(name.type),
      replaces_existing_(name.conflict_policy == wire::NAME_CONFLICT_REPLACE) {}

void ActorNameBinding::Bind(ObjectId actor, std::function<void(NameClient::LookupResult)> done) {
  if (name_.text.empty()) {
    done({});
    return;
  }
  actor_ = actor;
  state_ = State::kBound;  // another process may look it up and kill it before the reply arrives
  name_client_.TryBindName(name_, actor, type_,
                           [this, done = std::move(done)](NameClient::LookupResult result) {
                             if (replaces_existing_ && !result.object.empty()) {
                               state_ = State::kNeedsTakeover;
                               predecessor_ = std::move(result.object);
                               result = {};
                             }
                             done(std::move(result));
                           });
}

void ActorNameBinding::TakeOver(std::function<void(ErrorPtr)> done) {
  state_ = State::kTakingOver;
  name_client_.BindName(name_, actor_, type_, NameClient::ConflictPolicy::kTakeOver,
                        [this, done = std::move(done)](ErrorPtr error) {
                          const bool was_released = state_ == State::kReleased;
                          state_ = State::kBound;
                          predecessor_.Reset();
                          // The first unbinding may have reached the GCS before the takeover.
                          if (was_released) Release();
                          done(std::move(error));
                        });
}

void ActorNameBinding::Release() {
  predecessor_.Reset();
  if (state_ == State::kBound || state_ == State::kTakingOver) {
    name_client_.UnbindName(name_, actor_);
  }
  state_ = State::kReleased;
}

}  // namespace tenure
