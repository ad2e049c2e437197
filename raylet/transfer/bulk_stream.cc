#include "raylet/transfer/bulk_stream.h"

#include <absl/strings/str_cat.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <span>

#include "common/util/logging.h"

namespace tenure {
namespace {

using Wait = PeerConnection::Progress::Wait;

constexpr std::uint64_t kFrameBytes = std::uint64_t{4} << 20;
// Effectively infinite. When the GCS declares the peer dead, the socket is shut down, which ends
// any wait.
constexpr Duration kIoTimeout = std::chrono::hours(24);
// A firewall may drop the state of an idle connection between live nodes, and TCP would retransmit
// for about 15 minutes. After this long without an acknowledgement, the sender reconnects.
constexpr unsigned kTcpUserTimeoutMs = 10'000;

void WaitForSocket(const PeerConnection& connection, Wait wait) {
  if (wait == Wait::kNone) return;
  pollfd socket{connection.socket(), wait == Wait::kReadable ? short{POLLIN} : short{POLLOUT}, 0};
  poll(&socket, 1, -1);
}

// Calls the non-blocking `write(bytes_written)` until `size` bytes are written.
absl::Status WriteWith(const PeerConnection& connection, std::uint64_t size,
                       const std::function<ssize_t(std::uint64_t)>& write) {
  for (std::uint64_t done = 0; done < size;) {
    const ssize_t written = write(done);
    if (written < 0 && errno != EAGAIN && errno != EINTR) return SystemError("cannot send");
    if (written > 0) done += written;
    if (done < size) WaitForSocket(connection, Wait::kWritable);
  }
  return absl::OkStatus();
}

absl::Status ReceiveFrames(PeerConnection& connection, InboundPullTable& expected,
                           const std::function<void(ObjectPuller::PullId)>& on_complete) {
  while (true) {
    PullFrame header;
    TENURE_RETURN_IF_ERROR(
        connection.ReadAll(std::as_writable_bytes(std::span(&header, 1)), kIoTimeout));
    TENURE_ASSIGN_OR_RETURN(complete, expected.Receive(connection, header));
    if (complete) on_complete({header.pull});
  }
}

}  // namespace

StreamSender::StreamSender(PeerConnection connection, const SharedArena& arena,
                           std::function<void()> on_broken)
    : connection_(std::move(connection)),
      arena_(arena),
      wakeup_fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      thread_([this, on_broken = std::move(on_broken)] {
        const absl::Status reason = Run();
        LOG(DEBUG) << "A connection for sending objects ended: " << reason.message();
        on_broken();
      }) {}

StreamSender::~StreamSender() { shutdown(connection_.socket(), SHUT_RDWR); }

void StreamSender::Add(ObjectPuller::PullId pull, std::vector<Extent> extents, bool urgent) {
  {
    const MutexLock lock(mutex_);
    jobs_[{!urgent, pull}] = {std::move(extents)};
  }
  eventfd_write(wakeup_fd_.get(), 1);
}

void StreamSender::Remove(ObjectPuller::PullId pull) {
  const MutexLock lock(mutex_);
  jobs_.erase({false, pull});
  jobs_.erase({true, pull});
}

absl::Status StreamSender::Run() {
  if (!wakeup_fd_) return absl::ResourceExhaustedError("cannot create an eventfd");
  setsockopt(connection_.socket(), IPPROTO_TCP, TCP_USER_TIMEOUT, &kTcpUserTimeoutMs,
             sizeof kTcpUserTimeoutMs);
  while (true) {
    const auto frame = TakeFrame();
    TENURE_RETURN_IF_ERROR(frame ? SendFrame(frame->first, frame->second) : AwaitWork());
  }
}

std::optional<std::pair<PullFrame, std::uint64_t>> StreamSender::TakeFrame() {
  const MutexLock lock(mutex_);
  if (jobs_.empty()) return std::nullopt;
  auto& [key, job] = *jobs_.begin();
  const Extent extent = job.extents[job.part];
  const PullFrame header{key.second.value, job.part, job.offset,
                         std::min(kFrameBytes, extent.size - job.offset)};
  job.offset += header.size;
  if (job.offset == extent.size) {
    job.offset = 0;
    ++job.part;
    if (job.part == job.extents.size()) jobs_.erase(jobs_.begin());
  }
  return std::pair(header, extent.offset + header.offset);
}

// Also polls the socket, since data in its send buffer is lost if the connection closes.
absl::Status StreamSender::AwaitWork() const {
  std::array<pollfd, 2> files{
      {{wakeup_fd_.get(), POLLIN, 0}, {connection_.socket(), POLLRDHUP, 0}}};
  poll(files.data(), files.size(), -1);
  if (files[1].revents != 0) return absl::UnavailableError("the connection was closed");
  eventfd_t wakeup_count = 0;
  eventfd_read(wakeup_fd_.get(), &wakeup_count);
  return absl::OkStatus();
}

absl::Status StreamSender::SendFrame(const PullFrame& header, std::uint64_t from) {
  const auto prefix = std::as_bytes(std::span(&header, 1));
  if (connection_.encrypted()) {
    TENURE_RETURN_IF_ERROR(connection_.WriteAll(prefix, kIoTimeout));
    return connection_.WriteAll({arena_.segments().GetAddress(from), header.size}, kIoTimeout);
  }
  TENURE_RETURN_IF_ERROR(WriteWith(connection_, prefix.size(), [&](std::uint64_t done) {
    return send(connection_.socket(), prefix.data() + done, prefix.size() - done,
                MSG_NOSIGNAL | (header.size == 0 ? 0 : MSG_MORE));
  }));
  return WriteWith(connection_, header.size, [&](std::uint64_t done) {
    auto offset = static_cast<off_t>(from + done);
    return sendfile(connection_.socket(), arena_.file().get(), &offset, header.size - done);
  });
}

void InboundPullTable::Add(ObjectPuller::PullId pull, std::vector<Extent> into) {
  auto added = std::make_shared<Pull>();
  added->into = std::move(into);
  const MutexLock lock(mutex_);
  pulls_[pull] = std::move(added);
}

void InboundPullTable::Remove(ObjectPuller::PullId pull) {
  const std::shared_ptr<Pull> removed = Find(pull);
  if (!removed) return;
  const MutexLock lock(mutex_);
  const MutexLock pull_lock(removed->mutex);
  removed->is_active = false;
  pulls_.erase(pull);
}

std::shared_ptr<InboundPullTable::Pull> InboundPullTable::Find(ObjectPuller::PullId pull) {
  const MutexLock lock(mutex_);
  const auto found = pulls_.find(pull);
  return found == pulls_.end() ? nullptr : found->second;
}

absl::StatusOr<bool> InboundPullTable::Receive(PeerConnection& connection,
                                               const PullFrame& header) {
  if (header.size > kFrameBytes)
    return absl::InvalidArgumentError(
        absl::StrCat("frame size ", header.size, " exceeds the maximum of ", kFrameBytes));
  std::uint64_t left = header.size;
  if (const std::shared_ptr<Pull> pull = Find({header.pull})) {
    const bool is_first = header.part == 0 && header.offset == 0;
    const bool is_next = header.part == pull->part && header.offset == pull->offset;
    if ((!is_first && !is_next) || header.part >= pull->into.size() ||
        header.size > pull->into[header.part].size - header.offset) {
      return absl::InvalidArgumentError(absl::StrCat("unexpected frame for pull ", header.pull,
                                                     ": part ", header.part, ", offset ",
                                                     header.offset, ", size ", header.size));
    }
    const Extent part = pull->into[header.part];
    std::byte* const end = arena_.GetAddress(part.offset) + header.offset + header.size;
    bool populated = left < GetPageSize();
    while (left != 0) {
      const MutexLock lock(pull->mutex);
      if (!pull->is_active) break;
      // Prefault the whole frame in one call.
      if (!std::exchange(populated, true)) madvise(end - left, left, MADV_POPULATE_WRITE);
      TENURE_ASSIGN_OR_RETURN(progress, connection.ReadSome({end - left, left}));
      left -= progress.bytes;
      const MutexUnlock unlock(pull->mutex);
      WaitForSocket(connection, progress.wait);
    }
    const bool ends_part = header.offset + header.size == part.size;
    pull->part = header.part + (ends_part ? 1 : 0);
    pull->offset = ends_part ? 0 : header.offset + header.size;
    if (left == 0) return pull->part == pull->into.size();
  }
  std::vector<std::byte> discarded(left);
  TENURE_RETURN_IF_ERROR(connection.ReadAll(discarded, kIoTimeout));
  return false;
}

StreamReceiver::StreamReceiver(PeerConnection connection, InboundPullTable& expected,
                               std::function<void(ObjectPuller::PullId)> on_complete)
    : connection_(std::move(connection)),
      thread_([this, &expected, on_complete = std::move(on_complete)] {
        const absl::Status reason = ReceiveFrames(connection_, expected, on_complete);
        LOG_IF(WARNING, absl::IsInvalidArgument(reason))
            << "Closed a connection for receiving objects: " << reason.message();
        shutdown(connection_.socket(), SHUT_RDWR);  // makes the sender reconnect
      }) {}

StreamReceiver::~StreamReceiver() { shutdown(connection_.socket(), SHUT_RDWR); }

}  // namespace tenure
