// tenure-gcs as a real process, seen through gRPC.

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <csignal>
#include <fstream>
#include <future>

#include "common/grpc/grpc_support.h"
#include "common/types/protocol_version.h"
#include "proto/gcs.grpc.pb.h"
#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

// Sends a raylet's GCS messages directly.
class TestGcsClient {
 public:
  TestGcsClient(const Address& gcs, const Credentials& credentials)
      : stub_(wire::Gcs::NewStub(CreateTlsChannel(gcs, credentials).value())) {}

  grpc::Status Enroll(std::uint32_t version = kProtocolVersion) {
    grpc::ClientContext call;
    call.set_deadline(std::chrono::system_clock::now() + kTestTimeout);
    wire::AllocateNodeIdRequest request;
    request.set_protocol_version(version);
    return stub_->Enroll(&call, request, &node_allocation);
  }

  wire::GcsServerMessage Register(std::uint32_t version = kProtocolVersion) {
    wire::GcsClientMessage message;
    message.mutable_register_node()->set_protocol_version(version);
    message.mutable_register_node()->set_cluster(node_allocation.cluster());
    message.mutable_register_node()->mutable_node()->set_id(node_allocation.node());
    call_.set_deadline(std::chrono::system_clock::now() + kTestTimeout);
    stream_ = stub_->Session(&call_);
    return SendAndReceive(message);
  }

  // Returns the next message that is not a node update, or an empty one if the stream ends.
  wire::GcsServerMessage SendAndReceive(const wire::GcsClientMessage& message) {
    stream_->Write(message);
    for (wire::GcsServerMessage reply; stream_->Read(&reply);) {
      if (!reply.has_changes() && !reply.has_watch_owner()) return reply;
    }
    return {};
  }

  // Binds `name` if it is free. Returns its bound sequence number, or 0 if there is no reply.
  std::uint64_t Bind(const std::string& name, std::uint64_t sequence) {
    wire::GcsClientMessage message;
    message.mutable_name()->set_name(name);
    message.mutable_name()->set_write(true);
    message.mutable_name()->mutable_desired()->set_owner(
        std::uint64_t{node_allocation.node()} << 32 | 1);
    message.mutable_name()->mutable_desired()->set_sequence(sequence);
    return SendAndReceive(message).name().binding().sequence();
  }

  wire::AllocateNodeIdReply node_allocation;

 private:
  std::unique_ptr<wire::Gcs::Stub> stub_;
  grpc::ClientContext call_;
  std::unique_ptr<grpc::ClientReaderWriter<wire::GcsClientMessage, wire::GcsServerMessage>> stream_;
};

