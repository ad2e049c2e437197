#include "core_worker/ownership/unread_error_tracker.h"

#include <string>

#include "common/util/logging.h"

namespace tenure {

UnreadErrorTracker::UnreadErrorTracker(Endpoint& endpoint, ReferenceCounter& reference_counter,
                                       WarningReporter& warning_reporter)
    : endpoint_(endpoint),
      reference_counter_(reference_counter),
      warning_reporter_(warning_reporter) {
  handlers_.push_back(
      endpoint.On<wire::MarkErrorRead>([this](ProcessId, const wire::MarkErrorRead& message) {
        if (ObjectEntry* entry = reference_counter_.FindOwned(message.sequence())) {
          MarkErrorRead(*entry);
        }
      }));
}

void UnreadErrorTracker::TrackError(const ErrorPtr& error, CallSiteId site) {
  if (!is_tracking_) return;
  if (error->intentional()) return;
  const auto record = records_.find(error.get());
  if (record == records_.end()) {
    ReportError(*error, site);
  } else if (record->second.status == Status::kUntracked) {
    record->second.status = Status::kUnread;
    record->second.site = site;
  }
}

void UnreadErrorTracker::MarkErrorRead(ObjectEntry& entry) {
  if (const ErrorPtr* error = entry.error()) records_.at(error->get()).status = Status::kRead;
  MarkErrorPropagated(entry);
  entry.error_read_ = true;
}

void UnreadErrorTracker::MarkErrorPropagated(ObjectEntry& entry) {
  if (entry.is_owned() || entry.error_read_) return;
  entry.error_read_ = true;
  // Precedes the ref-removed event on the link, so the owner still has the entry.
  wire::MarkErrorRead message;
  message.set_sequence(entry.id.sequence);
  endpoint_.Send(GetOwnerId(entry.id), message);
}

void UnreadErrorTracker::OnErrorRemoved(const ErrorPtr& error) {
  const auto found = records_.find(error.get());
  DCHECK(found != records_.end());
  Record& record = found->second;
  if (--record.entry_count != 0) return;
  if (record.status == Status::kUnread) ReportError(*error, record.site);
  records_.erase(found);
}

void UnreadErrorTracker::ReportRemainingErrors() {
  for (auto& [error, record] : records_) {
    if (record.status != Status::kUnread) continue;
    record.status = Status::kRead;
    ReportError(*error, record.site);
  }
}

void UnreadErrorTracker::ReportError(const wire::ErrorInfo& error, CallSiteId site) {
  warning_reporter_.Warn(reference_counter_.sites().GetText(site),
                         "Unread error (no Get received it): " + error.message());
}

}  // namespace tenure
