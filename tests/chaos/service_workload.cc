#include "tests/chaos/service_workload.h"

#include <tenure/tenure.h>

#include <chrono>
#include <stdexcept>
#include <string>
#include <vector>

namespace tenure::chaos {
namespace {

// Much longer than any recovery or cluster pause.
constexpr std::chrono::seconds kServiceTimeout{120};

class VersionedService {
 public:
  explicit VersionedService(int version) : version_(version) {}
  [[nodiscard]] int GetVersion() const { return version_; }
  void Exit() const { ExitActor(); }

 private:
  int version_;
};

using ServiceHandle = ActorHandle<VersionedService>;

void RequireOfService(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

// Repeats the call if the actor's process is killed.
ObjectRef<int> SubmitVersionCall(const ServiceHandle& service) {
  return service.Task<&VersionedService::GetVersion>().MaxRetries(-1).Remote();
}

// The name is always bound, so version -1 is never created.
int GetVersionByName(const std::string& name) {
  return Get(SubmitVersionCall(Actor<VersionedService>().Name(name).GetIfExists().Remote(-1)));
}

template <class T>
bool FailsWithActorDied(const ObjectRef<T>& result) {
  try {
    Get(result, kServiceTimeout);
    return false;
  } catch (const ActorDiedError&) {
    return true;
  }
}

}  // namespace

void RunServiceUpgrade(std::uint64_t seed) {
  const std::string name = "service-" + std::to_string(seed);
  const auto builder = Actor<VersionedService>().Name(name).ReplaceExisting().MaxRestarts(-1);
  ServiceHandle service = builder.Remote(1);
  std::vector<ObjectRef<int>> versions;
  for (int i = 0; i < 6; ++i)
    versions.push_back(Task<GetVersionByName>().MaxRetries(-1).Remote(name));
  service = builder.Remote(2);
  Get(SubmitVersionCall(service), kServiceTimeout);
  RequireOfService(GetActor<VersionedService>(name) == service, "a replacement lacks its name");
  for (const int version : Get(versions, kServiceTimeout)) {
    RequireOfService(version == 1 || version == 2, "a name was unbound during a replacement");
  }

  // These may fail, since an actor that is killed while it stops is not restarted.
  const ObjectRef<int> queued = SubmitVersionCall(service);
  if (seed % 2 == 0) FailsWithActorDied(service.Task<&VersionedService::Exit>().Remote());
  const auto start = std::chrono::steady_clock::now();
  StopActor(service, kServiceTimeout);
  RequireOfService(std::chrono::steady_clock::now() - start < kServiceTimeout, "StopActor hung");
  FailsWithActorDied(queued);
  RequireOfService(FailsWithActorDied(SubmitVersionCall(service)), "a stopped actor ran a call");
  RequireOfService(Actor<VersionedService>().Name(name).GetIfExists().Remote(3) != service,
                   "a stopped actor has its name");
}

}  // namespace tenure::chaos
