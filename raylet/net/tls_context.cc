#include "raylet/net/tls_context.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>

namespace tenure {
namespace {

template <class T, class Read>
std::unique_ptr<T, void (*)(T*)> ParsePem(const std::string& pem, Read read, void (*free)(T*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  return {read(text.get(), nullptr, nullptr, nullptr), free};
}

}  // namespace

absl::StatusOr<TlsContext> TlsContext::Create(const Credentials& credentials) {
  const auto certificate = ParsePem(credentials.certificate, PEM_read_bio_X509, X509_free);
  const auto key = ParsePem(credentials.private_key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  TlsContext result;
  result.context_ = {SSL_CTX_new(TLS_method()), SSL_CTX_free};
  SSL_CTX* const context = result.context_.get();
  const bool ready = context != nullptr && certificate && key &&
                     SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
                     SSL_CTX_set_ciphersuites(
                         context, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256") == 1 &&
                     SSL_CTX_use_certificate(context, certificate.get()) == 1 &&
                     SSL_CTX_use_PrivateKey(context, key.get()) == 1 &&
                     X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate.get()) == 1;
  if (!ready) return absl::InvalidArgumentError("cannot set up TLS with the cluster's credentials");
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Plaintext may follow the HandshakeMessages, so no session ticket may be sent after them, and
  // OpenSSL must not read ahead.
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_read_ahead(context, 0);
  // All payloads are length-prefixed, so truncation is detected without close_notify.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  return result;
}

absl::StatusOr<PeerConnection> TlsContext::WrapSocket(Fd socket, Role role) const {
  Tls tls(SSL_new(context_.get()));
  if (!tls || SSL_set_fd(tls.get(), socket.get()) != 1) {
    return absl::ResourceExhaustedError("cannot start TLS");
  }
  if (role == Role::kDialer) {
    SSL_set_connect_state(tls.get());
  } else {
    SSL_set_accept_state(tls.get());
  }
  return PeerConnection(std::move(socket), std::move(tls));
}

}  // namespace tenure
