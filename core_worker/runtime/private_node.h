#pragma once

#include <tenure/runtime.h>

#include <memory>
#include <string>
#include <vector>

#include "common/os/fd.h"
#include "common/util/status_macros.h"

namespace tenure {

// A raylet that serves one driver, and exits when that driver's socket is closed.
class PrivateNode {
 public:
  // Returns when the raylet is serving. The executable is `options.raylet_path`, else the one in
  // `program_directory`. Returns InvalidArgument for a bad option. No process remains after an
  // error.
  static absl::StatusOr<std::unique_ptr<PrivateNode>> Start(
      const Options& options, const std::vector<std::string>& extra_flags,
      const std::string& program_directory);
  // Blocks until the raylet and its workers have exited and its files are removed.
  virtual ~PrivateNode() = default;

  virtual Fd TakeSocket() = 0;
};

}  // namespace tenure
