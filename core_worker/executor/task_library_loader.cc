#include "core_worker/executor/task_library_loader.h"

#include <string>

#include "core_worker/libraries/library_loader.h"

namespace tenure {

void TaskLibraryLoader::LoadNextLibrary(SessionGuard& guard) {
  TaskLibraryTable& table = guard->core_worker().task_libraries();
  const wire::TaskLibrary library = table.libraries()[loaded_count_];  // the table may grow
  ++loaded_count_;
  absl::Status status;
  guard.RunUnlocked([&] { status = OpenJobLibrary(library); });
  if (!status.ok()) table.ReportLoadFailure(library, std::string(status.message()));
}

}  // namespace tenure
