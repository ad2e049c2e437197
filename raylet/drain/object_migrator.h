#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/util/status_macros.h"
#include "object_store/table/object_table.h"

namespace tenure {

// Moves the pinned objects off a node, by asking each one's owner to pin it on another node.
class ObjectMigrator {
 public:
  // `destinations` returns the other nodes that currently accept objects.
  ObjectMigrator(Endpoint& endpoint, const ObjectTable& objects,
                 std::function<std::vector<NodeId>()> destinations);

  // Calls `done` asynchronously: with OK when no object is pinned here, or with an error if there
  // is no destination or no object moves within a timeout. Replaces a migration in progress.
  void MigrateObjects(std::function<void(absl::Status)> done);
  // Returns complete sentences for the operator.
  [[nodiscard]] std::string DescribeProgress() const;

 private:
  [[nodiscard]] std::string DescribeStall() const;
  void OnTimer();
  void RequestRelocation(const ObjectKey& key, const std::vector<NodeId>& nodes);
  void Finish(absl::Status status);

  Endpoint& endpoint_;
  const ObjectTable& objects_;
  std::function<std::vector<NodeId>()> destinations_;
  std::function<void(absl::Status)> done_;
  std::map<ObjectKey, Time> request_times_;
  ObjectKey cursor_;
  std::size_t next_destination_ = 0;
  Time last_progress_time_{};
  Timer timer_;
};

}  // namespace tenure
