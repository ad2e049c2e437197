#pragma once

#include <tenure/tenure.h>
#include <unistd.h>

#include <optional>
#include <stdexcept>
#include <string>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {

// An actor that records its version in GetDestroyedVersions() when its destructor runs.
class Service {
 public:
  explicit Service(int version) : version_(version) {
    if (version < 0) throw std::invalid_argument("a negative version");
  }
  // The constructor blocks until `barrier` is open.
  Service(int version, const FileBarrier& barrier) : Service(EchoAfter(barrier, version)) {}
  ~Service() {
    if (destructor_barrier_) destructor_barrier_->ArriveAndWait();
    FileBarrier::CreateNamed("destroyed").Record(version_);
  }

  [[nodiscard]] int GetVersion() const { return version_; }
  [[nodiscard]] int GetPid() const { return getpid(); }
  int Add(int amount) {
    total_ += amount;
    return total_;
  }
  [[nodiscard]] int WaitAtBarrier(const FileBarrier& barrier) const {
    return EchoAfter(barrier, version_);
  }
  void BlockDestructor(const FileBarrier& barrier) { destructor_barrier_ = barrier; }
  [[nodiscard]] int Exit() const {
    ExitActor();
    return version_;
  }
  [[nodiscard]] ActorHandle<Service> GetSelf() const { return GetCurrentActor<Service>(); }

 private:
  int version_;
  int total_ = 0;
  std::optional<FileBarrier> destructor_barrier_;
};

using ServiceHandle = ActorHandle<Service>;

inline std::vector<int> GetDestroyedVersions() {
  return FileBarrier::CreateNamed("destroyed").ReadRecords();
}

inline int GetNamedVersion(const std::string& name) {
  return CallMethod<&Service::GetVersion>(GetActor<Service>(name));
}

// A started cluster that this process joins as one job after another.
class SeveralJobs : public Cluster {
 protected:
  void StartNextJob(const std::string& name_space = "") {
    ShutdownRuntime();
    Start({.address = "auto", .name_space = name_space});
  }
};

}  // namespace tenure::scenarios
