#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/rpc/endpoint.h"
#include "raylet/jobs/job_manager.h"
#include "raylet/output/output_sink.h"

namespace tenure {

// The sink of a started cluster. Sends workers' output to their job's driver in whole lines, and
// limits the bytes that the driver has not acknowledged. The keeper's output goes to the log.
class OutputForwarder final : public OutputSink {
 public:
  OutputForwarder(Endpoint& endpoint, JobManager& job_manager);

  // For a private cluster: sends the keeper's output, which is that of detached actors, to
  // `driver`.
  void SetKeeperOutputDriver(ProcessId driver) { keeper_output_driver_ = driver; }

  [[nodiscard]] bool CapturesStdout() const override { return true; }
  void Open(ProcessId worker, std::uint32_t pid) override { pids_[worker] = pid; }
  bool Write(ProcessId worker, JobId job, OutputStream stream, std::string_view text) override;
  void Close(ProcessId worker) override;

 private:
  struct PartialLine {
    JobId job;
    std::string text;
    Time start_time;
  };
  // Blocks the end of its job, so that the driver writes all output before it receives JobEnded.
  struct UnackedOutput {
    ProcessId driver;
    std::uint64_t bytes = 0;
  };

  void SendOutput(ProcessId worker, JobId job, OutputStream stream, std::string text);
  void FlushExpiredPartialLines();
  void OnOutputAck(JobId job, std::uint64_t bytes);

  Endpoint& endpoint_;
  JobManager& job_manager_;
  ProcessId keeper_output_driver_;
  std::map<ProcessId, std::uint32_t> pids_;
  std::map<std::pair<ProcessId, OutputStream>, PartialLine> partial_lines_;
  std::map<JobId, UnackedOutput> unacked_output_;
  Timer partial_line_timer_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
