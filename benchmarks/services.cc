// Named actors, their replacement, and StopActor. Each workload's last argument is its size.

#include <string>
#include <vector>

#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

ActorBuilder<Peer> MakeNamedPeer() { return Actor<Peer>().Name("peer"); }

void CallPeer(const ActorHandle<Peer>& peer) {
  Check(Get(peer.Task<&Peer::Echo>().Remote(1)) == 1);
}

void GetExistingActor(const Run& run, int call_count) {
  const ActorHandle<Peer> peer = MakeNamedPeer().Remote();
  CallPeer(peer);
  const auto start = Clock::now();
  for (int i = 0; i < call_count; ++i) Check(MakeNamedPeer().GetIfExists().Remote() == peer);
  run.Report(call_count / SecondsSince(start), "calls/s");
}

void ReplaceDetachedActor(const Run& run, int replacement_count) {
  const auto start = Clock::now();
  for (int i = 0; i < replacement_count; ++i) {
    CallPeer(MakeNamedPeer().Detached().ReplaceExisting().Remote());
  }
  run.Report(replacement_count / SecondsSince(start), "actors/s");
  Kill(GetActor<Peer>("peer"));
}

void StopActorWithQueue(const Run& run, int call_count) {
  const ActorHandle<Peer> peer = Actor<Peer>().Remote();
  CallPeer(peer);
  const auto start = Clock::now();
  const auto refs =
      SubmitAll(call_count, [&](int i) { return peer.Task<&Peer::Echo>().Remote(i); });
  StopActor(peer);
  CheckAscending(Get(refs, std::chrono::seconds(0)));
  run.Report(SecondsSince(start), "s");
}

void StopManyActors(const Run& run, int actor_count) {
  const auto peers = SubmitAll(actor_count, [](int /*i*/) { return Actor<Peer>().Remote(); });
  for (const ActorHandle<Peer>& peer : peers) CallPeer(peer);
  const auto start = Clock::now();
  for (const ActorHandle<Peer>& peer : peers) StopActor(peer);
  run.Report(actor_count / SecondsSince(start), "actors/s");
}

}  // namespace

std::vector<Workload> ServiceWorkloads() {
  std::vector<Workload> workloads;
  const auto add = [&](const std::string& name, void (*measure)(const Run&, int), int usual_size) {
    for (const int size : {usual_size, 10 * usual_size}) {
      workloads.push_back({name + "_" + std::to_string(size),
                           [measure, size](const Run& run) { measure(run, size); }});
    }
  };
  add("get_if_exists", GetExistingActor, 10'000);
  add("replace_existing", ReplaceDetachedActor, 50);
  add("stop_with_queued_calls", StopActorWithQueue, 100'000);
  add("stop_actors", StopManyActors, 50);
  return workloads;
}

}  // namespace tenure::bench
