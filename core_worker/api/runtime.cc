// Implements Init, the Runtime's shutdown, and queries about the cluster.

#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <tenure/detail/language_runtime.h>
#include <tenure/errors.h>
#include <tenure/runtime.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "common/config/runtime_config.h"
#include "common/discovery/node_discovery.h"
#include "common/ipc/packets.h"
#include "common/os/process.h"
#include "common/types/name_validation.h"
#include "common/util/active_clock.h"
#include "core_worker/executor/worker_main_loop.h"
#include "core_worker/runtime/exceptions.h"
#include "core_worker/runtime/loaded_binaries.h"
#include "core_worker/runtime/session.h"
#include "proto/admin.pb.h"

namespace tenure {
namespace {

// How much longer than `worker_exit_timeout` the end of a job waits for a node that sends nothing.
constexpr Duration kJobEndMargin = std::chrono::seconds(1);

const char* GetEnvironmentVariable(const std::string& name) { return std::getenv(name.c_str()); }

// Resolved at load time, because the library's path may be relative to the working directory.
const std::string* const kProgramDirectory = [] {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&GetEnvironmentVariable), &library);
  std::error_code error;
  const auto path = std::filesystem::canonical(library.dli_fname, error);
  return new std::string((path.parent_path() / "../bin").lexically_normal());
}();

template <class T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  ThrowError(absl::IsInvalidArgument(result.status()) ? wire::ERROR_USAGE : wire::ERROR_CONNECTION,
             std::string(result.status().message()));
}

// A negative `descriptor` reports errno.
void SendJobFile(const Fd& socket, int descriptor, const char* name) {
  const int error = descriptor >= 0 ? SendDescriptorPacket(socket.get(), descriptor) : errno;
  // If the raylet has exited, StartJob reports why.
  if (error == 0 || error == EPIPE || error == ECONNRESET) return;
  throw ConnectionError(
      absl::StrCat("Cannot pass ", name, " to the raylet: ", std::strerror(error), "."));
}

// A descriptor stays valid if the file is replaced, and unlike a path under /proc, it does not
// depend on the raylet's user or PID namespace.
void SendOwnExecutable(const Fd& socket) {
  int descriptor = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  // An execute-only file can still run on this node.
  if (descriptor < 0) descriptor = open("/proc/self/exe", O_PATH | O_CLOEXEC);
  const Fd executable(descriptor);
  SendJobFile(socket, executable.get(), "/proc/self/exe");
}

wire::JobSpec MakeJobSpec(std::span<char*> arguments, const Options& options) {
  wire::JobSpec spec;
  for (const std::string& argument : options.worker_command) spec.add_command(argument);
  if (options.worker_command.empty()) {
    spec.set_runs_driver_executable(true);
    for (const char* argument : arguments) spec.add_command(argument);
    if (arguments.empty()) spec.add_command(program_invocation_name);
  }
  std::error_code error;
  spec.set_working_directory(std::filesystem::current_path(error));
  std::vector<std::string> names = options.forward_env;
  names.emplace_back("LD_LIBRARY_PATH");
  names.insert(names.end(), kThreadCountVariables.begin(), kThreadCountVariables.end());
  spec.set_max_open_files(GetDescriptorLimit());
  for (const std::string& name : names) {
    if (const char* value = GetEnvironmentVariable(name))
      spec.add_environment(absl::StrCat(name, "=", value));
  }
  spec.add_environment(absl::StrCat(kJobNamespaceVariable, "=", options.name_space));
  return spec;
}

void StartJob(wire::JobSpec spec, const std::string& name_space) {
  SessionGuard guard;
  guard->core_worker().SetJobNamespace(name_space);
  const auto error = guard.Await<ErrorPtr>([&](CoreWorker& core_worker, const auto& done) {
    core_worker.StartJobAsync(std::move(spec), done);
  });
  if (error) ThrowError(*error);
  guard->AllowAllThreads();
}

// The timeout restarts while output arrives, and does not apply to a slow reader of stdout.
void WaitForFinalOutput(SessionGuard& guard) TENURE_REQUIRES_SESSION_LOCK {
  const JobContext& job = guard->core_worker().job();
  const RuntimeConfig& config = guard->loop().endpoint().config();
  const Duration timeout =
      std::max(config.worker_exit_timeout, config.GetShutdownResponseTimeout()) + kJobEndMargin;
  const OutputPrinter& printer = guard->printer();
  for (std::uint64_t before = printer.printed_count();; before = printer.printed_count()) {
    WaitWithActiveTimeout(timeout, [&](Time deadline) {
      session_mutex.AssertHeld();
      return guard.WaitUntil([&] { return job.ended; }, deadline);
    });
    guard.WaitUntil([&] { return printer.IsIdle(); });
    if (job.ended || printer.printed_count() == before) return;
  }
}

