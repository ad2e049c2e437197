#pragma once

// The handling of names that creating an actor shares with looking one up. A `bound_type` is a
// serialized wire::TypeDescriptor.

#include <tenure/detail/actor_backend.h>

#include <string>
#include <string_view>

#include "core_worker/runtime/session.h"

namespace tenure::detail {

// Throws UsageError for an invalid `name`. Any other error is in the result.
NameClient::LookupResult LookUpName(SessionGuard& guard, const NameClient::Name& name,
                                    CallSiteId site) TENURE_REQUIRES_SESSION_LOCK;

// Validates the options that concern the name. The caller must set the result's namespace.
ActorName MakeActorName(const ActorOptions& options, std::string_view class_name);

// Throws TypeMismatchError unless the actor called `name` is of the class `class_name`.
void CheckActorClass(std::string_view name, const std::string& bound_type,
                     std::string_view class_name);

ActorInfo MakeActorInfo(ObjectEntry& actor,
                        const std::string& bound_type) TENURE_REQUIRES_SESSION_LOCK;

}  // namespace tenure::detail
