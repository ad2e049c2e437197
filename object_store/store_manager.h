#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/rpc/pubsub.h"
#include "object_store/admission/request_queue.h"
#include "object_store/store.h"
#include "proto/store.pb.h"

namespace tenure {

// The logic of one node's store. It handles the messages of proto/store.proto and the eviction
// channel, and accesses memory, disk and network only through Arena, SpillBackend and ObjectPuller.
class StoreManager {
 public:
  // The extents of an object's blobs, in the order of ObjectLocation.blobs.
  using ServeResult = std::variant<std::vector<Extent>, wire::ErrorInfo>;

  StoreManager(Endpoint& endpoint, Pubsub& pubsub, Arena& arena, SpillBackend& spill_backend,
               const StoreOptions& options);

  // `client` must already be registered with the arena. This class later removes it from there.
  void AddClient(ProcessId client);
  // `object_puller` is null in a single-node cluster. It must outlive its pulls.
  void SetObjectPuller(ObjectPuller* object_puller) { blob_loader_.SetObjectPuller(object_puller); }
  StoreTotals GetTotals();

  // Retains this node's copy of `object` in memory until EndServe, for sending to another node.
  // `done` runs asynchronously, unless EndServe is called first.
  StoreRequestId ServeObject(const wire::ObjectLocation& object,
                             std::function<void(ServeResult)> done);
  void EndServe(StoreRequestId request_id) { queue_.FinishRequest(request_id); }
  // `hook` is called for each object that is evicted from this node.
  void OnEvicted(std::function<void(const ObjectKey&)> hook) { on_evicted_ = std::move(hook); }

  // For the memory tools. Arena::GetReaderInfo gives a blob's readers.
  void SetObserver(StoreObserver* observer) { pool_.SetObserver(observer); }
  void FindReaders() { pool_.FindReaders(); }
  [[nodiscard]] std::uint64_t serve_count() const { return serve_count_; }
  [[nodiscard]] const BlobPool& blobs() const { return pool_; }
  [[nodiscard]] const ObjectTable& objects() const { return objects_; }
  [[nodiscard]] const RequestQueue& requests() const { return queue_; }
  [[nodiscard]] const CallSiteTable& sites() const { return sites_; }
  [[nodiscard]] const SpillManager::Counters& spills() const { return spill_manager_.counters(); }
  [[nodiscard]] const BlobLoader::Counters& loads() const { return blob_loader_.counters(); }

 private:
  using ClientRequest = std::pair<ProcessId, RequestId>;

  bool HandleMessage(ProcessId from, const wire::CreateBuffer& create);
  bool HandleMessage(ProcessId from, const wire::ClaimPreallocatedBuffer& claim);
  bool HandleMessage(ProcessId from, const wire::PinObject& pin);
  bool HandleMessage(ProcessId from, wire::ReadObjects& read);
  bool HandleMessage(ProcessId from, const wire::FinishRequest& finish);
  bool HandleMessage(ProcessId from, const wire::ReleaseBuffers& release);
  bool HandleMessage(ProcessId from, const wire::SubscribeMemoryPressure& subscription);
  bool HandlePinObjectAs(ProcessId from, const wire::PinObjectAs& pin_request);

  bool SubmitRequest(RequestId id, StoreRequest request);
  void CompletePinObjectAs(ProcessId requester, const wire::PinObjectAs& pin_request,
                           StoreRequest::Result reply);
  void HandleClientDown(ProcessId client);
  void CheckDisconnectedClients();
  void ReleaseWriter(BlobId blob, ProcessId client);
  void PreallocateBuffers(ProcessId client, std::uint64_t size);
  void ReportMemoryPressure();
  void OnSpaceFreed();
  void SpillOvercommit();
  void ScheduleDecommit();
  void ReleaseIdleMemory();

  Endpoint& endpoint_;
  Arena& arena_;
  CallSiteTable sites_;
  BlobPool pool_;
  BufferPreallocator preallocator_;
  ObjectTable objects_;
  SpillManager spill_manager_;
  BlobLoader blob_loader_;
  RequestQueue queue_;

  std::set<ProcessId> clients_;
  std::set<ProcessId> disconnected_clients_;  // the link is down, but the process still reads blobs
  std::set<ProcessId> pressure_subscribers_;
  Time next_pressure_report_{};
  std::map<ClientRequest, StoreRequestId> request_ids_;
  std::function<void(const ObjectKey&)> on_evicted_;
  Timer detach_check_timer_;
  Timer decommit_timer_;
  Timer overcommit_timer_;
  std::uint64_t bytes_to_decommit_ = 0;
  std::uint64_t serve_count_ = 0;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
