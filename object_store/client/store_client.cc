#include "object_store/client/store_client.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <map>

#include "common/types/error_info.h"
#include "common/util/liveness_token.h"
#include "common/util/logging.h"
#include "object_store/client/arena_view.h"
#include "object_store/client/parallel_copy.h"
#include "proto/store.pb.h"

namespace tenure {
namespace {

// For smaller buffers, individual page faults are cheaper than a madvise call.
constexpr std::size_t kMinPopulateBytes = std::size_t{32} << 10;
constexpr std::size_t kMaxCachedCopies = 4096;

// Prefaults the range in one call. If that fails, the writer takes the page faults.
void PopulatePages(std::byte* data, std::size_t size) { madvise(data, size, MADV_POPULATE_WRITE); }

wire::ReadObjects::Purpose ToWire(StoreClient::ReadPurpose purpose) {
  switch (purpose) {
    case StoreClient::ReadPurpose::kArguments:
      return wire::ReadObjects::ARGUMENTS;
    case StoreClient::ReadPurpose::kArgumentsExclusive:
      return wire::ReadObjects::ARGUMENTS_EXCLUSIVE;
    default:
      return wire::ReadObjects::GET;
  }
}

class ViewClient final : public StoreClient {
 public:
  ViewClient(Endpoint& endpoint, std::shared_ptr<ArenaView> view, Executor post)
      : endpoint_(endpoint),
        raylet_(GetRayletId(GetNodeId(endpoint.self()))),
        view_(std::move(view)) {
    handlers_.push_back(
        endpoint.On<wire::StoreReply>([this](ProcessId from, wire::StoreReply& reply) {
          return from == raylet_ && Receive(reply);
        }));
    handlers_.push_back(
        endpoint.On<wire::PinConfirmed>([this](ProcessId from, const wire::PinConfirmed&) {
          if (from != raylet_ || unconfirmed_.empty()) return false;
          unconfirmed_.pop_front();
          return true;
        }));
    handlers_.push_back(endpoint.OnDown([this](ProcessId peer, const wire::DeathInfo&) {
      if (peer == raylet_) FailPendingRequests();
    }));
    view_->OnReleased([post = std::move(post), report = liveness_token_.BindWhileAlive([this] {
      ReportReleased();
    })] { post(report); });
  }

  ~ViewClient() override { view_->OnReleased(nullptr); }

  RequestId Create(std::uint64_t size, const std::string& site,
                   Callback<detail::WritableBytes> callback) override {
    const RequestId request = last_request_.Next();
    if (auto preallocated =
            endpoint_.IsDown(raylet_) ? std::nullopt : view_->TakePreallocated(size)) {
      claim_.set_blob(preallocated->buffer.sealed.blob);
      claim_.set_size(size);
      claim_.set_site(site);
      endpoint_.Send(
          raylet_, claim_,
          preallocated->remaining_count == 0 ? WakeupPolicy::kImmediate : WakeupPolicy::kDeferred);
      callback(std::move(preallocated->buffer));
      return request;
    }
    wire::CreateBuffer create;
    create.set_request(request.value);
    create.set_size(size);
    create.set_site(site);
    creates_.emplace(request, PendingCreate{size, std::move(callback)});
    SendRequest(create);
    return request;
  }

  void Fill(const detail::WritableBytes& buffer, const std::byte* from) const override {
    if (buffer.sealed.size == 0) return;
    const bool populate = NeedsPages(buffer);
    const auto fill = [&](std::size_t offset, std::size_t size) {
      if (populate) PopulatePages(buffer.data + offset, size);
      if (from != nullptr) {
        std::memcpy(buffer.data + offset, from + offset, size);
      } else {
        std::memset(buffer.data + offset, 0, size);
      }
    };
    ForEachPart(buffer.sealed.size, std::cref(fill));
  }

  void Prepare(const detail::WritableBytes& buffer) const override {
    if (!NeedsPages(buffer)) return;
    ForEachPart(buffer.sealed.size, [&](std::size_t offset, std::size_t size) {
      PopulatePages(buffer.data + offset, size);
    });
  }

  [[nodiscard]] bool Contains(const detail::SharedBytes& bytes) const override {
    return view_->Contains(bytes);
  }

