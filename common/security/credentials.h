#pragma once

#include <string>

#include "common/util/status_macros.h"

namespace tenure {

// One private key and its self-signed certificate, shared by all the services of a cluster. In
// mutual TLS, each end presents this certificate and trusts no other.
struct Credentials {
  // The certificate's subject name, which clients verify in place of the server's address.
  static constexpr const char* kServerName = "tenure";

  // The default file name, in the run directory.
  static constexpr const char* kFileName = "credentials.pem";

  std::string certificate;  // PEM
  std::string private_key;  // PEM

  static absl::StatusOr<Credentials> Generate();
  // Fails, with advice, if the file is missing (NotFound), damaged or accessible to all users.
  static absl::StatusOr<Credentials> Load(const std::string& path);
  // Like Load, but first creates a missing file atomically, readable by its owner only.
  static absl::StatusOr<Credentials> LoadOrCreate(const std::string& path);
};

}  // namespace tenure
