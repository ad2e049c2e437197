#include "raylet/relay/node_stream.h"

#include <sys/socket.h>

#include <array>

#include "common/ipc/server/relay_interface.h"
#include "common/util/logging.h"
#include "raylet/net/async_peer_connection.h"
#include "raylet/relay/link_multiplexer.h"

namespace tenure {
namespace {

using Wait = AsyncPeerConnection::Wait;

// Most acknowledgements are piggybacked on a reply that is sent within this delay.
constexpr Duration kAcknowledgementDelay = std::chrono::milliseconds(20);
constexpr Duration kCheckPeriod = std::chrono::milliseconds(100);
constexpr Duration kReportPeriod = std::chrono::seconds(1);
// At least one TLS record, so that OpenSSL buffers no bytes while we wait on the socket.
constexpr std::size_t kReadBytes = std::size_t{128} << 10;

}  // namespace

struct NodeStream::Connection {
  Connection(boost::asio::io_context& io, PeerConnection connection)
      : socket(io, std::move(connection)) {}

  AsyncPeerConnection socket;
  FrameDecoder segments = ResumableStream::NewSegmentDecoder();
  std::vector<std::byte> segment;
  std::span<const std::byte> unwritten;  // the rest of `segment`
  bool blocked = false;
};

NodeStream::NodeStream(const Context& context, NodeId node)
    : context_(context),
      node_(node),
      records_(LinkMultiplexer::NewRecordDecoder()),
      acknowledge_timer_(context.ipc_server.endpoint().timers(),
                         [this] {
                           acknowledgement_due_ = true;
                           context_.owner.ScheduleFlush(node_);
                         }),
      check_timer_(context.ipc_server.endpoint().timers(), [this] { CheckProgress(); }) {}

NodeStream::~NodeStream() = default;

std::byte* NodeStream::Append(std::size_t size) {
  if (stream_.AllAcknowledged()) last_progress_ = Now();
  check_timer_.FireWithin(kCheckPeriod);
  context_.owner.ScheduleFlush(node_);
  return stream_.Append(size);
}

void NodeStream::Flush() {
  if (corrupt_) return;
  if (writer_ != nullptr) {
    Write(*writer_);
  } else if (!stream_.AllAcknowledged() && Now() - last_attempt_ >= kCheckPeriod) {
    Dial();
  }
}

void NodeStream::MarkCorrupt(const std::string& reason) {
  if (std::exchange(corrupt_, true)) return;
  LOG(ERROR) << "node " << node_.Hex() << " " << reason;
  check_timer_.FireWithin({});
}

void NodeStream::CheckProgress() {
  if (context_.membership.IsDead(node_)) {
    context_.owner.OnNodeDead(node_);
    return;
  }
  if (stream_.AllAcknowledged() && !corrupt_) return;
  check_timer_.FireWithin(kCheckPeriod);
  if (context_.membership.FindNode(node_) == nullptr && writer_ == nullptr) {
    last_progress_ = Now();  // the timeout starts when the node's address is known
    return;
  }
  const Duration stalled = Now() - last_progress_;
  if ((corrupt_ || stalled >= context_.options.unreachable_after) &&
      Now() - last_report_ >= kReportPeriod) {
    last_report_ = Now();
    context_.owner.OnUnreachable(node_);
  }
  if (corrupt_) return;
  const Duration redial_after = context_.options.redial_after;
  if (writer_ == nullptr || (stalled >= redial_after && Now() - last_attempt_ >= redial_after))
    Dial();
}

void NodeStream::Dial() {
  const Membership::Node* node = context_.membership.FindNode(node_);
  if (node == nullptr) return;
  // Dials may overlap, so that one whose packets were lost does not delay the next until its
  // timeout.
  if (dials_ > 0 && Now() - last_attempt_ < context_.options.redial_after) return;
  ++dials_;
  last_attempt_ = Now();
  const auto on_dialed = [this](absl::StatusOr<PeerConnection> connection) {
    --dials_;
    if (connection.ok()) {
      context_.ipc_server.Run([&] { InstallConnection(dialed_, *std::move(connection)); });
    } else {
      LOG(WARNING) << connection.status().message();
    }
  };
  context_.peer_server.Dial(node_, node->info.relay_address(), ConnectionType::kRelay,
                            liveness_token_.BindWhileAlive(on_dialed));
}

void NodeStream::InstallConnection(std::unique_ptr<Connection>& dest, PeerConnection connection) {
  if (corrupt_) return;
  last_attempt_ = Now();
  dest = std::make_unique<Connection>(context_.io, std::move(connection));
  SetWriteConnection(dest.get());
  AwaitBytes(*dest, Wait::kReadable);
}

void NodeStream::CloseConnection(Connection& connection, const absl::Status& reason) {
  LOG(INFO) << "a connection to node " << node_.Hex() << " ended: " << reason.message();
  const bool was_writer = writer_ == &connection;
  (dialed_.get() == &connection ? dialed_ : accepted_).reset();
  if (was_writer) SetWriteConnection(dialed_ ? dialed_.get() : accepted_.get());
}

void NodeStream::SetWriteConnection(Connection* connection) {
  writer_ = connection;
  stream_.Rewind();
  acknowledgement_due_ = true;
  context_.owner.ScheduleFlush(node_);
}

void NodeStream::AwaitBytes(Connection& connection, Wait wait) {
  connection.socket.AsyncWait(wait, [this, &connection](const absl::Status& ready) {
    context_.ipc_server.Run([&] {
      const absl::Status status = ready.ok() ? Read(connection) : ready;
      if (!status.ok()) CloseConnection(connection, status);
    });
  });
}

absl::Status NodeStream::Read(Connection& connection) {
  std::array<std::byte, kReadBytes> buffer;
  TENURE_ASSIGN_OR_RETURN(progress, connection.socket->ReadSome(buffer));
  const auto on_segment = [this](MessageType type, std::span<const std::byte> segment) {
    return OnSegment(type, segment);
  };
  if (!connection.segments.Feed(std::span(buffer).first(progress.bytes), kReadBytes, on_segment)) {
    return absl::DataLossError("it carried malformed bytes");
  }
  if (stream_.IsAcknowledgementPending()) acknowledge_timer_.FireWithin(kAcknowledgementDelay);
  context_.ipc_server.local_transport().ExtendPolling();
  AwaitBytes(connection, progress.wait);
  return absl::OkStatus();
}

bool NodeStream::OnSegment(MessageType type, std::span<const std::byte> segment) {
  if (corrupt_) return false;
  const std::uint64_t acknowledged = stream_.acknowledged();
  const auto on_record = [this](MessageType kind, std::span<const std::byte> record) {
    return context_.owner.OnRecord(node_, kind, record);
  };
  const bool is_valid = stream_.Accept(type, segment, [&](std::span<const std::byte> bytes) {
    if (!records_.Feed(bytes, bytes.size(), on_record)) MarkCorrupt("relayed malformed bytes");
  });
  if (stream_.acknowledged() != acknowledged) last_progress_ = Now();
  return is_valid;
}

void NodeStream::Write(Connection& connection) {
  while (!connection.blocked) {
    if (connection.unwritten.empty()) {
      if (&connection != writer_) return;
      const bool acknowledge =
          std::exchange(acknowledgement_due_, false) && stream_.IsAcknowledgementPending();
      if (!acknowledge && !stream_.HasUnsent()) return;
      stream_.MakeNextSegment(connection.segment);
      connection.unwritten = connection.segment;
    }
    const auto progress = connection.socket->WriteSome(connection.unwritten);
    if (progress.ok() && progress->wait == Wait::kNone) {
      connection.unwritten = connection.unwritten.subspan(progress->bytes);
      continue;
    }
    connection.blocked = true;
    if (!progress.ok()) {
      shutdown(connection.socket->socket(), SHUT_RDWR);  // the read handler then closes it
      return;
    }
    connection.socket.AsyncWait(progress->wait, [this, &connection](const absl::Status& ready) {
      connection.blocked = !ready.ok();
      Write(connection);
    });
  }
}

}  // namespace tenure
