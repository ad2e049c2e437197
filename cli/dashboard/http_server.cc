#include "cli/dashboard/http_server.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "common/os/system_info.h"

namespace tenure::cli {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using Tcp = asio::ip::tcp;

constexpr std::chrono::seconds kIoTimeout(10);
constexpr int kMaxConnections = 64;

struct Connection {
  Connection(Tcp::socket socket, std::shared_ptr<bool> open_connection_token)
      : stream(std::move(socket)), open_token(std::move(open_connection_token)) {}

  beast::tcp_stream stream;
  std::shared_ptr<bool> open_token;
  beast::flat_buffer buffer;
  http::request<http::empty_body> request;
  http::response<http::string_body> response;
};

// Strips IPv6 brackets and the port, which a tunnel may change.
std::string ParseHostName(const std::string& host_header) {
  absl::StatusOr<Address> parsed = Address::Parse(host_header);
  if (!parsed.ok()) parsed = Address::Parse(host_header + ":80");
  return parsed.ok() ? absl::AsciiStrToLower(parsed->host) : "";
}

bool IsLoopback(const std::string& name) {
  return name == "localhost" || name == kLoopback || name == "::1";
}

bool IsIpAddress(const std::string& name) {
  beast::error_code error;
  asio::ip::make_address(name, error);
  return !error;
}

HttpServer::Response MakeErrorResponse(http::status status, const std::string& reason) {
  return {static_cast<unsigned>(status), "text/plain; charset=utf-8", reason + "\n"};
}

class BeastServer final : public HttpServer {
 public:
  BeastServer(const std::string& host, Handler handler)
      : host_(absl::AsciiStrToLower(host)), handler_(std::move(handler)) {}

  absl::Status Open(const Address& resolved) {
    beast::error_code error;
    const Tcp::endpoint local(asio::ip::make_address(resolved.host, error), resolved.port);
    if (!error) acceptor_.open(local.protocol(), error);
    if (!error) acceptor_.set_option(Tcp::acceptor::reuse_address(true), error);
    if (!error) acceptor_.bind(local, error);
    if (!error) acceptor_.listen(Tcp::acceptor::max_listen_connections, error);
    if (error) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", resolved.ToString(), ": ", error.message(),
                       error == boost::system::errc::address_not_available
                           ? "; give --host one of this machine's addresses"
                           : "; choose another port with --port, or 0 for any"));
    }
    AcceptConnection();
    return absl::OkStatus();
  }

  [[nodiscard]] Address address() const override {
    const Tcp::endpoint local = acceptor_.local_endpoint();
    return {local.address().to_string(), local.port()};
  }
  void ServeUntil(Time deadline) override { io_.run_until(deadline); }

 private:
  void AcceptConnection() {
    acceptor_.async_accept([this](beast::error_code error, Tcp::socket socket) {
      if (!error && open_connections_.use_count() <= kMaxConnections) {
        ReadRequest(std::make_shared<Connection>(std::move(socket), open_connections_));
      }
      AcceptConnection();
    });
  }

  void ReadRequest(const std::shared_ptr<Connection>& connection) {
    connection->stream.expires_after(kIoTimeout);
    http::async_read(connection->stream, connection->buffer, connection->request,
                     [this, connection](beast::error_code error, std::size_t) {
                       if (!error) WriteResponse(connection, HandleRequest(connection->request));
                     });
  }

  [[nodiscard]] bool IsAllowedHostName(const std::string& name) const {
    if (IsLoopback(name)) return true;
    return !IsLoopback(host_) &&
           (IsIpAddress(name) || name == host_ || name == absl::AsciiStrToLower(GetHostName()));
  }

  [[nodiscard]] Response HandleRequest(const http::request<http::empty_body>& request) const {
    const std::string host(request[http::field::host]);
    const auto origin = request.find(http::field::origin);
    if (!IsAllowedHostName(ParseHostName(host)) ||
        (origin != request.end() && origin->value() != "http://" + host)) {
      return MakeErrorResponse(
          http::status::forbidden,
          "Forbidden: the Host header must match --host, and the Origin header the dashboard.");
    }
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      return MakeErrorResponse(http::status::method_not_allowed, "This is read-only: use GET.");
    }
    const std::string target(request.target());
    return handler_(target.substr(0, target.find('?')));
  }

  static void WriteResponse(const std::shared_ptr<Connection>& connection, Response reply) {
    auto& response = connection->response;
    response.result(reply.status);
    response.set(http::field::content_type, reply.content_type);
    response.set(http::field::allow, "GET, HEAD");
    response.set(http::field::cache_control, "no-store");
    response.set("Content-Security-Policy",
                 "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'");
    response.set("Cross-Origin-Resource-Policy", "same-origin");
    response.set("X-Content-Type-Options", "nosniff");
    response.keep_alive(false);
    response.body() = std::move(reply.body);
    response.prepare_payload();
    if (connection->request.method() == http::verb::head) response.body().clear();
    connection->stream.expires_after(kIoTimeout);
    http::async_write(connection->stream, response,
                      [connection](beast::error_code, std::size_t) {});
  }

  std::string host_;  // as the user gave it
  Handler handler_;
  std::shared_ptr<bool> open_connections_ =
      std::make_shared<bool>();  // use_count() counts connections
  asio::io_context io_{1};
  Tcp::acceptor acceptor_{io_};
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Listen(const Address& address,
                                                               Handler handler) {
  TENURE_ASSIGN_OR_RETURN(resolved, ResolveAddress(address));
  auto server = std::make_unique<BeastServer>(address.host, std::move(handler));
  TENURE_RETURN_IF_ERROR(server->Open(resolved));
  return server;
}

}  // namespace tenure::cli
