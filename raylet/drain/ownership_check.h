#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/rpc/pending_requests.h"
#include "proto/admin.pb.h"

namespace tenure {

// Asks a node's workers whether other nodes would lose objects if those workers exited. An object
// dies with its owner, wherever its bytes are.
class OwnershipCheck {
 public:
  // `blocker` is a sentence that says what would be lost, or is empty if nothing would.
  using Callback = std::function<void(const std::string& blocker)>;

  explicit OwnershipCheck(Endpoint& endpoint) : endpoint_(endpoint), requests_(endpoint) {}

  // Calls `done` within a few seconds, and before returning if `workers` is empty. `keeper` is one
  // of `workers` or is empty; all its objects count, borrowed or not. One check may run at a time.
  void Start(const std::vector<ProcessId>& workers, ProcessId keeper, Callback done);

 private:
  struct Totals {
    std::uint64_t borrowed_count = 0;
    std::uint64_t keeper_object_count = 0;
    std::size_t unresponsive_count = 0;
    std::string example;
  };

  void AddReply(ProcessId worker, bool is_keeper, const wire::GetOwnershipSummaryReply* reply);
  [[nodiscard]] std::string DescribeBlocker() const;

  Endpoint& endpoint_;
  PendingRequests<wire::GetOwnershipSummaryReply> requests_;
  std::size_t pending_count_ = 0;
  Totals totals_;
  Callback done_;
};

}  // namespace tenure
