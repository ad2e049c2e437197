#include "common/types/node_death.h"

#include <absl/strings/str_cat.h>

#include "common/types/ids.h"
#include "proto/gcs.pb.h"

namespace tenure {

std::string FormatNodeDeathCause(const wire::NodeInfo& node) {
  const wire::NodeDeath& death = node.death();
  switch (death.reason()) {
    case wire::NodeDeath::STOPPED:
      return "was stopped";
    case wire::NodeDeath::DRAINED:
      return "was drained";
    case wire::NodeDeath::HEARTBEAT_TIMEOUT:
      return absl::StrCat("was silent for ", death.timeout_millis() / 1000.0, " s");
    case wire::NodeDeath::PARTITIONED:
      return absl::StrCat("was removed because it and node ", NodeId{death.peer()}.Hex(),
                          " could not reach each other");
    case wire::NodeDeath::HEAD_REPLACED:
      return "was replaced by a new head";
    default:
      return node.version_1_death_cause().empty() ? "was declared dead"
                                                  : node.version_1_death_cause();
  }
}

}  // namespace tenure