  void Pin(wire::ObjectLocation& location, Blobs blobs) override {
    location.set_node(GetNodeId(raylet_).value);
    location.clear_blobs();
    location.clear_sizes();
    bool all_unsealed = true;
    for (const detail::SharedBytes& blob : blobs) {
      CHECK(Contains(blob));
      location.add_blobs(blob.blob);
      location.add_sizes(blob.size);
      all_unsealed &= view_->MarkPinned({blob.blob});
    }
    // The raylet retains an unsealed buffer until it receives the pin. Any other blob is retained
    // only while it is read, so keep reading it until PinConfirmed arrives.
    *pin_.mutable_location() = location;
    pin_.set_confirm(!all_unsealed);
    if (!all_unsealed && !endpoint_.IsDown(raylet_)) unconfirmed_.push_back(std::move(blobs));
    endpoint_.Send(raylet_, pin_,
                   all_unsealed ? WakeupPolicy::kDeferred : WakeupPolicy::kImmediate);
  }

  bool TryRead(const wire::ObjectLocation& location, Blobs& blobs) override {
    const auto sizes = std::span(location.sizes().data(), location.sizes().size());
    if (location.node() == GetNodeId(raylet_).value) {
      return ReadBlobs(std::span(location.blobs().data(), location.blobs().size()), sizes, blobs);
    }
    const auto copy = copies_.find(ToObjectKey(location));
    return copy != copies_.end() && ReadBlobs(copy->second, sizes, blobs);
  }

  RequestId Read(std::span<const wire::ObjectLocation* const> locations, ReadPurpose purpose,
                 const std::string& site, Callback<Blobs> callback) override {
    const RequestId request = last_request_.Next();
    PendingRead& read = reads_[request];
    read.callback = std::move(callback);
    read.message.set_request(request.value);
    read.message.set_purpose(ToWire(purpose));
    read.message.set_site(site);
    for (const wire::ObjectLocation* location : locations)
      *read.message.add_locations() = *location;
    SendRequest(read.message);
    return request;
  }

  [[nodiscard]] bool NeedsAdmission(std::uint64_t argument_bytes) const override {
    return argument_bytes > view_->GetMaxUnadmittedBytes();
  }

  void Finish(RequestId request) override {
    if (creates_.erase(request) + reads_.erase(request) + admitted_.erase(request) == 0) return;
    SendFinish(request, /*keep_admission=*/false);
  }

  void SetActivity(ClientActivity activity) override { view_->SetActivity(activity); }

  void SetRunningCallCount(std::uint32_t count) override { view_->SetRunningCallCount(count); }

  void SetOwnedObjects(std::uint64_t count) override { view_->SetOwnedObjects(count); }

 private:
  struct PendingCreate {
    std::uint64_t size;
    Callback<detail::WritableBytes> callback;
  };
  struct PendingRead {
    wire::ReadObjects message;
    Callback<Blobs> callback;
  };

  [[nodiscard]] bool NeedsPages(const detail::WritableBytes& buffer) const {
    return buffer.sealed.size >= kMinPopulateBytes && view_->MarkTouched(buffer);
  }

  // Appends all of the blobs, or none.
  bool ReadBlobs(std::span<const std::uint64_t> ids, std::span<const std::uint64_t> sizes,
                 Blobs& blobs) {
    if (ids.size() != sizes.size()) return false;
    const std::size_t before = blobs.size();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      auto bytes = view_->Read({ids[i]}, sizes[i]);
      if (!bytes) {
        blobs.resize(before);
        return false;
      }
      blobs.push_back(*std::move(bytes));
    }
    return true;
  }

  template <class Request>
  void SendRequest(const Request& request) {
    if (endpoint_.IsDown(raylet_)) return endpoint_.Defer([this] { FailPendingRequests(); });
    ReportReleased();  // first, since the releases may free enough space
    endpoint_.Send(raylet_, request);
  }

  void SendFinish(RequestId request, bool keep_admission) {
    wire::FinishRequest finish;
    finish.set_request(request.value);
    finish.set_keep_admission(keep_admission);
    endpoint_.Send(raylet_, finish);
  }

  void ReportReleased() {
    const ArenaView::ReleasedBlobs released = view_->TakeReleased();
    if (released.empty()) return;
    wire::ReleaseBuffers message;
    for (const BlobId blob : released.watched) message.add_watched(blob.value);
    for (const BlobId blob : released.abandoned) message.add_abandoned(blob.value);
    endpoint_.Send(raylet_, message);
  }

  static StoreError ToStoreError(wire::StoreReply& reply) {
    return {std::move(*reply.mutable_failure()), reply.contended(), reply.failed_index()};
  }

  // A reply to a cancelled request is dropped. If it carries a buffer, the buffer is released.
  bool Receive(wire::StoreReply& reply) {
    const RequestId request{reply.request()};
    if (auto create = creates_.extract(request)) return Complete(create.mapped(), reply);
    if (auto read = reads_.extract(request)) return Complete(read.mapped(), reply);
    if (reply.is_unsealed()) AbandonBuffer(reply);
    return true;
  }

