#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <random>

#include "raylet/relay/resumable_stream.h"
#include "tests/support/ipc/test_cluster.h"

namespace tenure {
namespace {

using std::chrono::milliseconds;
using testing::Contains;
using testing::HasSubstr;

// Whether the other end closes the socket.
bool IsClosed(int socket) {
  std::array<char, 4096> ignored{};
  pollfd ready{.fd = socket, .events = POLLIN};
  while (poll(&ready, 1, static_cast<int>(milliseconds(kTestTimeout).count())) == 1) {
    if (recv(socket, ignored.data(), ignored.size(), MSG_DONTWAIT) <= 0) return true;
  }
  return false;
}

// Two nodes, each behind a proxy. The parameter is whether they encrypt.
class Relayed : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    local_node.AddPeer(remote_node.id(), remote_proxy.address());
    remote_node.AddPeer(local_node.id(), local_proxy.address());
  }

  void SendNotes(ProcessId to, int begin, int end, std::uint32_t max_size) {
    for (int i = begin; i < end; ++i)
      a->Send(to, MakeTestMessage(i, MakePayload(i, max_size), /*echo=*/true));
  }

  void ExpectStream(ProcessId from, std::size_t count, std::uint32_t max_size) {
    ASSERT_TRUE(a->AwaitMessages(from, count));
    const MutexLock lock(a->mutex);
    EXPECT_EQ(a->recorder.messages[from].size(), count);
    EXPECT_TRUE(a->recorder.IsStreamPrefix(from, max_size));
  }

  const RelayOptions options{.redial_after = milliseconds(300),
                             .unreachable_after = milliseconds(600)};
  RelayNode local_node{NodeId{1}, {.always_encrypt = GetParam()}, options};
  RelayNode remote_node{NodeId{2}, {}, options};
  Proxy local_proxy{local_node.address()};
  Proxy remote_proxy{remote_node.address()};
  std::unique_ptr<TestProcess> a = local_node.Attach();
};

INSTANTIATE_TEST_SUITE_P(, Relayed, testing::Bool(),
                         [](const auto& test) { return test.param ? "Encrypted" : "Plain"; });

TEST_P(Relayed, WorkersAndRayletsAllReachEachOther) {
  EXPECT_EQ(remote_proxy.connections(), 0);
  const ProcessId peer = remote_node.SpawnPeer();
  for (const ProcessId to : {peer, remote_node.raylet()}) {
    local_node.Call([&] {
      local_node.ipc_server().endpoint().Send(to, MakeTestMessage(0, Proxy::kSecret, true));
    });
    EXPECT_TRUE(local_node.Await([&] { return local_node.recorder.messages[to].size() == 1; }));
    SendNotes(to, 0, 20, 1'000'000);
    ExpectStream(to, 20, 1'000'000);
  }
  EXPECT_EQ(remote_proxy.saw_secret(), !GetParam());
}

