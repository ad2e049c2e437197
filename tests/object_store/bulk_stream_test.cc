#include "raylet/transfer/bulk_stream.h"

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <array>
#include <semaphore>

#include "tests/object_store/pattern.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;
using PullId = ObjectPuller::PullId;

constexpr std::uint64_t kDestinationOffset = 16 * kMiB;  // destination offset minus source offset
constexpr Duration kTimeout = 30s;

class BulkStreamTest : public testing::Test {
 protected:
  BulkStreamTest() {
    std::memcpy(arena->segments().GetAddress(0), GetPattern(1), kDestinationOffset);
  }

  // Replaces the receiver, and returns the other end of its connection.
  PeerConnection Connect() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()), 0);
    receiver.emplace(PeerConnection(Fd(ends[0]), nullptr), expected, [this](PullId pull) {
      last_completed = pull;
      completions.release();
    });
    return {Fd(ends[1]), nullptr};
  }

  void StartReceiving(PullId pull, std::vector<Extent> extents) {
    for (Extent& extent : extents) extent.offset += kDestinationOffset;
    expected.Add(pull, std::move(extents));
  }

  bool Completes(PullId pull) {
    return completions.try_acquire_for(kTimeout) && last_completed.load() == pull;
  }

  [[nodiscard]] bool Arrived(Extent extent) const {
    const std::byte* source = arena->segments().GetAddress(0) + extent.offset;
    return std::memcmp(source, source + kDestinationOffset, extent.size) == 0;
  }

  static void WriteFrame(PeerConnection& to, PullFrame header, std::uint64_t bytes) {
    ASSERT_TRUE(to.WriteAll(std::as_bytes(std::span(&header, 1)), kTimeout).ok());
    ASSERT_TRUE(to.WriteAll({GetPattern(2), bytes}, kTimeout).ok());
  }

  std::unique_ptr<SharedArena> arena = SharedArena::Create(2 * kDestinationOffset).value();
  InboundPullTable expected{arena->segments()};
  std::atomic<PullId> last_completed;
  std::counting_semaphore<> completions{0};
  std::optional<StreamReceiver> receiver;
};

TEST_F(BulkStreamTest, TransfersPartsOfAnySizeAndDiscardsRemovedPulls) {
  const std::vector<Extent> parts{{0, 0}, {64, 1}, {kMiB, 9 * kMiB + 3}, {11 * kMiB, 0}};
  const Extent cancelled{12 * kMiB, kMiB};
  StartReceiving({1}, {cancelled});
  expected.Remove({1});
  StartReceiving({2}, parts);
  StreamSender sender(Connect(), *arena, [] {});
  sender.Add({1}, {cancelled}, /*urgent=*/true);
  sender.Add({2}, parts, /*urgent=*/false);
  ASSERT_TRUE(Completes({2}));
  for (const Extent& part : parts) EXPECT_TRUE(Arrived(part));
  EXPECT_FALSE(Arrived(cancelled));
}

TEST_F(BulkStreamTest, ANewConnectionRestartsAnInterruptedPull) {
  const Extent whole{0, 6 * kMiB};
  StartReceiving({1}, {whole});
  PeerConnection cut = Connect();
  WriteFrame(cut, {1, 0, 0, 4 * kMiB}, 4 * kMiB);
  WriteFrame(cut, {1, 0, 4 * kMiB, 2 * kMiB}, kMiB);
  StreamSender sender(Connect(), *arena, [] {});
  sender.Add({1}, {whole}, /*urgent=*/true);
  ASSERT_TRUE(Completes({1}));
  EXPECT_TRUE(Arrived(whole));
}

TEST_F(BulkStreamTest, AnIdleSenderNoticesABrokenConnection) {
  std::binary_semaphore broken(0);
  const StreamSender sender(Connect(), *arena, [&] { broken.release(); });
  receiver.reset();
  EXPECT_TRUE(broken.try_acquire_for(kTimeout));
}

TEST_F(BulkStreamTest, AnOutOfRangeFrameClosesItsConnection) {
  StartReceiving({1}, {{0, 100}});
  for (const PullFrame header : {PullFrame{1, 0, 0, 101}, PullFrame{1, 0, 50, 50},
                                 PullFrame{1, 1, 0, 1}, PullFrame{7, 0, 0, UINT64_MAX}}) {
    PeerConnection sender = Connect();
    WriteFrame(sender, header, 0);
    std::array<std::byte, 1> reply{};
    const absl::Status ended = sender.ReadAll(reply, kTimeout);
    EXPECT_FALSE(ended.ok() || absl::IsDeadlineExceeded(ended));
  }
  EXPECT_FALSE(completions.try_acquire());
}

}  // namespace
}  // namespace tenure
