// tenure dashboard and the metrics.

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <fstream>

#include "tests/scenarios/cli/cli_fixture.h"

namespace tenure::scenarios {
namespace {

using ::testing::StartsWith;

bool IsInstalled(const std::string& program) {
  return RunCommand({"sh", "-c", "command -v " + program}).status == 0;
}

// Returns the substring between `before` and the next of the characters in `ends`.
std::string ExtractBetween(const std::string& text, const std::string& before, const char* ends) {
  const std::size_t start = text.find(before) + before.size();
  return text.substr(start, text.find_first_of(ends, start) - start);
}

class DashboardTest : public Scenario {
 protected:
  void SetUp() override {
    Start({.resources = {{"a\"b\\c\x1b<i>", 1}}});
    server_.emplace(Command{GetProgramPath("tenure"), "dashboard", "--port", "0"});
    EXPECT_THAT_WITHIN_TIMEOUT(server_->ReadStdout(), HasSubstr("http://127.0.0.1:"));
    port_ = ExtractBetween(server_->ReadStdout(), "127.0.0.1:", "/");
  }
  // The dashboard exits when its cluster stops.
  void StopServices() override {
    if (server_) {
      EXPECT_EQ(server_->Wait().status, 0);
    }
  }

  [[nodiscard]] int Connect() const {
    const sockaddr_in address{
        AF_INET, htons(static_cast<std::uint16_t>(std::stoi(port_))), {htonl(ip_)}};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const timeval timeout{.tv_sec = kTestTimeout.count()};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    EXPECT_EQ(connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    return fd;
  }

  // Returns the complete response.
  [[nodiscard]] std::string SendRequest(const std::string& request) const {
    const int fd = Connect();
    EXPECT_EQ(send(fd, request.data(), request.size(), MSG_NOSIGNAL), request.size());
    std::string response;
    std::array<char, 4096> buffer{};
    for (ssize_t byte_count = 0; (byte_count = read(fd, buffer.data(), buffer.size())) > 0;) {
      response.append(buffer.data(), byte_count);
    }
    close(fd);
    return response;
  }

  [[nodiscard]] std::string FetchPage(const std::string& path, const std::string& headers) const {
    return SendRequest("GET " + path + " HTTP/1.1\r\n" + headers + "\r\n\r\n");
  }
  [[nodiscard]] std::string FetchPage(const std::string& path) const {
    return FetchPage(path, "Host: localhost:" + port_);
  }

  // Returns the DOM as parsed by a browser that can reach no other host.
  [[nodiscard]] std::string RenderInBrowser(const std::string& path) const {
    const std::string home_directory = GetScratchDirectory() / "browser";
    return GetCommandOutput(
        {"env", "HOME=" + home_directory, "chromium", "--headless", "--no-sandbox", "--disable-gpu",
         "--disable-background-networking", "--no-proxy-server",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
         "--user-data-dir=" + home_directory, "--dump-dom", "http://127.0.0.1:" + port_ + path});
  }

  std::optional<BackgroundCommand> server_;
  std::uint32_t ip_ = INADDR_LOOPBACK;
  std::string port_;
};

TEST_F(DashboardTest, EscapesUserTextAndLinksToTheHolderTree) {
  if (!IsInstalled("chromium")) GTEST_SKIP() << "this needs Debian's chromium package";
  const auto outer =
      Put(RefContainer{.refs = {Put(MakeData(1, kLarge), CallSite(kUnsafeText, 1))}});
  const auto is_escaped = AllOf(HasSubstr("&lt;/td&gt;&lt;img src=x onerror=alert(1)&gt;"),
                                HasSubstr(R"(&amp;amp;\\x1b[2J)"), Not(HasSubstr("<img")),
                                Not(HasSubstr("<script")), Not(HasSubstr("://")));
  const std::string overview = RenderInBrowser("/");
  EXPECT_THAT(overview, AllOf(is_escaped, HasSubstr("<polyline"), HasSubstr("of 32 MiB")));
  EXPECT_THAT(RenderInBrowser("/object/" + ExtractBetween(overview, "href=\"/object/", "\"")),
              AllOf(is_escaped, HasSubstr("held by the value of object " + outer.Id().Hex()),
                    HasSubstr("held by a ref in driver")));
  EXPECT_THAT(FetchPage("/site/" + ExtractBetween(overview, "href=\"/site/", "\"")),
              AllOf(HasSubstr("CAPTURED_IN_OBJECT"), Not(HasSubstr(outer.Id().Hex()))));
}

TEST_F(DashboardTest, RejectsForeignHostsOriginsAndWriteMethods) {
  const std::string local_address = "127.0.0.1:" + port_;
  const int idle = Connect();
  EXPECT_THAT(FetchPage("/", "Host: " + local_address + "\r\nOrigin: http://" + local_address),
              AllOf(StartsWith("HTTP/1.1 200"), HasSubstr("default-src 'none'"),
                    Not(HasSubstr("Access-Control"))));
  for (const std::string& headers : std::vector<std::string>{
           "Host: site.example:" + port_, "Host: localhost.site.example", "Accept: */*",
           "Host: " + local_address + "\r\nOrigin: http://site.example",
           "Host: " + local_address + "\r\nOrigin: null"}) {
    EXPECT_THAT(FetchPage("/metrics", headers), StartsWith("HTTP/1.1 403")) << headers;
  }
  EXPECT_THAT(SendRequest("POST / HTTP/1.1\r\nHost: " + local_address + "\r\n\r\n"),
              StartsWith("HTTP/1.1 405"));
  EXPECT_EQ(SendRequest("\xff\xfe\r\n\r\n"), "");
  EXPECT_THAT(FetchPage("/object/<img>"),
              AllOf(StartsWith("HTTP/1.1 404"), Not(HasSubstr("<img"))));
  close(idle);
}

TEST_F(DashboardTest, HeadReturnsOnlyHeaders) {
  EXPECT_THAT(SendRequest("HEAD /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"),
              AllOf(StartsWith("HTTP/1.1 200"), testing::EndsWith("\r\n\r\n"),
                    testing::ContainsRegex("Content-Length: [1-9]")));
}

TEST_F(DashboardTest, HostFlagChangesTheAddressAndStillRejectsForeignHosts) {
  EXPECT_THAT(FetchPage("/metrics", "Host: 127.0.0.2"), StartsWith("HTTP/1.1 403"));
  BackgroundCommand other(
      {GetProgramPath("tenure"), "dashboard", "--host", "127.0.0.2", "--port", "0"});
  EXPECT_THAT_WITHIN_TIMEOUT(other.ReadStdout(), HasSubstr("http://127.0.0.2:"));
  port_ = ExtractBetween(other.ReadStdout(), "127.0.0.2:", "/");
  ip_ = INADDR_LOOPBACK + 1;
  EXPECT_THAT(FetchPage("/metrics", "Host: 127.0.0.2:" + port_), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(FetchPage("/metrics", "Host: site.example"), StartsWith("HTTP/1.1 403"));
  other.Stop();
}

TEST_F(DashboardTest, KillingTheDashboardDoesNotAffectTheJob) {
  const DataRef ref = PutData(1, kLarge);
  KillProcess(ListDescendantsNamed("tenure").at(0));
  server_.reset();
  EXPECT_EQ(RunTask<ReadSeed>(ref), 1);
  EXPECT_THAT(ListObjectRows(ref.Id()), Not(IsEmpty()));
}

TEST_F(DashboardTest, MetricsHaveTheCountersAndPassPromtool) {
  const DataRef ref = PutData(1, kLarge);
  const std::string response = FetchPage("/metrics");
  const std::string node = "{node=\"" + CurrentNode().Hex() + "\"";
  for (const std::string& metrics :
       {response.substr(response.find("\r\n\r\n") + 4), RunCli({"metrics"})}) {
    EXPECT_THAT(metrics, AllOf(HasSubstr("\ntenure_store_used_bytes" + node + "} 1048576\n"),
                               HasSubstr(node + R"(,resource="a\"b\\\\c\\x1b<i>"} 1)")));
    if (!IsInstalled("promtool")) GTEST_SKIP() << "the rest needs Debian's prometheus package";
    std::ofstream(GetScratchDirectory() / "metrics") << metrics;
    const CommandResult check = RunCommand(
        {"sh", "-c", R"(promtool check metrics <"$0")", GetScratchDirectory() / "metrics"});
    EXPECT_EQ(check.status, 0) << check.out << check.err;
  }
}

}  // namespace
}  // namespace tenure::scenarios