TEST_P(Relayed, ReconnectionsLoseAndDuplicateNothing) {
  remote_proxy.SetCloseAfterBytes(600'000);
  local_proxy.SetCloseAfterBytes(400'000);
  const ProcessId peer = remote_node.SpawnPeer();
  SendNotes(peer, 0, 3'000, 2'000);
  ExpectStream(peer, 3'000, 2'000);
  EXPECT_GT(remote_proxy.connections() + local_proxy.connections(), 4);
  EXPECT_FALSE(a->Await([&] { return !a->recorder.deaths.empty(); }, {}));
}

TEST_P(Relayed, APathThatDropsBytesIsReportedAndRecovers) {
  const ProcessId peer = remote_node.SpawnPeer();
  SendNotes(peer, 0, 10, 100);
  ExpectStream(peer, 10, 100);
  remote_proxy.SetDropBytes(true);
  local_proxy.SetDropBytes(true);
  SendNotes(peer, 10, 20, 100);
  ASSERT_TRUE(local_node.Await([&] { return !local_node.unreachable.empty(); }));
  local_node.Call([&] { EXPECT_THAT(local_node.unreachable, Contains(remote_node.id())); });
  remote_proxy.SetDropBytes(false);
  local_proxy.SetDropBytes(false);
  const auto b = remote_node.Attach();
  EXPECT_TRUE(b->RoundTrip(a->id()));
  ExpectStream(peer, 20, 100);
}

TEST_P(Relayed, APausedReceiverStallsNoOtherAndGetsItsDownLast) {
  const auto slow = remote_node.Attach();
  const ProcessId other = remote_node.SpawnPeer();
  const ProcessId sender = local_node.SpawnPeer();
  ASSERT_TRUE(slow->RoundTrip(sender));
  {
    // It reads nothing while the lock is held. Only the sender's own backlog dies with it.
    const MutexLock lock(slow->mutex);
    SendNotes(slow->id(), 0, 3'000, 2'000);
    slow->loop->endpoint().Send(sender, MakeStreamRequest(2'000, 200, /*then_die=*/true));
    slow->loop->Flush();
    ASSERT_TRUE(local_node.Await([&] { return local_node.recorder.deaths.contains(sender); }));
    EXPECT_TRUE(a->RoundTrip(other));
  }
  ASSERT_TRUE(slow->AwaitDown(sender));
  ExpectStream(slow->id(), 3'000, 2'000);
  const MutexLock lock(slow->mutex);
  EXPECT_EQ(slow->recorder.messages[sender].size(), 2'000);
  EXPECT_THAT(slow->recorder.deaths[sender], HasSubstr("closed its socket"));
}

TEST_P(Relayed, ADeathBehindAFullWindowComesAfterEveryByteThatLeftItsProcess) {
  auto sender = remote_node.Attach();
  const ProcessId id = sender->id();
  ASSERT_TRUE(a->RoundTrip(id));
  {
    const MutexLock lock(a->mutex);
    // 600 KB: more than the receiver's ring and the window hold, and less than with its own ring.
    for (int i = 0; i < 600; ++i) {
      sender->Send(a->id(), MakeTestMessage(i, std::string(1'000, 'x')));
      ASSERT_TRUE(i % 50 != 0 || sender->RoundTrip(local_node.raylet()));
    }
    sender.reset();
    ASSERT_TRUE(remote_node.Await([&] { return remote_node.recorder.deaths.contains(id); }));
  }
  ASSERT_TRUE(a->AwaitDown(id));
  EXPECT_EQ(a->recorder.messages[id].size(), 600);
}

TEST_P(Relayed, DeadAndUnknownProcessesOfALiveNodeAreDown) {
  const ProcessId dead = remote_node.Attach()->id();
  for (const ProcessId peer : {dead, MakeProcessId(remote_node.id(), 999)}) {
    a->Watch(peer);
    EXPECT_TRUE(a->AwaitDown(peer));
    local_node.Call([&] { local_node.ipc_server().endpoint().Send(peer, MakeTestMessage(0)); });
    EXPECT_TRUE(local_node.Await([&] { return local_node.recorder.deaths.contains(peer); }));
  }
}

TEST_P(Relayed, ANodesDeathIsADownOfEachOfItsProcessesAndIsFinal) {
  const auto b = remote_node.Attach();
  ASSERT_TRUE(b->RoundTrip(a->id()) && b->RoundTrip(local_node.raylet()) &&
              a->RoundTrip(remote_node.raylet()));
  local_node.DeclareDead(remote_node.id());
  const ProcessId unknown_process = MakeProcessId(remote_node.id(), 7);
  a->Watch(unknown_process);
  for (const ProcessId peer : {b->id(), remote_node.raylet(), unknown_process})
    ASSERT_TRUE(a->AwaitDown(peer));
  EXPECT_THAT(a->recorder.deaths[b->id()], HasSubstr("was silent for 4 s"));
  EXPECT_TRUE(local_node.Await([&] { return local_node.recorder.deaths.contains(b->id()); }));
  EXPECT_THAT(remote_node.Dial(local_node.id(), local_node.address(), ConnectionType::kTransfer)
                  .status()
                  .ToString(),
              HasSubstr("declared dead"));
}

TEST_P(Relayed, MalformedMessagesEndOneWorker) {
  const auto b = remote_node.Attach();
  b->Send(a->id(), probe::UnexpectedMessage());
  ASSERT_TRUE(a->AwaitDown(b->id()));
  EXPECT_THAT(a->recorder.deaths[b->id()], HasSubstr("malformed or unexpected"));

  const auto c = local_node.Attach();
  remote_node.Call(
      [&] { remote_node.ipc_server().endpoint().Send(c->id(), probe::UnexpectedMessage()); });
  EXPECT_TRUE(remote_node.Await([&] { return remote_node.recorder.deaths.contains(c->id()); }));
  EXPECT_TRUE(a->RoundTrip(remote_node.raylet()));
}

TEST_P(Relayed, MalformedBytesCloseTheConnectionOrReportThePeer) {
  RelayNode faulty_node(NodeId{3});
  local_node.AddPeer(faulty_node);
  PeerConnection garbage_connection =
      faulty_node.Dial(local_node.id(), local_node.address(), ConnectionType::kRelay).value();
  const std::string garbage(1'000, '\xff');
  ASSERT_TRUE(garbage_connection.WriteAll(std::as_bytes(std::span(garbage)), kTestTimeout).ok());
  EXPECT_TRUE(IsClosed(garbage_connection.socket()));

  // Well-formed segments of malformed records: a stream that cannot be resumed.
  ResumableStream stream;
  std::memset(stream.Append(100), 0x01, 100);
  std::vector<std::byte> segment;
  stream.MakeNextSegment(segment);
  PeerConnection corrupt_connection =
      faulty_node.Dial(local_node.id(), local_node.address(), ConnectionType::kRelay).value();
  ASSERT_TRUE(corrupt_connection.WriteAll(segment, kTestTimeout).ok());
  EXPECT_TRUE(local_node.Await(
      [&] { return std::ranges::count(local_node.unreachable, faulty_node.id()) > 0; }));
  EXPECT_TRUE(a->RoundTrip(remote_node.raylet()));
}

TEST_P(Relayed, TransfersGetConnectionsOfTheirOwn) {
  PeerConnection out =
      remote_node.Dial(local_node.id(), local_node.address(), ConnectionType::kTransfer).value();
  ASSERT_TRUE(local_node.Await([&] { return local_node.transfers.size() == 1; }));
  PeerConnection& in = local_node.transfers[0];
  EXPECT_EQ(out.encrypted(), GetParam());
  const std::string sent = std::string(8'000'000, 'x') + "end";
  std::string received(sent.size(), '\0');
  const auto into = std::as_writable_bytes(std::span(received));
  {
    const std::jthread writer(
        [&] { EXPECT_TRUE(out.WriteAll(std::as_bytes(std::span(sent)), kTestTimeout).ok()); });
    EXPECT_TRUE(in.ReadAll(into, kTestTimeout).ok());
  }
  EXPECT_TRUE(received == sent);
  EXPECT_TRUE(absl::IsDeadlineExceeded(in.ReadAll(into, milliseconds(5))));
  shutdown(out.socket(), SHUT_RDWR);
  EXPECT_TRUE(absl::IsUnavailable(in.ReadAll(into, kTestTimeout)));
}

TEST(PeerConnection, UpdatesItsTlsKeysDuringATransfer) {
  RelayNode receiver_node(NodeId{1}, {.always_encrypt = true});
  RelayNode sender_node(NodeId{2});
  PeerConnection dialed =
      sender_node.Dial(receiver_node.id(), receiver_node.address(), ConnectionType::kTransfer)
          .value();
  ASSERT_TRUE(receiver_node.Await([&] { return receiver_node.transfers.size() == 1; }));
  PeerConnection& accepted = receiver_node.transfers[0];
  std::string sent(8'000'000, '\0');
  std::ranges::generate(sent, [random = std::mt19937()]() mutable { return random(); });

  for (const auto& [from, to] : {std::pair(&dialed, &accepted), std::pair(&accepted, &dialed)}) {
    from->set_key_update_interval(4);
    std::string received(sent.size(), '\0');
    {
      const std::jthread writer([&sent, connection = from] {
        EXPECT_TRUE(connection->WriteAll(std::as_bytes(std::span(sent)), kTestTimeout).ok());
      });
      EXPECT_TRUE(to->ReadAll(std::as_writable_bytes(std::span(received)), kTestTimeout).ok());
    }
    EXPECT_TRUE(received == sent);
    EXPECT_EQ(from->key_update_count(), sent.size() / SSL3_RT_MAX_PLAIN_LENGTH / 4);
  }
}

TEST(Relay, AMessageToAnUnknownNodeWaitsForTheMembership) {
  RelayNode local_node(NodeId{1});
  RelayNode remote_node(NodeId{2});
  const auto a = local_node.Attach();
  const ProcessId never_joined = MakeProcessId(NodeId{3}, 1);
  a->Send(remote_node.raylet(), MakeTestMessage(0, {}, /*echo=*/true));
  a->Watch(never_joined);
  EXPECT_FALSE(a->Await([&] { return !a->recorder.deaths.empty(); }, milliseconds(250)));
  local_node.AddPeer(remote_node);  // the remote node replies without knowing this one
  EXPECT_TRUE(a->AwaitMessages(remote_node.raylet(), 1));
  local_node.DeclareDead(GetNodeId(never_joined));
  EXPECT_TRUE(a->AwaitDown(never_joined));
}

TEST(Relay, SimultaneousDialsDeliverEachMessageOnce) {
  for (int round = 0; round < 5; ++round) {
    RelayNode local_node(NodeId{1});
    RelayNode remote_node(NodeId{2});
    const auto a = local_node.Attach();
    const auto b = remote_node.Attach();
    for (int i = 0; i < 500; ++i) {
      a->Send(b->id(), MakeTestMessage(i, MakePayload(i, 3'000)));
      b->Send(a->id(), MakeTestMessage(i, MakePayload(i, 3'000)));
    }
    local_node.AddPeer(remote_node);
    remote_node.AddPeer(local_node);
    ASSERT_TRUE(a->AwaitMessages(b->id(), 500) && b->AwaitMessages(a->id(), 500));
    EXPECT_TRUE(a->Await([&] { return a->recorder.IsStreamPrefix(b->id(), 3'000); }));
    EXPECT_TRUE(b->Await([&] { return b->recorder.IsStreamPrefix(a->id(), 3'000); }));
  }
}

TEST(PeerServer, RejectsForeignCredentialsOtherVersionsAndWrongNodeIds) {
  RelayNode node(NodeId{1});
  const auto get_dial_error = [&](RelayNode&& caller, NodeId called) {
    return caller.Dial(called, node.address(), ConnectionType::kTransfer).status().ToString();
  };
  EXPECT_THAT(
      get_dial_error(RelayNode(NodeId{2}, {}, {}, Credentials::Generate().value()), node.id()),
      HasSubstr("do not have the same credentials"));
  EXPECT_THAT(get_dial_error(RelayNode(NodeId{2}, {.protocol_version = 999}), node.id()),
              HasSubstr("and this one version 999"));
  EXPECT_THAT(get_dial_error(RelayNode(NodeId{2}), NodeId{5}), HasSubstr("another node"));
  node.Call([&] { EXPECT_TRUE(node.transfers.empty()); });

  const std::string closed_address = RelayNode(NodeId{2}).address();
  EXPECT_FALSE(node.Dial(NodeId{2}, closed_address, ConnectionType::kRelay).ok());
  EXPECT_THAT(node.Dial(NodeId{2}, "nonsense", ConnectionType::kRelay).status().ToString(),
              HasSubstr("nonsense"));
}

// The client skips server verification, and presents no certificate or a foreign one.
TEST(PeerServer, RejectsAnUnauthenticatedClient) {
  RelayNode node(NodeId{1});
  const Credentials foreign = Credentials::Generate().value();
  for (const Credentials* credentials :
       {static_cast<const Credentials*>(nullptr), &foreign, &GetClusterCredentials()}) {
    const Fd socket = ConnectTo(node.address());
    const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(
        SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
    const Tls tls(SSL_new(context.get()));
    if (credentials != nullptr) {
      const std::string pem = credentials->certificate + credentials->private_key;
      const std::unique_ptr<BIO, decltype(&BIO_free)> text(BIO_new_mem_buf(pem.c_str(), -1),
                                                           BIO_free);
      const std::unique_ptr<X509, decltype(&X509_free)> certificate(
          PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr), X509_free);
      const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
          PEM_read_bio_PrivateKey(text.get(), nullptr, nullptr, nullptr), EVP_PKEY_free);
      ASSERT_EQ(SSL_use_cert_and_key(tls.get(), certificate.get(), key.get(), nullptr, 1), 1);
    }
    SSL_set_fd(tls.get(), socket.get());
    std::array<std::uint32_t, 4> handshake_message{kProtocolVersion, 2, 1,
                                                   static_cast<int>(ConnectionType::kTransfer)};
    const bool replied =
        SSL_connect(tls.get()) == 1 &&
        SSL_write(tls.get(), handshake_message.data(), sizeof handshake_message) > 0 &&
        SSL_read(tls.get(), handshake_message.data(), sizeof handshake_message) > 0;
    EXPECT_EQ(replied, credentials == &GetClusterCredentials());
  }
  EXPECT_TRUE(node.Await([&] { return node.transfers.size() == 1; }));
}

TEST(PeerServer, MalformedAndIdleConnectionsDoNotBlockPeers) {
  RelayNode node(NodeId{1});
  std::mt19937 random(3);
  for (int i = 0; i < 3; ++i) {
    const Fd socket = ConnectTo(node.address());
    std::string garbage(20'000, '\0');
    for (char& byte : garbage) byte = static_cast<char>(random());
    send(socket.get(), garbage.data(), garbage.size(), MSG_NOSIGNAL);
    EXPECT_TRUE(IsClosed(socket.get()));
  }
  std::vector<Fd> idle_sockets(300);
  for (Fd& socket : idle_sockets) socket = ConnectTo(node.address());
  EXPECT_TRUE(RelayNode(NodeId{2}).Dial(node.id(), node.address(), ConnectionType::kTransfer).ok());
  EXPECT_TRUE(IsClosed(idle_sockets.front().get()));
}

}  // namespace
}  // namespace tenure
