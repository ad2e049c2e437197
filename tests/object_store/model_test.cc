// Runs random programs on random stores and checks them against a model: an object in scope keeps
// its bytes, every error has a cause, and all resources are freed at the end.

#include <gmock/gmock.h>

#include <cstdlib>

#include "common/config/runtime_config.h"
#include "tests/object_store/fake_cluster.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;
using Process = FakeCluster::Process;

constexpr std::uint64_t kCapacity = std::uint64_t{1} << 20;
constexpr std::uint64_t kMaxObjectBytes = kCapacity / 3;
constexpr int kSteps = 400;

// The number of hits of each coverage point, over all seeds.
using Coverage = std::map<std::string, std::uint64_t>;

sim::NetworkConditions MakeNetworkConditions(std::uint64_t seed) {
  if (seed % 2 == 0) return {};
  return {.latency = 200us, .stall_odds = 30, .stall = 100ms, .late_idle_odds = 5};
}

class ModelRun : FakeCluster {
 public:
  ModelRun(std::uint64_t seed, Coverage& coverage)
      : FakeCluster(seed, MakeNetworkConditions(seed)), coverage_(coverage) {
    const auto slowest = random.OneOf<Duration>({100us, 10ms, 500ms});
    disk_time = [this, slowest] { return random.Skewed(slowest); };
    transfer_time = disk_time;
    disk_limit_ = random.OneIn(4) ? random.Below(2 * kCapacity) + 1 : 0;
    faulty_disk_ = random.OneIn(3);
    is_usage_bounded_ = random.OneIn(2);
    allows_overcommit_ = random.OneIn(2);
    for (int i = random.OneOf({1, 1, 2, 5}); i > 0; --i) {
      Node& node = AddNode({.capacity = kCapacity, .max_spill_bytes = disk_limit_});
      if (faulty_disk_) {
        node.disk.capacity_bytes = random.Below(4 * kCapacity);
        node.disk.read_fails = [this] { return random.OneIn(20); };
      }
      node.host.endpoint().mutable_config().store_overcommit = allows_overcommit_;
      stores_.push_back(&node);
      for (int j = 0; j < 2; ++j) alive_.push_back(&AddProcess(node));
    }
  }

  void RunSteps() {
    for (int step = 0; step < kSteps && !testing::Test::HasFailure(); ++step) {
      RunAction(*random.PickFrom(alive_));
      RunFor(random.Skewed(random.OneIn(50) ? 20s : 20ms));
      CollectResults();
      CheckBounds();
    }
    // After all references are released, every request must complete.
    for (Process* process : alive_) process->client().SetActivity(ClientActivity::kIdle);
    for (int second = 0; second < 300 && !calls_.empty(); ++second) {
      while (!arrays_.empty()) DropArray();
      RunFor(1s);
      CollectResults();
    }
    EXPECT_TRUE(calls_.empty());
    while (!arrays_.empty()) DropArray();
    for (const auto& [sequence, object] : objects_) object.owner->Evict(object.location);
    RunFor(1min);
    for (Node* node : stores_) CheckEmpty(*node);
  }

 private:
  struct Object {
    Process* owner;
    wire::ObjectLocation location;
    std::vector<std::uint64_t> patterns;  // of its blobs
  };
  struct Request {
    Process* process;
    Pending call;
    std::vector<Object> read;  // empty for a Put
  };
  struct Array {
    Process* reader;
    detail::SharedBytes bytes;
    std::uint64_t pattern;
    RequestId admission;
  };

  void RunAction(Process& process) {
    const std::uint32_t choice = random.Below(100);
    if (choice < 30) return Put(process);
    if (choice < 52) return Read(process);
    if (choice < 55) return ReadInOrder(process);
    if (choice < 70) return DropArray();
    if (choice < 85) return Evict();
    if (choice < 88) return PutAgain();
    if (choice < 92) return Withdraw();
    if (choice < 96) {
      return process.client().SetActivity(static_cast<ClientActivity>(random.Below(5)));
    }
    if (choice < 97) return Kill(process);
    if (faulty_disk_)
      random.PickFrom(stores_)->disk.bytes_until_error = random.Below(kMaxObjectBytes);
  }

