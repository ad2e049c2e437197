#include "common/types/death_info.h"

#include <absl/strings/str_cat.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "common/types/ids.h"

namespace tenure {
namespace {

std::string FormatSignalName(std::uint32_t signal) {
  const char* name = sigabbrev_np(static_cast<int>(signal));
  return name != nullptr ? absl::StrCat("SIG", name) : absl::StrCat("signal ", signal);
}

std::string FormatMemoryKill(const wire::DeathInfo::MemoryUsage& memory) {
  return absl::StrCat("was killed because its node ran out of memory: ", memory.used_bytes() >> 20,
                      " of ", memory.limit_bytes() >> 20, " MiB were in use, ",
                      memory.process_bytes() >> 20, " MiB by this process (pid ", memory.pid(),
                      ")");
}

}  // namespace

wire::DeathInfo MakeDeathInfo(wire::DeathInfo::Reason reason, std::string detail) {
  wire::DeathInfo death;
  death.set_reason(reason);
  death.set_detail(std::move(detail));
  return death;
}

bool IsOutOfMemory(const wire::DeathInfo& death) {
  return death.reason() == wire::DeathInfo::KERNEL_OOM_KILL ||
         death.reason() == wire::DeathInfo::MEMORY_MONITOR_KILL;
}

std::string FormatMemoryAdvice(const wire::DeathInfo& death) {
  // The kernel does not say what else used the memory.
  const bool has_large_peers = !death.has_memory() || death.memory().has_large_peers();
  return has_large_peers ? "Reduce its memory use, or request more CPUs to run fewer at once."
                         : "Reduce its memory use, or give its node more memory.";
}

bool IsIntentional(const wire::DeathInfo& death) {
  return death.reason() == wire::DeathInfo::KILL_REQUESTED ||
         death.reason() == wire::DeathInfo::PLACEMENT_GROUP_ENDED ||
         death.reason() == wire::DeathInfo::JOB_ENDED;
}

std::string FormatDeathCause(const wire::DeathInfo& death) {
  const std::string detail = death.detail().empty() ? "" : absl::StrCat(" (", death.detail(), ")");
  if (death.node_died()) {
    return absl::StrCat("was on node ", NodeId{death.node()}.Hex(), ", which died", detail);
  }
  const double timeout_seconds = static_cast<double>(death.timeout_milliseconds()) / 1000;
  switch (death.reason()) {
    case wire::DeathInfo::EXITED:
      return absl::StrCat("exited with status ", death.exit_status());
    case wire::DeathInfo::SIGNALED:
      return absl::StrCat("was killed by ", FormatSignalName(death.signal()));
    case wire::DeathInfo::DRIVER_EXITED:
      return "exited";
    case wire::DeathInfo::CONNECTION_LOST:
      return absl::StrCat("was disconnected from its node", detail);
    case wire::DeathInfo::KILL_REQUESTED:
      return "was killed by Kill or a forced Cancel";
    case wire::DeathInfo::JOB_ENDED:
      return "was stopped because its job ended";
    case wire::DeathInfo::PLACEMENT_GROUP_ENDED:
      return absl::StrCat("was killed because its placement group ", death.detail());
    case wire::DeathInfo::LEASE_HOLDER_DIED:
      return "was stopped because the process that leased it died";
    case wire::DeathInfo::START_TIMEOUT:
      return absl::StrCat("ran for ", timeout_seconds, " s (TENURE_WORKER_START_SECONDS)");
    case wire::DeathInfo::DESTRUCTOR_TIMEOUT:
      return absl::StrCat("was killed because its actor's destructor did not finish within ",
                          timeout_seconds, " s");
    case wire::DeathInfo::EXIT_TIMEOUT:
      return absl::StrCat("was killed because its exit handlers did not finish within ",
                          timeout_seconds, " s");
    case wire::DeathInfo::KERNEL_OOM_KILL:
      return "was killed by SIGKILL, sent by the kernel because it ran out of memory";
    case wire::DeathInfo::MEMORY_MONITOR_KILL:
      return FormatMemoryKill(death.memory());
    default:
      return absl::StrCat("is no longer running", detail);
  }
}

}  // namespace tenure