  void AbandonBuffer(const wire::StoreReply& reply) {
    wire::ReleaseBuffers message;
    *message.mutable_abandoned() = reply.blobs();
    endpoint_.Send(raylet_, message);
  }

  // Fails a request whose granted blobs are unreadable. Returns false if the reply was invalid.
  template <class T>
  bool FailToMap(const Callback<T>& callback) {
    const absl::Status error = view_->TakeMappingError();
    if (error.ok()) {
      callback(MakeConnectionError());
      return false;
    }
    callback(StoreError{MakeErrorInfo(
        wire::ERROR_STORE_FULL,
        absl::StrCat("This process cannot access the object store: ", error.message(),
                     ". Raise that limit, or lower object_store_bytes (--object-store-memory for "
                     "tenure start)."))});
    return true;
  }

  bool Complete(PendingCreate& create, wire::StoreReply& reply) {
    if (reply.has_failure()) {
      create.callback(ToStoreError(reply));
    } else if (auto buffer = reply.blobs_size() == 1
                                 ? view_->OpenBuffer({reply.blobs(0)}, create.size)
                                 : std::nullopt) {
      create.callback(*std::move(buffer));
    } else {
      AbandonBuffer(reply);
      return FailToMap<detail::WritableBytes>(create.callback);
    }
    return true;
  }

  bool Complete(PendingRead& read, wire::StoreReply& reply) {
    if (reply.has_failure()) {
      read.callback(ToStoreError(reply));
      return true;
    }
    Blobs blobs;
    blobs.reserve(reply.blobs_size());
    std::span<const std::uint64_t> rest(reply.blobs().data(), reply.blobs().size());
    for (const wire::ObjectLocation& location : read.message.locations()) {
      const auto sizes = std::span(location.sizes().data(), location.sizes().size());
      const auto ids = rest.first(std::min(sizes.size(), rest.size()));
      if (!ReadBlobs(ids, sizes, blobs)) {
        SendFinish({reply.request()}, /*keep_admission=*/false);
        return FailToMap<Blobs>(read.callback);
      }
      rest = rest.subspan(ids.size());
      if (location.node() == GetNodeId(raylet_).value) continue;
      if (copies_.size() >= kMaxCachedCopies) copies_.clear();
      copies_[ToObjectKey(location)].assign(ids.begin(), ids.end());
    }
    const RequestId request{reply.request()};
    const bool admitted = read.message.purpose() != wire::ReadObjects::GET;
    if (admitted) admitted_.insert(request);
    SendFinish(request, admitted);
    read.callback(std::move(blobs));
    return true;
  }

  static StoreError MakeConnectionError() {
    return {MakeErrorInfo(wire::ERROR_CONNECTION,
                          "Lost the connection to the local raylet, which hosts the object store. "
                          "See the raylet's log in the run directory.")};
  }

  // Extracts one request at a time, since a callback may cancel the others.
  void FailPendingRequests() {
    unconfirmed_.clear();
    while (!creates_.empty())
      creates_.extract(creates_.begin()).mapped().callback(MakeConnectionError());
    while (!reads_.empty()) reads_.extract(reads_.begin()).mapped().callback(MakeConnectionError());
  }

  Endpoint& endpoint_;
  ProcessId raylet_;
  std::shared_ptr<ArenaView> view_;
  LivenessToken liveness_token_;

  // PendingRequests does not fit: the reply to a cancelled Create must still be handled.
  RequestId last_request_;
  std::map<RequestId, PendingCreate> creates_;
  std::map<RequestId, PendingRead> reads_;
  absl::flat_hash_set<RequestId> admitted_;
  std::deque<Blobs> unconfirmed_;
  // Caches the local blob IDs of secondary copies, so that a repeated read needs no message.
  absl::flat_hash_map<ObjectKey, std::vector<std::uint64_t>> copies_;

  // Reused, so that a Put does not allocate messages.
  wire::ClaimPreallocatedBuffer claim_;
  wire::PinObject pin_;

  std::vector<HandlerRegistration> handlers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StoreClient>> StoreClient::Attach(Endpoint& endpoint,
                                                                 std::vector<Fd> descriptors,
                                                                 Executor post) {
  TENURE_ASSIGN_OR_RETURN(view, ArenaView::Map(std::move(descriptors)));
  return CreateWithView(endpoint, std::move(view), std::move(post));
}

std::unique_ptr<StoreClient> StoreClient::CreateWithView(Endpoint& endpoint,
                                                         std::shared_ptr<ArenaView> view,
                                                         Executor post) {
  return std::make_unique<ViewClient>(endpoint, std::move(view), std::move(post));
}

}  // namespace tenure
