// A started cluster accepts only clients that present its credentials.

#include <netinet/in.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <csignal>
#include <memory>
#include <sstream>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

// The addresses on which this test's own processes listen for TCP.
std::vector<std::string> ListOwnListeners() {
  const std::vector<pid_t> own = ListDescendants();
  std::vector<std::string> addresses;
  std::istringstream lines(GetCommandOutput({"ss", "-Hltnp"}));
  for (std::string line; std::getline(lines, line);) {
    const auto is_listener = [&](pid_t pid) {
      return line.find("pid=" + std::to_string(pid) + ",") != std::string::npos;
    };
    if (!std::ranges::any_of(own, is_listener)) continue;
    std::string address;
    std::istringstream(line) >> address >> address >> address >> address;  // the fourth column
    addresses.push_back(address);
  }
  return addresses;
}

// A loopback connection to the port of `address`.
class RawTcpClient {
 public:
  explicit RawTcpClient(const std::string& address) {
    const auto port = static_cast<std::uint16_t>(std::stoi(address.substr(address.rfind(':') + 1)));
    const sockaddr_in to{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const timeval timeout{kTestTimeout.count(), 0};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&to), sizeof to), 0) << address;
  }
  RawTcpClient(const RawTcpClient&) = delete;
  ~RawTcpClient() { close(socket_); }

  // Presents the file `credentials`, unless it is empty. In TLS 1.3 the handshake succeeds before
  // the server has verified the certificate.
  bool Handshake(const std::string& credentials) {
    if (!credentials.empty()) {
      EXPECT_EQ(SSL_use_certificate_file(tls_.get(), credentials.c_str(), SSL_FILETYPE_PEM), 1);
      EXPECT_EQ(SSL_use_PrivateKey_file(tls_.get(), credentials.c_str(), SSL_FILETYPE_PEM), 1);
    }
    SSL_set_alpn_protos(tls_.get(), reinterpret_cast<const unsigned char*>("\2h2"), 3);
    SSL_set_fd(tls_.get(), socket_);
    return SSL_connect(tls_.get()) == 1;
  }

  // Whether the server closes the connection without sending application data.
  bool IsRejectedWith(const std::string& credentials) {
    if (!Handshake(credentials)) return true;
    char byte = 0;
    const int result = SSL_read(tls_.get(), &byte, 1);
    return result <= 0 && SSL_get_error(tls_.get(), result) != SSL_ERROR_WANT_READ;
  }

  [[nodiscard]] bool IsRejectedAfterGarbage() const {
    std::string bytes = MakeText(1, 4 * kKiB);
    send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    ssize_t received = 1;
    while (received > 0) received = recv(socket_, bytes.data(), bytes.size(), 0);
    return received == 0 || errno == ECONNRESET;
  }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context_{SSL_CTX_new(TLS_client_method()),
                                                        SSL_CTX_free};
  std::unique_ptr<SSL, void (*)(SSL*)> tls_{SSL_new(context_.get()), SSL_free};
};

int CountRejections(const std::filesystem::path& log) {
  std::istringstream lines(ReadFile(log));
  int rejection_count = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("efused a connection") != std::string::npos) ++rejection_count;
  }
  return rejection_count;
}

using TlsAuthentication = UnstartedCluster;

TEST_F(TlsAuthentication, UnauthenticatedClientsAreRejectedAtEveryPort) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));  // OpenSSL writes with write()
  const std::filesystem::path other_run = GetScratchDirectory() / "another cluster";
  SetEnvironmentVariable("TENURE_TMPDIR", other_run);
  RunTenure({"start", "--head", "--port", std::to_string(FindFreePort())});
  RunTenure({"stop"});
  const std::string foreign = other_run / "credentials.pem";
  SetEnvironmentVariable("TENURE_TMPDIR", GetRunDirectory());
  StartHead();
  AddNode("b");

  std::vector<std::string> tls_ports = ListOwnListeners();
  ASSERT_THAT(tls_ports, Each(HasSubstr("127.0.0.1")));
  // Health checks are plain text.
  std::erase_if(tls_ports,
                [](const std::string& port) { return !RawTcpClient(port).Handshake(""); });
  ASSERT_THAT(tls_ports, SizeIs(3));  // the GCS and two raylets
  for (int attempt = 0; attempt < 5; ++attempt) {
    for (const std::string& port : tls_ports) {
      EXPECT_TRUE(RawTcpClient(port).IsRejectedWith("")) << port;
      EXPECT_TRUE(RawTcpClient(port).IsRejectedWith(foreign)) << port;
      EXPECT_TRUE(RawTcpClient(port).IsRejectedAfterGarbage()) << port;
    }
  }
  EXPECT_FALSE(RawTcpClient(address()).IsRejectedWith(GetRunDirectory() / "credentials.pem"));

  // Each service logs each of the three causes at most once, and counts the repeats in one line.
  const auto logs = ListFilesRecursively(GetRunDirectory() / "logs");
  EXPECT_THAT(logs, SizeIs(3));
  for (const auto& log : logs)
    EXPECT_THAT_WITHIN_TIMEOUT(CountRejections(log), AllOf(Ge(1), Le(4))) << log;

  const CommandResult joiner = RunCommand(
      {GetProgramPath("tenure"), "start", "--address", address(), "--credentials", foreign});
  EXPECT_NE(joiner.status, 0);
  EXPECT_THAT(joiner.err, HasSubstr("credentials"));
  EXPECT_EQ(ReadSeed(MakeDataOnNode("b", 1, kLarge)), 1);
}

TEST_F(OneNode, APrivateClusterOpensNoTcpPort) {
  EXPECT_EQ(RunTask<Echo>(1), 1);
  EXPECT_THAT(ListOwnListeners(), IsEmpty());
  EXPECT_EQ(std::filesystem::status(GetRunDirectory()).permissions(),
            std::filesystem::perms::owner_all);
}

}  // namespace
}  // namespace tenure::scenarios
