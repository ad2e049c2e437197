#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <functional>
#include <list>
#include <ostream>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/rpc/endpoint.h"
#include "proto/worker.pb.h"
#include "tests/sim/random.h"

namespace tenure::sim {

// The default delivers everything at once, in the order in which it was sent.
struct NetworkConditions {
  Duration latency{};            // the maximum delay of a message that does not stall
  std::uint32_t stall_odds = 0;  // one message in this many stalls
  Duration stall{};              // the maximum extra delay of a stall
  // After one delivery in this many, the receiver's deferred work is delayed.
  std::uint32_t late_idle_odds = 0;
};

// Links and time for any number of endpoints, on one thread. It provides the guarantees of
// Transport and no others: the seed chooses the order between links, and the size of each batch.
class FakeNetwork {
 public:
  // One process.
  class Host final : private Transport {
   public:
    Host(FakeNetwork& network, ProcessId id) : network_(network), endpoint_(id, *this) {}

    Endpoint& endpoint() { return endpoint_; }
    [[nodiscard]] ProcessId id() const { return endpoint_.self(); }
    [[nodiscard]] bool alive() const { return alive_; }

    // Whether a message to `peer` is still in this process's memory, and would die with it.
    [[nodiscard]] bool HasBacklog(ProcessId peer) const;

    // Runs whenever the endpoint has no deferred work left, as a waiting thread would.
    std::function<void()> on_idle;

   private:
    friend class FakeNetwork;

    void Send(ProcessId to, MessageType type, const Message& message,
              WakeupPolicy wakeup_policy) override;
    void Watch(ProcessId peer) override;

    FakeNetwork& network_;
    Endpoint endpoint_;
    wire::DeathInfo death_;
    Time wake_ = kNever;
    bool alive_ = true;
    int pause_count_ = 0;
  };

  FakeNetwork(Random& random, const NetworkConditions& network_conditions)
      : random_(random), conditions_(network_conditions) {}

  // The host lives as long as the network.
  Host& AddHost(ProcessId id);
  Host& GetHost(ProcessId id) { return *by_id_.at(id); }
  [[nodiscard]] Time Now() const { return now_; }

  void After(Duration delay, std::function<void()> work);
  // Like After, but the host's deferred work runs afterwards. `work` is delayed while the host is
  // paused, and dropped if it is dead.
  void Post(Host& host, Duration delay, std::function<void()> work);
  // Like Post, but `work` is ordered, delayed and lost like a message from `from` to `to`.
  void PostOnLink(Host& from, Host& to, std::function<void()> work);
  // Runs the next event. Returns false if none is due by `limit`.
  bool Step(Time limit = kNever);
  void RunFor(Duration time);
  // Schedules every host's deferred work, for a test that has called components directly.
  void RunAllDeferred();

  // What a dying process loses on each link. kRandomSuffix affects only its backlog.
  enum class Loss : std::uint8_t { kNone, kRandomSuffix, kAllUndelivered };
  // It may be called from the process's own handlers.
  void Kill(ProcessId id, Loss loss, const std::string& cause, int signal = 0);
  // Calls of each of the next three pairs may be nested.
  void Pause(ProcessId id) { ++GetHost(id).pause_count_; }
  void Resume(ProcessId id);
  // Delays everything from one process to another, its Down included.
  void BlockLink(ProcessId from, ProcessId to);
  void UnblockLink(ProcessId from, ProcessId to);
  // Delays everything between two nodes. With no `b`, between `a` and all the others.
  void Partition(NodeId a, NodeId b) { partitions_.insert(std::minmax(a, b)); }
  void Heal(NodeId a, NodeId b);
  [[nodiscard]] bool IsPartitioned(NodeId a, NodeId b) const;
  // `observer` has learned that node `dead` is dead. No more messages pass between them, and the
  // observer's processes get a Down for each of the other's, even if it is still running.
  void DisconnectNode(NodeId observer, NodeId dead);

  // Called when a handler rejects a message as malformed. If it is null, the program aborts.
  std::function<void(const std::string& what)> on_malformed;
  // Called for each message that is delivered, and for each that is lost with its sender.
  using MessageObserver =
      std::function<void(ProcessId from, ProcessId to, MessageType, const std::string&)>;
  MessageObserver on_delivered;
  MessageObserver on_lost;
  // Prints every delivery and death to `out`.
  void TraceTo(std::ostream& out) { trace_ = &out; }
  // Starts a trace line with the time and `process`. Returns null unless tracing.
  std::ostream* Trace(ProcessId process);
  // A hash of every delivery so far and its time.
  [[nodiscard]] std::uint64_t digest() const { return digest_; }
  [[nodiscard]] std::uint64_t delivered() const { return delivered_; }

 private:
  struct Packet {
    Time due;
    MessageType type;
    std::string bytes;
    std::function<void()> work;
    Time write_time;  // until then it is in the sender's backlog

    [[nodiscard]] bool IsDown() const { return !type && !work; }
  };
  struct Link {
    Host* from;
    Host* to;
    std::list<Packet> packets;
    Time backlog_end;
    int block_count = 0;
    bool watched = false;  // `to` gets a Down if `from` dies
    bool ended = false;    // the Down has been queued
    bool scheduled = false;
  };
  struct Event {
    Time due;
    std::uint64_t order;
    Host* host;  // may be null
    std::function<void()> work;

    bool operator<(const Event& other) const {
      return std::pair(due, order) > std::pair(other.due, other.order);
    }
  };

  Link& GetLink(ProcessId from, ProcessId to);
  void Watch(Link& link);
  void CloseIfPeerDead(Link& link);
  void Push(Link& link, Packet packet, WakeupPolicy wakeup_policy = WakeupPolicy::kImmediate);
  void Schedule(Link& link);
  void Drain(Link& link);
  void Deliver(Link& link, const Packet& packet);
  void DropPackets(Link& link, std::size_t count);
  [[nodiscard]] bool IsDisconnected(const Host& observer, const Host& dead) const;
  [[nodiscard]] bool IsBlocked(const Link& link) const;
  void ScheduleAt(Time due, Host* host, std::function<void()> work);
  void RunDeferred(Host& host);
  void Unpark();

  Random& random_;
  const NetworkConditions conditions_;
  Time now_{std::chrono::hours(1)};
  std::deque<Host> hosts_;
  absl::flat_hash_map<ProcessId, Host*> by_id_;
  std::deque<Link> links_;
  absl::flat_hash_map<std::pair<ProcessId, ProcessId>, Link*> links_by_endpoints_;
  std::vector<Event> events_;  // a heap
  std::vector<Event> parked_;  // until the next Resume, UnblockLink or Heal
  std::multiset<std::pair<NodeId, NodeId>> partitions_;
  std::set<std::pair<NodeId, NodeId>> disconnected_;  // observer, dead
  absl::flat_hash_map<MessageType, std::string> names_;
  std::ostream* trace_ = nullptr;
  std::uint64_t order_ = 0;
  std::uint64_t digest_ = 0;
  std::uint64_t delivered_ = 0;
};

// "2.5": node 2, process 5.
std::string FormatProcessId(ProcessId process);

}  // namespace tenure::sim