void EndJob() noexcept {
  try {
    SessionGuard guard;
    guard->core_worker().CancelAllStreams();
    guard.UpdateTime();
    // One operation, so that all rounds share its deadline.
    ActorDestructorsOperation destructors = guard->core_worker().WaitForActorDestructors();
    // An actor's destructor may call the actors that it borrows, so those are destroyed after it.
    do {
      guard->loop().Poll();
      guard.RunToCompletion(destructors);
      // Otherwise another thread could create actors for ever, or submit to the ended job.
      guard->RestrictToCallingThread();
    } while (guard->core_worker().DestroyUnborrowedActors());
    guard->loop().Poll();
    guard->core_worker().ReportUnsentActorCalls();
    guard->core_worker().FlushWarnings();
    if (!guard->is_private() || OutputPrinter::HasHandler()) {
      guard->core_worker().EndJob();
      WaitForFinalOutput(guard);
      // Workers may have forwarded warnings until they learned of the job's end.
      guard->loop().Poll();
      guard->core_worker().FlushWarnings();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): with no raylet there is no job to end
  }
  Session::Close();
}

}  // namespace

struct detail::RuntimeFactory {
  // Starts a job with `spec` on the cluster at `address`, or on a private one if that is empty.
  static Runtime Connect(const std::string& address, const Options& options,
                         const LanguageOptions& language_options, wire::JobSpec spec) {
    Session::CheckCanOpen();
    if (const auto error = ValidateNamespace(options.name_space)) ThrowError(*error);
    OutputPrinter::SetHandler(language_options.output_handler);
    std::unique_ptr<PrivateNode> node;
    if (address.empty()) {
      std::vector<std::string> flags = language_options.raylet_flags;
      if (OutputPrinter::HasHandler()) flags.emplace_back("--forward-output");
      node = ValueOrThrow(PrivateNode::Start(options, flags, *kProgramDirectory));
    }
    Fd socket = node != nullptr ? node->TakeSocket() : ValueOrThrow(JoinNode(address));
    // A file is sent only after registration: closing a socket with an unread packet resets the
    // connection, which would hide the reason why a raylet rejects this driver.
    const Fd socket_copy(fcntl(socket.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    Session::Open(Session::Role::kDriver, std::move(socket), std::move(node));
    Runtime runtime;  // from here, a failure closes the session
    if (spec.runs_driver_executable()) SendOwnExecutable(socket_copy);
    if (spec.has_attachment()) {
      SendJobFile(socket_copy, language_options.attachment, "the job's attachment");
    }
    StartJob(std::move(spec), options.name_space);
    return runtime;
  }
};

Runtime detail::InitLanguageRuntime(const Options& options,
                                    const LanguageOptions& language_options) {
  wire::JobSpec spec = MakeJobSpec({}, options);
  for (const std::string& assignment : language_options.environment) {
    spec.add_environment(assignment);
  }
  spec.add_environment(absl::StrCat(kInterpreterWorkerVariable, "=1"));
  spec.set_interpreter_variable(language_options.interpreter_variable);
  spec.set_has_fork_server(language_options.has_fork_server);
  spec.set_has_attachment(language_options.attachment >= 0);
  return RuntimeFactory::Connect(options.address, options, language_options, std::move(spec));
}

std::vector<detail::StartedNode> detail::ListStartedNodes() {
  std::vector<StartedNode> nodes;
  for (const LocalNode& node : FindNodes(ValueOrThrow(GetRunDirectory()))) {
    if (!node.gcs_address.empty()) nodes.push_back({node.id, node.raylet_pid, node.gcs_address});
  }
  return nodes;
}

Runtime Init(int argc, char** argv, const Options& options) {
  if (IsWorker()) RunWorker();
  std::string address = options.address;
  if (const char* variable = GetEnvironmentVariable("TENURE_ADDRESS");
      address.empty() && variable != nullptr) {
    address = variable;
  }
  const std::size_t argument_count =
      argv != nullptr ? static_cast<std::size_t>(std::max(argc, 0)) : 0;
  wire::JobSpec spec = MakeJobSpec({argv, argument_count}, options);
  *spec.mutable_binaries() = ListLoadedBinaries(BinarySet::kJobLibraries);
  return detail::RuntimeFactory::Connect(address, options, {}, std::move(spec));
}

Runtime::Runtime(Runtime&& other) noexcept : active_(std::exchange(other.active_, false)) {}

Runtime& Runtime::operator=(Runtime&& other) noexcept {
  if (this == &other) return *this;
  if (active_) EndJob();
  active_ = std::exchange(other.active_, false);
  return *this;
}

Runtime::~Runtime() {
  if (active_) EndJob();
}

NodeId CurrentNode() {
  const SessionGuard guard;
  return GetNodeId(guard->raylet());
}

MemoryStats ClusterMemory() {
  SessionGuard guard;
  guard->loop().Poll();
  const auto totals = guard.Await<wire::GetMemoryStatsReply>(
      [](CoreWorker& core_worker, const auto& done) { core_worker.GetMemoryStatsAsync(done); },
      CpuReleasePolicy::kRetain);
  return {totals.objects(), totals.store_bytes(), totals.spilled_bytes(),
          totals.total_spilled_bytes()};
}

}  // namespace tenure