  // With `is_usage_bounded_`, the data in use always fits, so ERROR_STORE_FULL is a bug.
  [[nodiscard]] bool MayUseMore() const {
    return !is_usage_bounded_ || calls_.size() + arrays_.size() < 2;
  }

  std::uint64_t GetMaxObjectBytes() const {
    return is_usage_bounded_ ? kMaxObjectBytes / 4 : kMaxObjectBytes;
  }

  void Put(Process& process) {
    if (!MayUseMore()) return;
    if (!random.OneIn(3))
      size_ = random.Below(GetMaxObjectBytes() >> random.OneOf({0, 0, 0, 4, 8}));
    const Pending put = process.Put(size_);
    if (put->done) ++coverage_["preallocated buffer"];
    calls_.push_back({&process, put});
  }

  void Read(Process& process) {
    if (objects_.empty() || !MayUseMore()) return;
    std::vector<Object> read;
    std::vector<wire::ObjectLocation> locations;
    for (int i = random.OneOf({1, 1, 2}); i > 0; --i) {
      locations.push_back(read.emplace_back(random.PickFrom(objects_).second).location);
    }
    const auto purpose = static_cast<StoreClient::ReadPurpose>(random.OneOf({0, 0, 0, 1, 1, 2}));
    calls_.push_back({&process, process.Read(locations, purpose), std::move(read)});
  }

  // Reads sequentially, forwards or backwards, and stops early so that some prefetches go unused.
  void ReadInOrder(Process& process) {
    if (!MayUseMore()) return;
    std::vector<Object> run;
    for (const auto& [sequence, object] : objects_) {
      if (GetNodeId(object.owner->id()) == GetNodeId(process.id())) run.push_back(object);
    }
    if (random.OneIn(2)) std::ranges::reverse(run);
    run.resize(std::min<std::size_t>(run.size(), random.Below(20)));
    for (const Object& object : run) {
      const Pending call = Await(process.Read({object.location}));
      if (!call->ok()) {
        calls_.push_back({&process, call, {object}});
        return;
      }
      EXPECT_TRUE(HasPattern(call->blobs.at(0), object.patterns.at(0)));
    }
  }

  void DropArray() {
    if (arrays_.empty()) return;
    std::swap(random.PickFrom(arrays_), arrays_.back());
    EXPECT_TRUE(HasPattern(arrays_.back().bytes, arrays_.back().pattern));
    arrays_.back().reader->client().Finish(arrays_.back().admission);
    arrays_.pop_back();
  }

  void Evict() {
    if (objects_.empty()) return;
    const Object object = random.PickFrom(objects_).second;
    object.owner->Evict(object.location);
    objects_.erase(object.location.sequence());
  }

  void PutAgain() {
    if (arrays_.empty()) return;
    const Array& array = random.PickFrom(arrays_);
    const wire::ObjectLocation location = array.reader->PutAgain({array.bytes, array.bytes});
    objects_[location.sequence()] = {array.reader, location, {array.pattern, array.pattern}};
  }

  void Withdraw() {
    if (calls_.empty()) return;
    std::swap(random.PickFrom(calls_), calls_.back());
    if (calls_.back().call->done) return;
    calls_.back().process->client().Finish(calls_.back().call->id);
    calls_.pop_back();
    ++coverage_["cancellation"];
  }

  void Kill(Process& process) {
    network.Kill(process.id(), sim::FakeNetwork::Loss::kRandomSuffix, "was killed");
    std::erase_if(objects_, [&](const auto& entry) { return entry.second.owner == &process; });
    std::erase_if(calls_, [&](const Request& request) { return request.process == &process; });
    std::erase_if(arrays_, [&](const Array& array) { return array.reader == &process; });
    *std::ranges::find(alive_, &process) = &AddProcess(*stores_[GetNodeId(process.id()).value - 1]);
  }

  void CollectResults() {
    std::erase_if(calls_, [this](const Request& request) {
      if (!request.call->done) return false;
      if (request.call->error) {
        CheckCause(request);
      } else {
        Accept(request);
      }
      return true;
    });
  }

