#pragma once

#include "common/util/mutex.h"

namespace tenure {

// Guards the Session and all that it owns. It is global because handles outlive their session.
// User code never runs under it.
inline constinit Mutex session_mutex;

}  // namespace tenure

#define TENURE_REQUIRES_SESSION_LOCK ABSL_EXCLUSIVE_LOCKS_REQUIRED(::tenure::session_mutex)
#define TENURE_EXCLUDES_SESSION_LOCK ABSL_LOCKS_EXCLUDED(::tenure::session_mutex)
#define TENURE_GUARDED_BY_SESSION_LOCK ABSL_GUARDED_BY(::tenure::session_mutex)
