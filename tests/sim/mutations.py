"""For each rule of the ownership protocol, the patches that remove it: (path, old text, new text).

All the patches are compiled into one simulator. In a patch, MUTATED is an expression that is true
only when its rule is the one being removed. Patched files are compiled without access control.
"""

ACTOR_MANAGER = "core_worker/actors/actor_manager.cc"
BORROWER_PROTOCOL = "core_worker/ownership/borrower_protocol.cc"
NAME_CLIENT = "core_worker/naming/name_client.cc"
OBJECT_CLONER = "core_worker/keeper/object_cloner.cc"
OBJECT_DIRECTORY = "core_worker/ownership/object_directory.cc"
PUBSUB = "common/rpc/pubsub.cc"
REFERENCE_COUNTER = "core_worker/ownership/reference_counter.cc"
REPLY_HANDLER = "core_worker/task_submission/task_reply_handler.cc"
REPLY_SENDER = "core_worker/task_execution/task_reply_sender.cc"
TASK_MANAGER = "core_worker/task_submission/task_manager.cc"
TASK_RECEIVER = "core_worker/task_execution/task_receiver.cc"


def insert_before(path, anchor, statements):
    return (path, anchor, f"if (MUTATED) {{ {statements} }}\n{anchor}")


def skip_statement(path, statement):
    return (path, statement, f"{{ if (!MUTATED) {statement} }}")


def replace_expression(path, expression, replacement):
    return (path, expression, f"(MUTATED ? ({replacement}) : ({expression}))")


def release_borrow(entry):
    count = f"{entry}.GetBorrowerState().registration_count"
    return f"""if (!{entry}.is_owned() && {count} != 0)
      pubsub_.PublishTo(wire::CHANNEL_REF_REMOVED, GetOwnerId({entry}.id),
                        {{{entry}.id.sequence, std::exchange({count}, 0)}});"""


