#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>

#include "common/os/process.h"
#include "common/types/node_selector.h"
#include "raylet/jobs/executable_transfer.h"
#include "raylet/jobs/job_manager.h"

namespace tenure {

// Keeps the file that each job's workers execute on this node.
class ExecutableStore final : public ExecutableProvider {
 public:
  // Returns the descriptor that `driver` passed over its socket.
  using TakeDescriptor = std::function<absl::StatusOr<Fd>(ProcessId driver)>;

  // `directory` is the node's directory. `executor` must run work as an event of `endpoint`.
  ExecutableStore(Endpoint& endpoint, std::filesystem::path directory, Executor executor,
                  TakeDescriptor take_descriptor);

  absl::Status Open(JobId job, const wire::JobSpec& spec) override;
  void Fetch(JobId job, const wire::JobSpec& spec,
             std::function<void(const absl::Status&)> done) override;
  absl::Status Copy(JobId original, JobId copy) override;
  void Close(JobId job) override;

  // `job` must be open. `variables` override its environment. Returns DataLoss if its executable
  // has been overwritten.
  [[nodiscard]] absl::StatusOr<Command> MakeWorkerCommand(JobId job, const wire::JobSpec& spec,
                                                          const StringMap& variables) const;

 private:
  struct Program {
    std::filesystem::path path;
    std::shared_ptr<Executable> executable;    // null for a worker_command
    std::shared_ptr<Executable> attachment{};  // see LanguageOptions
  };

  [[nodiscard]] std::filesystem::path GetJobDirectory(JobId job) const;
  absl::Status FindWorkerCommand(JobId job, const wire::JobSpec& spec);
  // `job` must be open. Closes it on failure.
  absl::Status AddAttachment(JobId job, absl::StatusOr<std::shared_ptr<Executable>> attachment);
  absl::Status CreateLink(JobId job, const std::string& name,
                          std::shared_ptr<Executable> executable);

  const std::filesystem::path directory_;
  const Executor executor_;
  const TakeDescriptor take_descriptor_;
  std::map<JobId, Program> programs_;
  std::map<JobId, std::function<void(const absl::Status&)>> fetch_callbacks_;
  ExecutableTransfer transfer_;
};

}  // namespace tenure
