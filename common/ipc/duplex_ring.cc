#include "common/ipc/duplex_ring.h"

namespace tenure {
namespace {

constexpr std::size_t kFileBytes = sizeof(DuplexRing::Headers) + (2 * kRingBytes);

RingHeader& GetRingHeader(const Mapping& mapping, bool first) {
  auto& headers = *reinterpret_cast<DuplexRing::Headers*>(mapping.data());
  return first ? headers.from_first : headers.from_second;
}

std::byte* GetRingData(const Mapping& mapping, bool first) {
  return mapping.data() + sizeof(DuplexRing::Headers) + (first ? 0 : kRingBytes);
}

}  // namespace

absl::StatusOr<Fd> DuplexRing::CreateFile() {
  return CreateSharedMemory("tenure-link", kFileBytes);
}

absl::StatusOr<DuplexRing> DuplexRing::Map(const Fd& file, Side side,
                                           NotifierClient notifier_client) {
  TENURE_ASSIGN_OR_RETURN(mapping,
                          Mapping::Create(file, Mapping::AccessMode::kReadWrite, kFileBytes));
  return DuplexRing(std::move(mapping), side != Side::kSecond, side != Side::kFirst,
                    std::move(notifier_client));
}

DuplexRing::DuplexRing(Mapping mapping, bool writes_first, bool reads_first,
                       NotifierClient notifier_client)
    : mapping_(std::move(mapping)),
      out_(GetRingHeader(mapping_, writes_first), GetRingData(mapping_, writes_first)),
      in_(GetRingHeader(mapping_, reads_first), GetRingData(mapping_, reads_first)),
      notifier_client_(std::move(notifier_client)) {}

std::size_t DuplexRing::WriteBacklog(ByteQueue& backlog) {
  std::size_t total = 0;
  while (!backlog.empty()) {
    if (const std::size_t written = out_.AppendSome(backlog.Front())) {
      backlog.Pop(written);
      total += written;
      continue;
    }
    Publish(WakeupPolicy::kImmediate);  // a full ring must not wait for the next poll
    if (!out_.RequestSpace()) break;
  }
  return total;
}

}  // namespace tenure