MUTATIONS = {
    # The sender of a ref retains it until the receiver is registered as a borrower.
    "caller-retains-until-reply": [
        insert_before(
            TASK_MANAGER,
            "  endpoint_.Send(worker, message_, ",
            """if (task.kind == wire::ACTOR_TASK && task.inputs.required_values().empty()) {
              TaskInputs::Builder only_actor({}, {});
              only_actor.SetActor(*task.inputs.actor());
              task.inputs = only_actor.Build();
            }""",
        )
    ],
    "executor-retains-until-ack": [
        (REPLY_SENDER, "if (is_foreign ||", "if ((is_foreign && !MUTATED) ||")
    ],
    "value-retains-its-refs": [
        insert_before(
            OBJECT_DIRECTORY,
            "    if (value->location) *packed.mutable_location()",
            f"""for (auto* ref : value->refs.refs()) if (entry.is_owned() && ref->handles == 0)
              {release_borrow("ToEntry(ref)")}""",
        )
    ],
    "reader-retains-the-value": [
        insert_before(
            OBJECT_DIRECTORY,
            "  borrower_protocol_.RegisterBorrowsAsync(",
            f"""if (shared && !borrower_protocol_.AreAllRegistered((*shared)->refs.refs()))
              {release_borrow("(*entry)")}""",
        )
    ],
    # User code sees a ref only after its process is registered.
    "arguments-wait-for-registration": [
        (TASK_RECEIVER, "const bool registered = ", "const bool registered = MUTATED || ")
    ],
    "results-wait-for-registration": [
        insert_before(REPLY_HANDLER, "  borrower_protocol_.RegisterBorrowsAsync(", "refs.clear();")
    ],
    "values-wait-for-registration": [
        (OBJECT_DIRECTORY, "shared != nullptr ? ", "shared != nullptr && !MUTATED ? ")
    ],
    "owner-registers-as-it-sends": [
        skip_statement(BORROWER_PROTOCOL, "reference_counter_.AddBorrower(entry, to);")
    ],
    # A freed ref fails the whole message.
    "freed-ref-fails-the-message": [
        replace_expression(BORROWER_PROTOCOL, "AreAllRegistered(waiter->refs.refs())", "true")
    ],
    "failed-message-releases-other-borrows": [
        (
            BORROWER_PROTOCOL,
            "++ToEntry(ref).GetBorrowerState().registration_count;",
            "ToEntry(ref).GetBorrowerState().registration_count +="
            " !MUTATED || reply.freed().empty();",
        )
    ],
    "dead-owners-ref-is-delivered": [
        replace_expression(BORROWER_PROTOCOL, "endpoint_.IsDown(GetOwnerId(entry.id))", "false")
    ],
    # The details that those three rules depend on.
    "discarded-table-counts-its-registrations": [
        insert_before(
            OBJECT_DIRECTORY,
            "  std::optional<ObjectValue> value = UnpackValue(",
            "if (entry == nullptr) return;",
        )
    ],
    "owner-checks-its-own-ref": [
        insert_before(
            BORROWER_PROTOCOL,
            "  return entry.is_owned() ||",
            "if (GetOwnerId(entry.id) == endpoint_.self()) return true;",
        )
    ],
    "forwarded-ref-carries-no-registration": [
        replace_expression(
            BORROWER_PROTOCOL,
            "GetOwnerId(id) == from && from != endpoint_.self()",
            "!entry.is_owned()",
        )
    ],
    "release-subtracts": [
        replace_expression(REFERENCE_COUNTER, "*count > released_count", "false")
    ],
    "no-release-replaces-another": [
        insert_before(
            PUBSUB,
            "  events.add_sequences(topic.sequence);",
            """if (channel == wire::CHANNEL_REF_REMOVED &&
                std::ranges::count(events.sequences(), topic.sequence) != 0) return;""",
        )
    ],
    "death-releases-borrows-by-the-peer": [
        insert_before(REFERENCE_COUNTER, "  Peer& borrower = GetPeer(peer);", "return;")
    ],
    "death-releases-refs-retained-for-the-peer": [
        insert_before(REPLY_SENDER, "  unacked_refs_.erase(unacked_refs_.lower_bound(", "return;")
    ],
    "dead-peer-is-never-registered": [
        replace_expression(REFERENCE_COUNTER, "endpoint_.IsDown(borrower)", "false"),
        replace_expression(REPLY_SENDER, "endpoint_.IsDown(task->caller)", "false"),
    ],
    "actor-ends-out-of-scope": [
        insert_before(
            ACTOR_MANAGER,
            "  ended.mapped()->ReleaseResources(",
            "if (!task_manager_.FindTask({actor.id.sequence}) && ended.mapped().release()) return;",
        )
    ],
    # How objects outlive their creator.
    "owner-lingers": [
        insert_before(REFERENCE_COUNTER, "  sweep_queue_.clear();", "borrow_count_ = 0;")
    ],
    "caller-pins-before-it-acknowledges": [
        insert_before(
            REPLY_HANDLER,
            "  std::vector<detail::RefState*> refs;",
            """if (pending_reply->ack_id != 0 && !pending_reply->transferred.empty()) {
              wire::ReplyAck early_ack;
              early_ack.set_ack_id(std::exchange(pending_reply->ack_id, 0));
              endpoint_.Send(pending_reply->executor, early_ack);
            }""",
        )
    ],
    "executor-retains-its-pin": [skip_statement(REPLY_SENDER, "retained.push_back(entry);")],
    "failed-pin-rejects-the-reply": [
        (REPLY_HANDLER, "(*pending_reply, !error)", "(*pending_reply, MUTATED || !error)")
    ],
    "publish-copies-nested-values": [
        (
            OBJECT_CLONER,
            "if (node.original[0].is_owned() ||",
            "if ((MUTATED && std::ranges::count(roots.refs(), &node.original[0]) == 0) ||"
            " node.original[0].is_owned() ||",
        )
    ],
    "name-of-a-freed-object-is-not-found": [
        (NAME_CLIENT, "registered && !endpoint_", "(MUTATED || registered) && !endpoint_")
    ],
}