// Returns the serialized reply to an empty request, or "error".
std::string CallWithoutTls(const Address& server, const std::string& method) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc::GenericStub stub(grpc::CreateCustomChannel("ipv4:" + server.ToString(),
                                                   grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext call;
  call.set_deadline(std::chrono::system_clock::now() + kTestTimeout);
  const grpc::Slice empty_slice;
  const grpc::ByteBuffer request(&empty_slice, 1);
  grpc::ByteBuffer response;
  std::promise<grpc::Status> done;
  stub.UnaryCall(&call, method, {}, &request, &response,
                 [&done](const grpc::Status& status) { done.set_value(status); });
  grpc::Slice bytes;
  if (!done.get_future().get().ok() || !response.DumpToSingleSlice(&bytes).ok()) return "error";
  return {bytes.begin(), bytes.end()};
}

class GcsProcess : public Scenario {
 protected:
  void SetUp() override { StartGcs(); }
  void StopServices() override {
    SignalProcess(gcs->pid(), SIGTERM);
    EXPECT_EQ(gcs->Wait().status, 0);
  }

  void StartGcs() {
    gcs.emplace(Command{GetProgramPath("tenure-gcs"), "--port", std::to_string(address.port),
                        "--health-address", health.ToString(), "--death-timeout", "100"});
    ASSERT_TRUE(WaitUntil([this] { return CheckCanConnect(health, kTestTimeout).ok(); }));
    credentials = Credentials::Load(GetCredentialsPath()).value();
  }
  static std::filesystem::path GetCredentialsPath() {
    return GetRunDirectory() / Credentials::kFileName;
  }

  const Address address{kLoopback, static_cast<std::uint16_t>(FindFreePort())};
  const Address health{kLoopback, static_cast<std::uint16_t>(FindFreePort())};
  std::optional<ChildProcess> gcs;
  Credentials credentials;
};

TEST_F(GcsProcess, AcknowledgedWritesSurviveSigkill) {
  wire::AllocateNodeIdReply node_allocation;
  std::uint64_t acknowledged = 0;
  for (int round = 0; round < 4; ++round) {
    TestGcsClient client(address, credentials);
    ASSERT_TRUE(client.Enroll().ok());
    if (round == 0) node_allocation = client.node_allocation;
    EXPECT_EQ(client.node_allocation.node(), node_allocation.node() + round);
    client.node_allocation = node_allocation;
    ASSERT_TRUE(client.Register().has_snapshot());
    for (std::uint64_t i = 1; i <= acknowledged; ++i) {
      ASSERT_EQ(client.Bind(std::to_string(i), UINT64_MAX), i);
    }
    const auto bind_next = [&] {
      const bool replied = client.Bind(std::to_string(acknowledged + 1), acknowledged + 1) != 0;
      acknowledged += replied ? 1 : 0;
      return replied;
    };
    ASSERT_TRUE(bind_next());
    std::jthread writer([&] {
      while (bind_next()) continue;
    });
    std::this_thread::sleep_for(7ms * (round + 1));
    SignalProcess(gcs->pid(), SIGKILL);
    gcs->Wait();
    writer.join();
    StartGcs();
  }
}

TEST_F(GcsProcess, RejectsOtherVersionsAndOtherClustersNodesWithAReason) {
  TestGcsClient newer(address, credentials);
  EXPECT_THAT(newer.Enroll(kProtocolVersion + 1).error_message(),
              AllOf(HasSubstr("protocol version " + std::to_string(kProtocolVersion + 1)),
                    HasSubstr("install the same release")));
  ASSERT_TRUE(newer.Enroll().ok());
  EXPECT_THAT(newer.Register(kProtocolVersion + 1).removal_reason(), HasSubstr("protocol version"));

  TestGcsClient stale(address, credentials);
  stale.node_allocation.set_node(newer.node_allocation.node());
  EXPECT_THAT(stale.Register().removal_reason(), HasSubstr("a new one has replaced"));
}

TEST_F(GcsProcess, AnInvalidMessageClosesOnlyItsSession) {
  TestGcsClient good(address, credentials);
  TestGcsClient bad(address, credentials);
  for (TestGcsClient* client : {&good, &bad}) {
    ASSERT_TRUE(client->Enroll().ok());
    ASSERT_TRUE(client->Register().has_snapshot());
  }
  EXPECT_EQ(bad.SendAndReceive({}).kind_case(), wire::GcsServerMessage::KIND_NOT_SET);
  EXPECT_EQ(good.Bind("x", 1), 1);
}

TEST_F(GcsProcess, ServesOnlyHealthChecksWithoutCredentials) {
  const std::string serving = "\x08\x01";
  EXPECT_EQ(CallWithoutTls(health, "/grpc.health.v1.Health/Check"), serving);
  EXPECT_EQ(CallWithoutTls(health, "/tenure.wire.Gcs/Enroll"), "error");
  EXPECT_EQ(CallWithoutTls(address, "/tenure.wire.Gcs/Enroll"), "error");
  EXPECT_FALSE(TestGcsClient(address, Credentials::Generate().value()).Enroll().ok());
  EXPECT_THAT_WITHIN_TIMEOUT(ReadLogs(GetRunDirectory()), HasSubstr("Refused a connection"));
}

TEST_F(GcsProcess, MakesCredentialsThatArePrivateAndSurviveCopyAndPaste) {
  namespace fs = std::filesystem;
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  EXPECT_EQ(fs::status(GetCredentialsPath()).permissions() & fs::perms::all, owner_only);
  const fs::path copy = GetScratchDirectory() / "a copy";
  const auto load = [&](const std::string& text, fs::perms permissions) {
    std::ofstream(copy) << text;
    fs::permissions(copy, permissions);
    const auto loaded = Credentials::Load(copy);
    return loaded.ok() ? loaded->private_key : std::string(loaded.status().message());
  };
  const std::string original = ReadFile(GetCredentialsPath());
  std::string from_windows = "\xef\xbb\xbf";
  for (const char c : original) from_windows += c == '\n' ? "\r\n" : std::string(1, c);

  EXPECT_EQ(load(from_windows, owner_only), credentials.private_key);
  EXPECT_THAT(load(original, owner_only | fs::perms::others_read), HasSubstr("chmod 600"));
  EXPECT_THAT(load(original.substr(0, original.size() - 60), owner_only), HasSubstr("damaged"));
  EXPECT_THAT(load(credentials.certificate + Credentials::Generate()->private_key, owner_only),
              HasSubstr("damaged"));
}

}  // namespace
}  // namespace tenure::scenarios
