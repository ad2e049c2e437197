#include "raylet/output/output_forwarder.h"

#include <algorithm>
#include <vector>

#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr std::uint64_t kMaxUnackedBytes = std::uint64_t{256} << 10;
// A line that exceeds either limit, such as a progress bar, is sent before it is complete.
constexpr std::size_t kMaxLineBytes = std::size_t{64} << 10;
constexpr Duration kPartialLineTimeout = std::chrono::milliseconds(500);

}  // namespace

OutputForwarder::OutputForwarder(Endpoint& endpoint, JobManager& job_manager)
    : endpoint_(endpoint),
      job_manager_(job_manager),
      partial_line_timer_(endpoint.timers(), [this] { FlushExpiredPartialLines(); }) {
  handlers_.push_back(
      endpoint.On<wire::OutputAck>([this](ProcessId /*driver*/, const wire::OutputAck& ack) {
        OnOutputAck({ack.job()}, ack.bytes());
      }));
  handlers_.push_back(endpoint.OnDown([this](ProcessId process, const wire::DeathInfo&) {
    std::vector<std::pair<JobId, std::uint64_t>> lost;
    for (const auto& [job, unacked] : unacked_output_) {
      if (unacked.driver == process) lost.emplace_back(job, unacked.bytes);
    }
    for (const auto& [job, bytes] : lost) OnOutputAck(job, bytes);
  }));
}

bool OutputForwarder::Write(ProcessId worker, JobId job, OutputStream stream,
                            std::string_view text) {
  if (!job && keeper_output_driver_) job = job_manager_.FindJobOfDriver(keeper_output_driver_);
  const std::pair key(worker, stream);
  PartialLine& partial =
      partial_lines_.try_emplace(key, PartialLine{job, "", endpoint_.Now()}).first->second;
  const std::size_t complete_length = text.rfind('\n') + 1;  // zero if there is none
  if (complete_length > 0) {
    SendOutput(worker, job, stream,
               std::exchange(partial.text, {}).append(text.substr(0, complete_length)));
    partial.start_time = endpoint_.Now();
  }
  partial.text.append(text.substr(complete_length));
  if (partial.text.size() >= kMaxLineBytes)
    SendOutput(worker, job, stream, std::exchange(partial.text, {}));
  if (partial.text.empty()) {
    partial_lines_.erase(key);
  } else {
    partial_line_timer_.FireWithin(kPartialLineTimeout);
  }
  const auto unacked = unacked_output_.find(job);
  return unacked == unacked_output_.end() || unacked->second.bytes < kMaxUnackedBytes;
}

void OutputForwarder::Close(ProcessId worker) {
  for (const OutputStream stream : {OutputStream::kStdout, OutputStream::kStderr}) {
    if (auto partial = partial_lines_.extract({worker, stream})) {
      SendOutput(worker, partial.mapped().job, stream, std::move(partial.mapped().text));
    }
  }
  pids_.erase(worker);
}

void OutputForwarder::FlushExpiredPartialLines() {
  for (auto it = partial_lines_.begin(); it != partial_lines_.end();) {
    auto& [key, partial] = *it;
    // The rest of the line may be in a pipe that is not being read.
    const Duration remaining_time =
        unacked_output_.contains(partial.job)
            ? kPartialLineTimeout
            : partial.start_time + kPartialLineTimeout - endpoint_.Now();
    if (remaining_time > Duration::zero()) {
      partial_line_timer_.FireWithin(remaining_time);
      ++it;
    } else {
      SendOutput(key.first, partial.job, key.second, std::move(partial.text));
      it = partial_lines_.erase(it);
    }
  }
}

void OutputForwarder::SendOutput(ProcessId worker, JobId job, OutputStream stream,
                                 std::string text) {
  if (!job) {
    LOG(INFO) << "the keeper printed: " << text;
    return;
  }
  const ProcessId driver = job_manager_.GetDriver(job);
  if (!driver || endpoint_.IsDown(driver)) return;
  const auto [unacked, inserted] = unacked_output_.try_emplace(job, UnackedOutput{driver});
  if (inserted) job_manager_.AddEndBlocker(job);
  unacked->second.bytes += text.size();

  wire::WorkerOutput output;
  output.set_job(job.value);
  output.set_is_error(stream == OutputStream::kStderr);
  if (const auto pid = pids_.find(worker); pid != pids_.end()) output.set_pid(pid->second);
  output.set_text(std::move(text));
  endpoint_.Send(driver, output);
}

void OutputForwarder::OnOutputAck(JobId job, std::uint64_t bytes) {
  const auto found = unacked_output_.find(job);
  if (found == unacked_output_.end()) return;
  std::uint64_t& unacked_bytes = found->second.bytes;
  const bool was_full = unacked_bytes >= kMaxUnackedBytes;
  unacked_bytes -= std::min(unacked_bytes, bytes);
  if (was_full && unacked_bytes < kMaxUnackedBytes) NotifyWritable();
  if (unacked_bytes > 0) return;
  unacked_output_.erase(found);
  job_manager_.RemoveEndBlocker(job);
}

}  // namespace tenure
