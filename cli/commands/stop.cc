#include <algorithm>
#include <iostream>

#include "cli/service_registry.h"
#include "cli/subcommand.h"
#include "common/discovery/run_directory.h"
#include "common/text/escape.h"
#include "common/text/plural.h"
#include "gcs/storage/sqlite/sqlite_storage.h"

namespace tenure::cli {
namespace {

class StopCommand final : public Subcommand {
 public:
  void DeclareFlags(Flags& /*flags*/) override {}

  absl::Status Run() override {
    TENURE_ASSIGN_OR_RETURN(run_directory, GetRunDirectory());
    TENURE_ASSIGN_OR_RETURN(registry, ServiceRegistry::Open(run_directory));
    const std::vector<ServiceRecord> services = registry.ListRunningServices();
    TENURE_RETURN_IF_ERROR(StopServices(services));
    registry.RemoveStaleRecords();
    registry.RemoveIdleDatabases(SqliteStorage::ListFiles);

    if (services.empty()) {
      std::cout << "Nothing that `tenure start` started is running under "
                << EscapeForTerminal(run_directory.string()) << ".\n";
      return absl::OkStatus();
    }
    const std::size_t gcs_count =
        std::ranges::count(services, ServiceRecord::Role::kGcs, &ServiceRecord::role);
    std::cout << "Stopped " << FormatCount(services.size() - gcs_count, "node");
    if (gcs_count != 0) std::cout << (gcs_count == 1 ? " and the GCS" : " and each cluster's GCS");
    std::cout << ".\n";
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Subcommand> MakeStopCommand() { return std::make_unique<StopCommand>(); }

}  // namespace tenure::cli