  void Accept(const Request& request) {
    if (request.read.empty()) {
      const wire::ObjectLocation& location = request.call->location;
      objects_[location.sequence()] = {request.process, location, {location.sequence()}};
    }
    std::size_t next = 0;
    for (const Object& object : request.read) {
      for (const std::uint64_t pattern : object.patterns) {
        const detail::SharedBytes& bytes = request.call->blobs.at(next++);
        EXPECT_EQ(bytes.size, object.location.sizes(0));
        EXPECT_TRUE(HasPattern(bytes, pattern));
        arrays_.push_back({request.process, bytes, pattern, request.call->id});
      }
    }
  }

  void CheckCause(const Request& request) {
    const StoreError& error = *request.call->error;
    ++coverage_[error.contended ? "contended" : wire::ErrorKind_Name(error.failure.kind())];
    SCOPED_TRACE(error.failure.message());
    switch (error.failure.kind()) {
      case wire::ERROR_STORE_FULL:
        EXPECT_FALSE(is_usage_bounded_);
        break;
      case wire::ERROR_OUT_OF_DISK:
        EXPECT_TRUE(faulty_disk_ || disk_limit_ != 0);
        break;
      case wire::ERROR_OBJECT_LOST:
        EXPECT_TRUE(faulty_disk_ ||
                    !objects_.contains(request.read.at(error.failed_index).location.sequence()));
        break;
      default:
        ADD_FAILURE();
    }
  }

  void CheckBounds() {
    const bool may_overcommit = (allows_overcommit_ && !is_usage_bounded_) || faulty_disk_ ||
                                disk_limit_ != 0 || stores_.size() > 1;
    for (Node* node : stores_) {
      const PageAllocator& pages = node->store.blobs().allocator();
      if (pages.reserved() > kCapacity) ++coverage_["overcommit"];
      EXPECT_LE(pages.reserved() + pages.cached_bytes(),
                may_overcommit ? 2 * kCapacity + 3 * GetPageSize() : kCapacity);
      EXPECT_EQ(node->store.blobs().disk_bytes(), node->disk.used());
      EXPECT_TRUE(disk_limit_ == 0 || node->disk.used() <= disk_limit_);
    }
  }

  void CheckEmpty(Node& node) {
    const BlobPool& blobs = node.store.blobs();
    for (Slot slot = 0; slot < blobs.slots(); ++slot)
      EXPECT_EQ(blobs[slot].state, BlobState::kFree);
    EXPECT_EQ(blobs.allocator().reserved() + blobs.allocator().cached_bytes() + node.disk.used(),
              0);
    EXPECT_TRUE(node.store.objects().objects().empty());
    EXPECT_TRUE(node.store.requests().entries().empty());
    EXPECT_EQ(node.transfer_manager.pulls_in_progress() + node.transfer_manager.sends_in_progress(),
              0);
    EXPECT_EQ(node.host.endpoint().timers().GetNextDeadline(), kNever);
    coverage_["restore"] += node.store.loads().restored_blobs;
    coverage_["read ahead"] += node.store.requests().read_ahead().prefetch_count();
    coverage_["failed write"] += node.store.spills().failed_writes;
    coverage_["redirect"] += node.transfer_manager.counters().redirects;
  }

  Coverage& coverage_;
  std::uint64_t disk_limit_ = 0;
  bool faulty_disk_ = false;
  bool allows_overcommit_ = false;
  bool is_usage_bounded_ = false;
  std::uint64_t size_ = 0;
  std::vector<Node*> stores_;
  std::vector<Process*> alive_;
  std::map<std::uint64_t, Object> objects_;
  std::vector<Request> calls_;
  std::vector<Array> arrays_;
};

// TENURE_STORE_SEEDS sets how many are tried.
TEST(StoreModel, InvariantsHoldForRandomProgramsAndDisks) {
  const char* setting = std::getenv("TENURE_STORE_SEEDS");
  const std::uint64_t seeds = setting == nullptr ? 150 : std::stoull(setting);
  Coverage coverage;
  for (std::uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    ModelRun(seed, coverage).RunSteps();
  }
  for (const char* coverage_point :
       {"preallocated buffer", "cancellation", "restore", "read ahead", "failed write", "redirect",
        "overcommit", "contended", "ERROR_STORE_FULL", "ERROR_OUT_OF_DISK", "ERROR_OBJECT_LOST"}) {
    EXPECT_GT(coverage[coverage_point], 0) << coverage_point;
  }
}

}  // namespace
}  // namespace tenure
