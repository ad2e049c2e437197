#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <random>

#include "common/config/runtime_config.h"
#include "common/ipc/duplex_ring.h"
#include "common/ipc/framing.h"
#include "common/ipc/packets.h"
#include "common/types/protocol_version.h"
#include "proto/link.pb.h"
#include "tests/support/ipc/test_node.h"

namespace tenure {
namespace {

using std::chrono::milliseconds;
using testing::HasSubstr;

class IpcTest : public testing::Test {
 protected:
  TestNode node;
  std::unique_ptr<TestProcess> client = node.Attach();
};

TEST_F(IpcTest, MessagesOfEverySizeArriveIntactAndInOrder) {
  for (const auto& [count, max_size] : {std::pair{50'000U, 40U}, {2'000, 9'000}, {20, 2'000'000}}) {
    const ProcessId peer = node.SpawnPeer();
    client->Send(peer, MakeStreamRequest(count, max_size));
    ASSERT_TRUE(client->AwaitMessages(peer, count));
    const MutexLock lock(client->mutex);
    EXPECT_EQ(client->recorder.messages[peer].size(), count);
    EXPECT_TRUE(client->recorder.IsStreamPrefix(peer, max_size));
  }
}

TEST_F(IpcTest, ProcessSendsToItselfAndToItsRaylet) {
  for (const ProcessId peer : {client->id(), node.raylet()}) {
    for (int i = 0; i < 10; ++i)
      client->Send(peer, MakeTestMessage(i, MakePayload(i, 1'000'000), /*echo=*/true));
    ASSERT_TRUE(client->AwaitMessages(peer, 10));
    const MutexLock lock(client->mutex);
    EXPECT_TRUE(client->recorder.IsStreamPrefix(peer, 1'000'000));
  }
  node.Call([&] { node.ipc_server().endpoint().Send(node.raylet(), MakeTestMessage(0)); });
  EXPECT_TRUE(node.Await([&] { return node.recorder.messages[node.raylet()].size() == 1; }));
}

TEST_F(IpcTest, PausedPeerDoesNotBlockOtherLinks) {
  const ProcessId paused = node.SpawnPeer();
  const ProcessId other = node.SpawnPeer();
  node.Signal(paused, SIGSTOP);
  for (int i = 0; i < 3'000; ++i)
    client->Send(paused, MakeTestMessage(i, MakePayload(i, 2'000), /*echo=*/true));
  EXPECT_TRUE(client->RoundTrip(other));
  node.Signal(paused, SIGCONT);
  ASSERT_TRUE(client->AwaitMessages(paused, 3'000));
  const MutexLock lock(client->mutex);
  EXPECT_TRUE(client->recorder.IsStreamPrefix(paused, 2'000));
  EXPECT_TRUE(client->recorder.deaths.empty());
}

TEST_F(IpcTest, PeerThatExceedsTheBacklogLimitIsDisconnected) {
  const ProcessId paused = node.SpawnPeer();
  const ProcessId other = node.SpawnPeer();
  ASSERT_TRUE(client->RoundTrip(paused));
  node.Signal(paused, SIGSTOP);
  {
    const MutexLock lock(client->mutex);
    client->loop->endpoint().mutable_config().max_link_backlog = 1 << 20;
  }
  const probe::TestMessage message = MakeTestMessage(0, std::string(100'000, 'x'));
  for (int i = 0; i < 10; ++i) client->Send(paused, message);
  EXPECT_TRUE(client->RoundTrip(other));
  EXPECT_FALSE(client->Await([&] { return !client->recorder.deaths.empty(); }, milliseconds(50)));

  for (int i = 0; i < 30; ++i) client->Send(paused, message);
  ASSERT_TRUE(client->AwaitDown(paused));
  EXPECT_THAT(client->recorder.deaths[paused], HasSubstr("TENURE_CONFIG_MAX_LINK_BACKLOG"));
  EXPECT_TRUE(client->RoundTrip(other));
}

TEST_F(IpcTest, ClientThatExceedsThePacketQueueLimitIsDisconnected) {
  node.Call([&] { node.ipc_server().endpoint().mutable_config().max_link_backlog = 64 << 10; });
  const auto stalled = node.Attach();
  const MutexLock lock(stalled->mutex);  // so that it reads no packets
  for (std::uint32_t i = 0; i < 10'000; ++i) {
    stalled->loop->endpoint().Watch(MakeProcessId(node.id(), 1'000 + i));
  }
  stalled->loop->Flush();
  ASSERT_TRUE(node.Await([&] { return node.recorder.deaths.contains(stalled->id()); }));
  node.Call([&] { EXPECT_THAT(node.recorder.deaths[stalled->id()], HasSubstr("packets unread")); });
}

TEST_F(IpcTest, ClientReceivesTheRayletsConfigOverrides) {
  node.Call([&] {
    RuntimeConfig& config = node.ipc_server().endpoint().mutable_config();
    EXPECT_TRUE(config.ApplyOverride("TENURE_CONFIG_INLINE_BUDGET=3 MiB").ok());
  });
  EXPECT_EQ(node.Attach()->loop->endpoint().config().inline_budget, 3 << 20);
}

TEST_F(IpcTest, DownFollowsAllFlushedMessages) {
  const ProcessId peer = node.SpawnPeer();
  ASSERT_TRUE(client->RoundTrip(peer));
  {
    // Nothing is delivered while the mutex is held, so the Down arrives with the ring still full.
    const MutexLock lock(client->mutex);
    client->loop->endpoint().Send(peer, MakeStreamRequest(2'000, 100, /*then_die=*/true));
    client->loop->Flush();
    ASSERT_TRUE(node.Await([&] { return node.recorder.deaths.contains(peer); }));
  }
  ASSERT_TRUE(client->AwaitDown(peer));
  EXPECT_EQ(client->recorder.messages[peer].size(), 2'000);
}

TEST_F(IpcTest, KillDuringWriteLeavesNoGapOrPartialMessage) {
  std::mt19937 random(1);
  for (int round = 0; round < 20; ++round) {
    const ProcessId peer = node.SpawnPeer();
    const std::uint32_t max_size = round % 2 == 0 ? 300 : 400'000;
    client->Send(peer, MakeStreamRequest(round % 2 == 0 ? 200'000 : 200, max_size));
    ASSERT_TRUE(client->AwaitMessages(peer, 1));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 2'000));
    node.Signal(peer, SIGKILL);
    ASSERT_TRUE(client->AwaitDown(peer));
    EXPECT_TRUE(client->recorder.IsStreamPrefix(peer, max_size));
    client->recorder.messages.clear();
  }
}

TEST_F(IpcTest, DeadAndUnknownPeersAreReportedDown) {
  const ProcessId dead = node.Attach()->id();
  ASSERT_TRUE(node.Await([&] { return node.recorder.deaths.contains(dead); }));
  client->Watch(dead);
  ASSERT_TRUE(client->AwaitDown(dead));
  EXPECT_THAT(client->recorder.deaths[dead], HasSubstr("closed its socket"));

  for (const ProcessId unknown : {MakeProcessId(node.id(), 999), MakeProcessId(NodeId{7}, 1)}) {
    client->Send(unknown, MakeTestMessage(0));
    EXPECT_TRUE(client->AwaitDown(unknown));
    node.Call([&] { node.ipc_server().endpoint().Watch(unknown); });
    EXPECT_TRUE(node.Await([&] { return node.recorder.deaths.contains(unknown); }));
  }
}

TEST_F(IpcTest, LinksMorePeersThanSlotsOrSocketBufferHold) {
  std::vector<Fd> idle;
  const ProcessId peer = node.SpawnPeer();
  {
    const MutexLock lock(client->mutex);  // so that it reads no packets meanwhile
    for (std::uint32_t i = 0; i < 2'000; ++i) {
      if (i < 130) idle.push_back(node.AddClient());
      client->loop->endpoint().Watch(MakeProcessId(node.id(), GetProcessIndex(peer) + 1 + i));
    }
    client->loop->Flush();
    node.Call([&] { node.ipc_server().Poll(); });
  }
  EXPECT_TRUE(client->RoundTrip(peer));
  idle.clear();
  EXPECT_TRUE(client->Await([&] { return client->recorder.deaths.size() == 2'000; }));
}

TEST_F(IpcTest, UnexpectedMessageDisconnectsOnlyItsSender) {
  const auto second_client = node.Attach();
  second_client->Send(client->id(), MakeTestMessage(0));
  second_client->Send(client->id(), probe::UnexpectedMessage());
  second_client->Send(client->id(), MakeTestMessage(1));
  ASSERT_TRUE(client->AwaitDown(second_client->id()));
  EXPECT_THAT(client->recorder.deaths[second_client->id()], HasSubstr("malformed or unexpected"));
  EXPECT_EQ(client->recorder.messages[second_client->id()].size(), 1);
  EXPECT_TRUE(second_client->AwaitDown(node.raylet()));
  EXPECT_TRUE(client->RoundTrip(node.raylet()));
}

// A client that manipulates its ring to the raylet directly.
struct RawProcess {
  explicit RawProcess(TestNode& node)
      : socket(node.AddClient()), registration(ReceivePacket(socket.get()).value()) {
    wire::Packet packet;
    packet.ParseFromString(registration.bytes);
    id = {packet.registration().process()};
    rings =
        Mapping::Create(registration.descriptors[kRingsToRaylet], Mapping::AccessMode::kReadWrite)
            .value();
  }
  [[nodiscard]] DuplexRing::Headers& headers() const {
    return *reinterpret_cast<DuplexRing::Headers*>(rings.data());
  }
  void Publish(std::uint64_t head) const {
    headers().from_second.head = head;
    NotifierClient::Map(registration.descriptors[kRayletNotifier], GetSlot(id),
                        registration.descriptors[kRayletEvent])
        ->Notify(WakeupPolicy::kImmediate);
  }

  Fd socket;
  ReceivedPacket registration;
  ProcessId id;
  Mapping rings;
};

TEST_F(IpcTest, CorruptedRingClosesOnlyThatLink) {
  const auto expect_disconnected = [&](const RawProcess& raw, const char* cause) {
    client->Watch(raw.id);
    ASSERT_TRUE(client->AwaitDown(raw.id));
    EXPECT_THAT(client->recorder.deaths[raw.id], HasSubstr(cause));
  };
  const RawProcess bad_head(node);
  bad_head.Publish(kRingBytes + 1);
  expect_disconnected(bad_head, "corrupted");

  const RawProcess bad_tail(node);
  bad_tail.headers().from_first.tail = 1ULL << 40;
  node.Call([&] { node.ipc_server().endpoint().Send(bad_tail.id, MakeTestMessage(0)); });
  expect_disconnected(bad_tail, "corrupted");

  const RawProcess oversized(node);
  std::memset(oversized.rings.data() + sizeof(DuplexRing::Headers), 0xff, 2 * kRingBytes);
  oversized.Publish(100);
  expect_disconnected(oversized, "more than 1 GiB");

  const RawProcess zeroes(node);
  zeroes.Publish(100);
  expect_disconnected(zeroes, "malformed");

  const RawProcess socket_writer(node);
  ASSERT_EQ(send(socket_writer.socket.get(), "?", 1, 0), 1);
  expect_disconnected(socket_writer, "wrote to its socket");
  EXPECT_TRUE(client->RoundTrip(node.raylet()));
}

TEST_F(IpcTest, EachWaitingThreadReceivesItsOwnReply) {
  constexpr int kThreads = 8;
  constexpr std::size_t kRounds = 300;
  std::vector<ProcessId> peers(kThreads);
  for (ProcessId& peer : peers) peer = node.SpawnPeer();
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (const ProcessId peer : peers) {
    threads.emplace_back([&, peer] {
      for (std::size_t i = 0; i < kRounds; ++i) ASSERT_TRUE(client->RoundTrip(peer));
    });
  }
}

TEST_F(IpcTest, NotifyAndDeadlinesEndTheWaitsOfLeaderAndFollowers) {
  int next_index = 0;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 4; i >= 1; --i) {
    threads.emplace_back([&, i] {
      EXPECT_TRUE(client->Await([&] { return next_index == i; }));
      const MutexLock lock(client->mutex);
      ++next_index;
      client->loop->Notify();
    });
  }
  const MutexLock lock(client->mutex);
  int sleeps = 0;
  const Time deadline = Clock::now() + milliseconds(200);
  EXPECT_FALSE(client->loop->WaitUntil([] { return false; }, deadline, [&] { ++sleeps; }));
  EXPECT_GE(Clock::now(), deadline);
  EXPECT_EQ(sleeps, 1);
  ++next_index;
  client->loop->Notify();
}

TEST_F(IpcTest, TheBackgroundThreadServesPeersTimersAndPosts) {
  const auto second_client = node.Attach();
  for (int i = 0; i < 30; ++i) {
    ASSERT_TRUE(second_client->RoundTrip(client->id()));
    std::this_thread::sleep_for(std::chrono::microseconds(i * 150));  // from polling to sleeping
  }
  bool fired = false;
  Timer timer(client->loop->endpoint().timers(), [&] { fired = true; });
  client->loop->Post([&] { timer.FireWithin(milliseconds(5)); });
  EXPECT_TRUE(client->AwaitInBackground([&] { return std::exchange(fired, false); }));
  std::this_thread::sleep_for(milliseconds(10));
  {
    const MutexLock lock(client->mutex);
    timer.FireWithin(milliseconds(20));
    client->loop->Flush();
  }
  EXPECT_TRUE(client->AwaitInBackground([&] { return fired; }));
}

TEST_F(IpcTest, IdleNodeUsesNoCpu) {
  const auto second_client = node.Attach();
  for (int i = 0; i < 100; ++i)
    ASSERT_TRUE(client->RoundTrip(second_client->id()) && second_client->RoundTrip(node.raylet()));
  const auto activity = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return std::pair(usage.ru_nvcsw, std::clock());
  };
  bool idle = false;
  for (int attempt = 0; attempt < 50 && !idle; ++attempt) {
    const auto before = activity();
    std::this_thread::sleep_for(milliseconds(100));
    const auto after = activity();
    idle = after.first - before.first < 5 && after.second - before.second < CLOCKS_PER_SEC / 500;
  }
  EXPECT_TRUE(idle);
}

TEST(WorkerEventLoop, ReceivesStoreDescriptorsAndRayletDown) {
  auto node = std::make_unique<TestNode>();
  const auto process = node->Attach();
  EXPECT_EQ(process->loop->TakeDescriptors().size(), 1);
  const ProcessId raylet = node->raylet();
  node->Call([&] { node->ipc_server().endpoint().Send(process->id(), MakeTestMessage(0)); });
  node.reset();
  ASSERT_TRUE(process->AwaitDown(raylet));
  EXPECT_EQ(process->recorder.messages[raylet].size(), 1);
}

TEST(WorkerEventLoop, RejectsRayletOfAnotherProtocolVersion) {
  std::array<int, 2> socket_pair{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, socket_pair.data()), 0);
  const Fd raylet(socket_pair[0]);
  wire::Packet packet;
  packet.set_protocol(kProtocolVersion + 1);
  ASSERT_EQ(SendPacket(raylet.get(), packet.SerializeAsString(), {}), 0);
  Mutex mutex;
  EXPECT_THAT(WorkerEventLoop::Attach(Fd(socket_pair[1]), mutex).status().ToString(),
              HasSubstr("protocol version"));
}

TEST(Notify, CarriesAnyMixOfWritesAndReads) {
  RingHeader header{};
  std::vector<std::byte> data(kRingBytes);
  RingWriter writer(header, data.data());
  RingReader reader(header, data.data());
  std::mt19937 random(2);
  std::vector<std::byte> pattern(2 * kRingBytes);
  constexpr std::size_t kPeriod = 251;
  for (std::size_t i = 0; i < pattern.size(); ++i) pattern[i] = static_cast<std::byte>(i % kPeriod);
  std::size_t written = 0;
  std::size_t read = 0;
  for (int step = 0; step < 50'000; ++step) {
    const std::size_t size = 1 + (random() % (std::size_t{1} << (random() % 19)));
    if (random() % 3 == 0) {
      written += writer.AppendSome(std::span(pattern).subspan(written % kPeriod, size));
      if (random() % 4 != 0) writer.Publish(WakeupPolicy::kDeferred);
      continue;
    }
    ASSERT_TRUE(reader.Refresh());
    const auto bytes = reader.Peek().first(std::min(size, reader.Peek().size()));
    ASSERT_EQ(std::memcmp(bytes.data(), &pattern[read % kPeriod], bytes.size()), 0);
    reader.Consume(bytes.size());
    read += bytes.size();
    ASSERT_FALSE(reader.Release());
  }
  EXPECT_FALSE(writer.corrupt());
  EXPECT_GT(read, 100 * kRingBytes);
  EXPECT_GT(header.rewound_at, 0);
}

TEST_F(IpcTest, LinkWithoutLagUsesOnlyItsFirstPages) {
  const RawProcess raw(node);
  RingReader reader(raw.headers().from_first, raw.rings.data() + sizeof(DuplexRing::Headers));
  for (int i = 0; i < 600; ++i) {
    node.Call([&] {
      node.ipc_server().endpoint().Send(raw.id, MakeTestMessage(i, MakePayload(i, 1'000)));
    });
    ASSERT_TRUE(reader.Refresh());
    reader.Consume(reader.Peek().size());
    ASSERT_FALSE(reader.Release());
  }
  struct stat file{};
  ASSERT_EQ(fstat(raw.registration.descriptors[kRingsToRaylet].get(), &file), 0);
  EXPECT_LE(file.st_blocks * 512, 2 * sysconf(_SC_PAGESIZE));
}

}  // namespace
}  // namespace tenure
