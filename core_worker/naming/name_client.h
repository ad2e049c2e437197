#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/rpc/pending_requests.h"
#include "core_worker/ownership/borrower_protocol.h"
#include "proto/names.pb.h"

namespace tenure {

// The client of the GCS's name table, for named actors and published objects. Only an object's
// owner knows whether it is still alive, so a binding is valid only once this process has
// registered as a borrower of the bound object.
class NameClient {
 public:
  struct Name {
    wire::NameSpace space;
    std::string text;
    std::string name_space{};  // empty for the shared one
  };
  struct LookupResult {
    ScopedRefs object;
    std::string type;
    ErrorPtr error;  // the name is not bound, or the GCS is unreachable
  };
  struct ListResult {
    std::vector<wire::ScopedName> names;
    ErrorPtr error;
  };
  enum class ConflictPolicy : std::uint8_t {
    kFail,
    kReplace,
    // Like kReplace, but the owner of the bound object performs the swap. So that owner always
    // learns that it has lost the name, even if this process dies.
    kTakeOver,
  };

  NameClient(Endpoint& endpoint, BorrowerProtocol& borrower_protocol);

  // `handler` is called with an object of this process whose name has been taken over.
  void SetNameLostHandler(std::function<void(ObjectId)> handler) {
    on_name_lost_ = std::move(handler);
  }

  void LookUpName(const Name& name, CallSiteId site, std::function<void(LookupResult)> done);
  // `done` receives null once `name` is bound to `object`. `conflict_policy` applies if the name is
  // bound to another live object.
  void BindName(const Name& name, ObjectId object, const std::string& type,
                ConflictPolicy conflict_policy, const std::function<void(ErrorPtr)>& done);
  // BindName with kFail. If a live object has the name, the result has it as well as an error.
  void TryBindName(const Name& name, ObjectId object, const std::string& type,
                   const std::function<void(LookupResult)>& done);
  // Does nothing unless `name` is still bound to `object`.
  void UnbindName(const Name& name, ObjectId object, std::function<void()> done = nullptr);

  // The names of `space` in `name_space`, or in every namespace, sorted by namespace and name.
  void ListNames(wire::NameSpace space, const std::optional<std::string>& name_space,
                 const std::function<void(ListResult)>& done);

  static ErrorPtr MakeNotFoundError(const Name& name);

 private:
  using ReplyCallback = std::function<void(const wire::Binding* binding, ErrorPtr error)>;

  void SendRequest(wire::NameRequest request, ReplyCallback callback);
  // Has the owner of `swap.expected` send it, unless that owner is dead.
  void SendThroughOwner(const wire::NameRequest& swap, const ReplyCallback& callback);
  void OnTakeOverRequest(ProcessId from, const wire::TakeOverNameRequest& request);
  // `current` and `error` are the GCS's reply about `name`, which `object` had.
  void CheckNameLost(const Name& name, ObjectId object, const wire::Binding* current,
                     const ErrorPtr& error);
  void ListRemainingNames(wire::NameRequest request, const std::shared_ptr<ListResult>& result,
                          const std::function<void(ListResult)>& done);
  void LookUpExcluding(const Name& name, CallSiteId site, ObjectId excluded,
                       std::function<void(LookupResult)> done);
  void CompareAndSwap(const wire::NameRequest& request, ConflictPolicy conflict_policy,
                      const std::function<void(LookupResult)>& done);
  void BorrowObject(const wire::Binding& binding, CallSiteId site,
                    std::function<void(ScopedRefs)> done);

  Endpoint& endpoint_;
  BorrowerProtocol& borrower_protocol_;
  PendingRequests<wire::NameReply> requests_;
  std::function<void(ObjectId)> on_name_lost_;
  // The objects whose kTakeOver is in progress, except those that have already lost the name again.
  std::set<ObjectId> taking_over_;
  HandlerRegistration takeover_handler_;
};

}  // namespace tenure
