#include "raylet/jobs/executable_store.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/stat.h>

#include <cstdlib>
#include <optional>
#include <vector>

namespace tenure {
namespace {

namespace fs = std::filesystem;

// Returns the value that `name` will have in the job's workers, or an empty string.
// `overrides` are NAME=value, over this process's environment.
std::string GetWorkerEnvironmentVariable(const std::vector<std::string>& overrides,
                                         const std::string& name) {
  const char* inherited = std::getenv(name.c_str());
  std::string value = inherited != nullptr ? inherited : "";
  for (const std::string& entry : overrides) {
    if (entry.starts_with(name + "=")) value = entry.substr(name.size() + 1);
  }
  return value;
}

std::string GetProcessName(const wire::JobSpec& spec) {
  const std::string name = fs::path(spec.command(0).c_str()).filename().string().substr(0, 200);
  return name.empty() || name == "." || name == ".." ? "tenure-worker" : name;
}

}  // namespace

ExecutableStore::ExecutableStore(Endpoint& endpoint, fs::path directory, Executor executor,
                                 TakeDescriptor take_descriptor)
    : directory_(std::move(directory)),
      executor_(std::move(executor)),
      take_descriptor_(std::move(take_descriptor)),
      transfer_(
          endpoint,
          [this](JobId job) {
            const auto found = programs_.find(job);
            if (found == programs_.end()) return std::shared_ptr<Executable>();
            return found->second.executable ? found->second.executable : found->second.attachment;
          },
          executor_) {}

absl::Status ExecutableStore::Open(JobId job, const wire::JobSpec& spec) {
  if (spec.runs_driver_executable()) {
    TENURE_ASSIGN_OR_RETURN(file, take_descriptor_(ProcessId{spec.driver()}));
    TENURE_ASSIGN_OR_RETURN(executable,
                            Executable::FromDescriptor(std::move(file), spec.command(0)));
    return CreateLink(job, GetProcessName(spec), executable);
  }
  if (!spec.has_attachment()) return FindWorkerCommand(job, spec);
  TENURE_ASSIGN_OR_RETURN(file, take_descriptor_(ProcessId{spec.driver()}));
  TENURE_RETURN_IF_ERROR(FindWorkerCommand(job, spec));
  return AddAttachment(job, Executable::FromDescriptor(std::move(file), "the job's attachment"));
}

absl::Status ExecutableStore::FindWorkerCommand(JobId job, const wire::JobSpec& spec) {
  const std::string search_path =
      GetWorkerEnvironmentVariable({spec.environment().begin(), spec.environment().end()}, "PATH");
  std::error_code error;
  const fs::path directory = fs::is_directory(spec.working_directory(), error)
                                 ? fs::path(spec.working_directory())
                                 : fs::current_path(error);
  const auto find_program = [&](const std::string& name) {
    return FindExecutable(name, directory, search_path.empty() ? GetSearchPath() : search_path);
  };
  absl::StatusOr<fs::path> path = find_program(spec.command(0));
  if (!path.ok() && !spec.interpreter_variable().empty()) {
    const char* interpreter = std::getenv(spec.interpreter_variable().c_str());
    if (interpreter == nullptr) {
      return absl::NotFoundError(
          absl::StrCat(path.status().message(),
                       ". Install the interpreter at that path, or start the node with ",
                       spec.interpreter_variable(), " naming another"));
    }
    path = find_program(interpreter);
  }
  TENURE_RETURN_IF_ERROR(path.status());
  programs_[job] = {.path = *path};
  return absl::OkStatus();
}

absl::Status ExecutableStore::AddAttachment(
    JobId job, absl::StatusOr<std::shared_ptr<Executable>> attachment) {
  if (attachment.ok() && mkdir(GetJobDirectory(job).c_str(), 0700) != 0) {
    attachment = SystemError("cannot write in " + directory_.string());
  }
  if (!attachment.ok()) {
    programs_.erase(job);
    return attachment.status();
  }
  programs_.at(job).attachment = *std::move(attachment);
  return absl::OkStatus();
}

void ExecutableStore::Fetch(JobId job, const wire::JobSpec& spec,
                            std::function<void(const absl::Status&)> done) {
  fetch_callbacks_[job] = std::move(done);
  const auto finish = [this, job](const absl::Status& status) {
    if (const auto fetch = fetch_callbacks_.extract(job)) fetch.mapped()(status);
  };
  if (!spec.runs_driver_executable()) {
    const absl::Status status = FindWorkerCommand(job, spec);
    if (!status.ok() || !spec.has_attachment()) {
      return executor_([finish, status] { finish(status); });
    }
    return transfer_.Fetch(job, [this, job, finish](const auto& attachment) {
      finish(AddAttachment(job, attachment));
    });
  }
  transfer_.Fetch(job, [this, job, finish, name = GetProcessName(spec)](const auto& executable) {
    finish(executable.ok() ? CreateLink(job, name, *executable) : executable.status());
  });
}

absl::Status ExecutableStore::Copy(JobId original, JobId copy) {
  const Program& program = programs_.at(original);
  if (program.executable) {
    // ETXTBSY protects the file only while a process runs it, and the copy outlives its driver.
    // The hash lets CheckUnchanged detect an overwrite.
    program.executable->ComputeHash(executor_, [](const auto& /*hash*/) {});
    return CreateLink(copy, program.path.filename(), program.executable);
  }
  programs_[copy] = program;
  return program.attachment ? AddAttachment(copy, program.attachment) : absl::OkStatus();
}

void ExecutableStore::Close(JobId job) {
  transfer_.Cancel(job);
  fetch_callbacks_.erase(job);
  programs_.erase(job);
  std::error_code ignored;
  fs::remove_all(GetJobDirectory(job), ignored);
}

fs::path ExecutableStore::GetJobDirectory(JobId job) const {
  return directory_ / absl::StrFormat("job-%016x", job.value);
}

// The kernel names a process after the path passed to execve, so workers are started through a
// symbolic link called `name`.
absl::Status ExecutableStore::CreateLink(JobId job, const std::string& name,
                                         std::shared_ptr<Executable> executable) {
  const fs::path link = GetJobDirectory(job) / name;
  if (mkdir(link.parent_path().c_str(), 0700) == 0 &&
      symlink(executable->GetExecPath().c_str(), link.c_str()) == 0) {
    programs_[job] = {link, std::move(executable)};
    return absl::OkStatus();
  }
  absl::Status error = SystemError("cannot write in " + directory_.string());
  rmdir(link.parent_path().c_str());
  return error;
}

absl::StatusOr<Command> ExecutableStore::MakeWorkerCommand(JobId job, const wire::JobSpec& spec,
                                                           const StringMap& variables) const {
  const Program& program = programs_.at(job);
  if (program.executable) {
    TENURE_RETURN_IF_ERROR(program.executable->CheckUnchanged());
  }
  Command command{.executable = program.path,
                  .arguments = {spec.command().begin(), spec.command().end()},
                  .environment = {spec.environment().begin(), spec.environment().end()},
                  .working_directory = spec.working_directory()};
  for (const auto& [name, value] : variables) {
    command.environment.push_back(absl::StrCat(name, "=", value));
  }
  // An interpreter finds its libraries through argv[0].
  if (!spec.interpreter_variable().empty()) command.arguments[0] = program.path;
  if (program.attachment) {
    command.environment.push_back("TENURE_JOB_ATTACHMENT=" + program.attachment->GetExecPath());
    command.environment.push_back("TENURE_JOB_DIRECTORY=" + GetJobDirectory(job).string());
  }
  if (access((command.working_directory / ".").c_str(), X_OK) == 0 &&
      !command.working_directory.empty()) {
    command.environment.insert(command.environment.begin(),
                               "PWD=" + command.working_directory.string());
  }
  if (program.executable && program.executable->in_memory()) {
    // $ORIGIN in a memfd's run path resolves to nothing, so add the directory of this libtenure.so.
    const std::string directory = GetExecutableDirectory().parent_path() / "lib";
    std::string library_path = GetWorkerEnvironmentVariable(command.environment, "LD_LIBRARY_PATH");
    // A value that a task inherited from its parent already has it.
    if (!library_path.ends_with(":" + directory)) {
      absl::StrAppend(&library_path, library_path.empty() ? "" : ":", directory);
    }
    command.environment.push_back("LD_LIBRARY_PATH=" + library_path);
  }
  return command;
}

}  // namespace tenure
