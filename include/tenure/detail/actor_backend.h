#pragma once

// The untyped boundary for names, stopping actors and task libraries. The rules of backend.h apply.

#include <tenure/call_site.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/export.h>
#include <tenure/detail/handle.h>
#include <tenure/errors.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenure::detail {

// A live actor has the name that CreateActor was given.
class TENURE_API NameTakenError : public UsageError {
 public:
  using UsageError::UsageError;
};

// The limit of ActorOptions::metadata.
inline constexpr std::size_t kMaxActorMetadataBytes = std::size_t{256} << 10;

// A null namespace is the job's, and an empty one is the shared one.
using NamespaceOption = std::optional<std::string_view>;

struct ActorInfo {
  Handle handle;
  std::string class_name;
  std::string metadata;  // ActorOptions::metadata, as its creator gave it
};

// Like CreateActor, but it accepts an existing actor of any class.
TENURE_API ActorInfo CreateOrFindActor(const CallRequest& constructor, const ActorOptions& options,
                                       std::string_view class_name);
// Like FindActor, but it accepts any class.
TENURE_API ActorInfo FindActorInfo(std::string_view name, NamespaceOption name_space,
                                   CallSite site);

struct NamedActor {
  std::string name;
  std::string name_space;
};

// Both are sorted by namespace and then by name.
TENURE_API std::vector<NamedActor> ListActorsInNamespace(NamespaceOption name_space);
TENURE_API std::vector<NamedActor> ListActorsInAllNamespaces();

// Options::name_space of this process's job.
TENURE_API std::string GetJobNamespace();

// Kills the actor's current process, if it has one. That spends a restart, or else ends the actor.
TENURE_API void KillActorAllowingRestart(const Handle& actor);
TENURE_API void StopActorGracefully(const Handle& actor, Timeout timeout);

struct ExitActorOptions {
  // If false, the calls that have not started get ActorDiedError. Running calls always continue.
  bool finish_queued_calls = true;
  Timeout timeout = kNoTimeout;  // after which the actor is killed
  // Completes the sentence "The actor ..." in the errors of later calls.
  std::string_view cause = "was stopped by ExitActor.";
};

// These two may be called on any thread of an actor's process, and throw UsageError elsewhere.
TENURE_API void ExitCurrentActor(const ExitActorOptions& options);
// An empty `class_name` accepts any class.
TENURE_API Handle GetCurrentActorHandle(std::string_view class_name, CallSite site);

TENURE_API void LoadTaskLibraryFile(std::string_view path);

}  // namespace tenure::detail
