#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/net/address.h"
#include "common/rpc/timers.h"
#include "common/util/status_macros.h"

namespace tenure::cli {

// Serves GET and HEAD on the calling thread. To prevent cross-site reads and DNS rebinding, it
// rejects a foreign Origin, and a Host that another site could control.
class HttpServer {
 public:
  struct Response {
    unsigned status = 200;
    std::string content_type;
    std::string body;
  };
  using Handler = std::function<Response(const std::string& path)>;

  // Port 0 selects a free port. The Host header must be a loopback name or, if `address` is not
  // loopback, an IP address, `address.host` or this machine's host name.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Listen(const Address& address,
                                                            Handler handler);
  virtual ~HttpServer() = default;

  [[nodiscard]] virtual Address address() const = 0;
  virtual void ServeUntil(Time deadline) = 0;
};

}  // namespace tenure::cli
