#include "common/grpc/grpc_support.h"

#include <absl/strings/match.h>
#include <grpc/support/log.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>

#include <chrono>
#include <mutex>

#include "common/util/logging.h"

// From 1.65, gRPC logs through Abseil.
#if GRPC_CPP_VERSION_MINOR >= 65
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#endif

namespace tenure {
namespace {

constexpr int kMaxMessageBytes = 256 << 20;
constexpr int kMaxHealthRequestBytes = 4 << 10;
constexpr int kInitialBackoffMillis = 100;
constexpr int kMaxBackoffMillis = 500;
constexpr int kConnectTimeoutMillis = 5000;
constexpr int kHandshakeTimeoutMillis = 10'000;

void LogGrpcMessage(absl::string_view message) {
  if (absl::StartsWith(message, "Handshake failed")) {
    // The text omits the reason, so that the log's rate limiter counts repeats as one line.
    LOG(WARNING) << "Refused a connection that did not present this cluster's credentials";
  } else {
    LOG(WARNING) << "gRPC: " << message;
  }
}

#if GRPC_CPP_VERSION_MINOR >= 65
void RedirectGrpcLog() {
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override { LogGrpcMessage(entry.text_message()); }
  };
  static auto* const sink = new Sink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink);
}
#else
void RedirectGrpcLog() {
  gpr_set_log_function([](gpr_log_func_args* line) { LogGrpcMessage(line->message); });
}
#endif

void SetUpGrpc() {
  static std::once_flag once;
  std::call_once(once, RedirectGrpcLog);
}

absl::StatusOr<GrpcServer> StartServer(
    const Address& requested, grpc::ServerBuilder& builder,
    const std::shared_ptr<grpc::ServerCredentials>& credentials) {
  TENURE_ASSIGN_OR_RETURN(address, ResolveAddress(requested));
  // Checked first, because gRPC only logs the reason for a failed bind.
  TENURE_RETURN_IF_ERROR(CheckCanListen(address).status());
  int port = 0;
  builder.AddListeningPort(address.ToString(), credentials, &port);
  // With SO_REUSEPORT, two clusters could listen on one port and split its connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeTimeoutMillis);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) return absl::UnavailableError("cannot listen on " + address.ToString());
  address.port = static_cast<std::uint16_t>(port);
  const auto stop = [](grpc::Server* running) {
    const std::unique_ptr<grpc::Server> owner(running);
    running->Shutdown(std::chrono::system_clock::now());
  };
  return GrpcServer{.server = {server.release(), stop}, .address = address};
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> CreateTlsChannel(const Address& address,
                                                                const Credentials& credentials) {
  SetUpGrpc();
  TENURE_ASSIGN_OR_RETURN(resolved, ResolveAddress(address));
  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(Credentials::kServerName);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);  // else each heartbeat triggers pings
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kInitialBackoffMillis);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kMaxBackoffMillis);
  // Despite its name, this is the timeout of one connection attempt.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMillis);
  const char* const scheme = absl::StrContains(resolved.host, ':') ? "ipv6:" : "ipv4:";
  return grpc::CreateCustomChannel(
      scheme + resolved.ToString(),
      grpc::SslCredentials({.pem_root_certs = credentials.certificate,
                            .pem_private_key = credentials.private_key,
                            .pem_cert_chain = credentials.certificate}),
      arguments);
}

absl::StatusOr<GrpcServer> StartTlsServer(const Address& address, const Credentials& credentials,
                                          grpc::ServerBuilder& builder) {
  SetUpGrpc();
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = credentials.certificate;
  tls.pem_key_cert_pairs.push_back({credentials.private_key, credentials.certificate});
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  return StartServer(address, builder, grpc::SslServerCredentials(tls));
}

absl::StatusOr<GrpcServer> StartHealthServer(const Address& address) {
  SetUpGrpc();
  // gRPC does not start a server without a user service. This one replies UNIMPLEMENTED.
  const auto empty_service = std::make_shared<grpc::CallbackGenericService>();
  grpc::ServerBuilder builder;
  builder.RegisterCallbackGenericService(empty_service.get());
  builder.SetMaxReceiveMessageSize(kMaxHealthRequestBytes);
  grpc::EnableDefaultHealthCheckService(true);
  auto health = StartServer(address, builder, grpc::InsecureServerCredentials());
  grpc::EnableDefaultHealthCheckService(false);
  if (!health.ok()) return health;
  // The service must outlive its server.
  const auto service_and_server =
      std::make_shared<std::pair<decltype(empty_service), std::shared_ptr<grpc::Server>>>(
          empty_service, health->server);
  health->server = {service_and_server, service_and_server->second.get()};
  return health;
}

}  // namespace tenure
