#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <memory>
#include <string>

#include "common/types/task_ids.h"
#include "core_worker/ownership/object_entry.h"
#include "proto/task.pb.h"

namespace tenure {

// The objects that a task retains while it may still run. They share one ScopedRefs, so that a task
// with few inputs allocates nothing; the same locking rule applies.
class TaskInputs {
 public:
  // Adds no references until Build.
  class Builder {
   public:
    // `argument_refs` are nested in the serialized arguments and are passed by reference.
    // `dependencies` must be ready before the task is sent, and are passed by value.
    Builder(RefSpan argument_refs, RefSpan dependencies)
        : argument_refs_(argument_refs), dependencies_(dependencies) {}

    // The object that has the serialized arguments, if they are too large to be sent inline.
    void SetStoredArguments(ObjectEntry& arguments) { stored_arguments_ = &arguments; }
    // The target of an ACTOR_TASK.
    void SetActor(ObjectEntry& actor) { actor_ = &actor; }

    // The group in which a normal task or a constructor runs.
    void SetPlacementGroup(ObjectEntry& group) { placement_group_ = &group; }
    // These must be ready before the task is first sent, and are not sent with it.
    void SetAfterRefs(RefSpan refs) { after_refs_ = refs; }

    // Adds a kSubmitted reference to each input.
    [[nodiscard]] TaskInputs Build() const {
      if (stored_arguments_ != nullptr || placement_group_ != nullptr || !argument_refs_.empty() ||
          !dependencies_.empty() || !after_refs_.empty()) {
        return BuildList();
      }
      // Most small calls have no other input, and gathering a list is measurable there.
      return actor_ != nullptr ? TaskInputs(*actor_) : TaskInputs();
    }

   private:
    [[nodiscard]] TaskInputs BuildList() const {
      absl::InlinedVector<detail::RefState*, 8> refs;
      for (detail::RefState* ref : argument_refs_) refs.push_back(ref);
      for (detail::RefState* ref : dependencies_) refs.push_back(ref);
      if (stored_arguments_ != nullptr) refs.push_back(stored_arguments_);
      for (detail::RefState* ref : after_refs_) refs.push_back(ref);
      if (actor_ != nullptr) refs.push_back(actor_);
      if (placement_group_ != nullptr) refs.push_back(placement_group_);
      TaskInputs inputs;
      inputs.has_placement_group_ = placement_group_ != nullptr;
      inputs.refs_ = ScopedRefs(RefKind::kSubmitted, {refs.data(), refs.size()});
      inputs.argument_ref_count_ = static_cast<std::uint32_t>(argument_refs_.size());
      inputs.dependency_count_ = static_cast<std::uint32_t>(dependencies_.size());
      inputs.after_ref_count_ = static_cast<std::uint32_t>(after_refs_.size());
      inputs.has_stored_arguments_ = stored_arguments_ != nullptr;
      inputs.has_actor_ = actor_ != nullptr;
      return inputs;
    }

    RefSpan argument_refs_;
    RefSpan dependencies_;
    RefSpan after_refs_;
    ObjectEntry* stored_arguments_ = nullptr;
    ObjectEntry* actor_ = nullptr;
    ObjectEntry* placement_group_ = nullptr;
  };

  // NOLINTNEXTLINE(modernize-use-equals-default): TaskInputs() would zero the storage first
  TaskInputs() {}

  [[nodiscard]] RefSpan all() const { return refs_.refs(); }
  [[nodiscard]] RefSpan argument_refs() const { return all().first(argument_ref_count_); }
  [[nodiscard]] RefSpan dependencies() const {
    return all().subspan(argument_ref_count_, dependency_count_);
  }
  // The objects whose values are sent with the task: the dependencies and the stored arguments.
  [[nodiscard]] RefSpan required_values() const {
    return all().subspan(argument_ref_count_, dependency_count_ + (has_stored_arguments_ ? 1 : 0));
  }
  // The objects that the task waits for: required_values(), and the refs of After.
  [[nodiscard]] RefSpan prerequisites() const {
    return all().subspan(argument_ref_count_, required_values().size() + after_ref_count_);
  }
  [[nodiscard]] bool has_after_refs() const { return after_ref_count_ != 0; }
  // Each is null unless it was set.
  [[nodiscard]] ObjectEntry* stored_arguments() const {
    return has_stored_arguments_ ? &ToEntry(required_values().back()) : nullptr;
  }
  [[nodiscard]] ObjectEntry* actor() const { return has_actor_ ? &ToEntry(all().back()) : nullptr; }
  [[nodiscard]] ObjectEntry* placement_group() const {
    return has_placement_group_ ? &ToEntry(all().back()) : nullptr;
  }

  // Replaces the references with ones of `kind`.
  void SetRefKind(RefKind kind) { refs_ = ScopedRefs(kind, all()); }

  void ReleaseAfterRefs() {
    Builder builder(argument_refs(), dependencies());
    if (has_stored_arguments_) builder.SetStoredArguments(*stored_arguments());
    if (has_actor_) builder.SetActor(*actor());
    if (has_placement_group_) builder.SetPlacementGroup(*placement_group());
    *this = builder.Build();
  }
  // These two require a placement group.
  void ReleasePlacementGroup() {
    refs_ = ScopedRefs(RefKind::kSubmitted, all().first(all().size() - 1));
    has_placement_group_ = false;
  }
  void ReleaseAllButPlacementGroup() {
    Builder builder({}, {});
    builder.SetPlacementGroup(*placement_group());
    *this = builder.Build();
  }

 private:
  explicit TaskInputs(ObjectEntry& actor) : refs_(RefKind::kSubmitted, actor), has_actor_(true) {}

  ScopedRefs refs_;  // argument refs, dependencies, stored arguments, after refs, actor or group
  std::uint32_t argument_ref_count_ = 0;
  std::uint32_t dependency_count_ = 0;
  std::uint32_t after_ref_count_ = 0;
  bool has_stored_arguments_ = false;
  bool has_actor_ = false;
  bool has_placement_group_ = false;
};

// What the user submitted.
struct TaskSpec {
  // The heap memory of `payload` and `options`.
  [[nodiscard]] std::size_t EstimateHeapBytes() const {
    return payload.size() + (options ? sizeof(*options) + options->ByteSizeLong() : 0);
  }

  wire::TaskType kind = wire::NORMAL_TASK;
  FunctionId function;
  CallSiteId site;
  std::uint32_t return_count = 0;        // the n of Returns(n), or 0 for a single unsplit result
  std::uint32_t depth = 0;               // in the task tree
  std::uint32_t concurrency = 0;         // of the actor, for an ACTOR_CREATION_TASK
  std::uint32_t max_buffered_items = 0;  // nonzero if the function is a generator
  std::uint32_t concurrency_group = 0;   // of an ACTOR_TASK
  bool uses_cpus = false;
  bool is_async = false;      // as in PushTaskRequest
  ObjectId parent_task_id{};  // the task that submitted this one; zero if a driver did
  std::string payload;        // the serialized arguments, unless they are stored
  TaskInputs inputs;
  std::unique_ptr<const wire::CallOptions> options;  // null if none is set
};

}  // namespace tenure
