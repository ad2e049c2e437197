#pragma once

// The tasks and actors that many scenarios share.

#include <tenure/tenure.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <vector>

#include "tests/support/scenario/wait_utils.h"
#include "tests/support/tasks/data.h"
#include "tests/support/tasks/file_barrier.h"

namespace tenure::scenarios {

inline int Echo(int value) { return value; }
inline int GetPid() { return getpid(); }

inline int EchoAfter(const FileBarrier& barrier, int value) {
  barrier.ArriveAndWait();
  return value;
}

inline Data MakeDataAfter(const FileBarrier& barrier, int seed, std::size_t size) {
  barrier.ArriveAndWait();
  return MakeData(seed, size);
}

// Takes the value as a dependency.
inline int GetSeedAfter(const FileBarrier& barrier, const Data& data) {
  barrier.ArriveAndWait();
  return GetSeed(data);
}

// Borrows the ref.
inline int ReadAfter(const FileBarrier& barrier, const DataRef& ref) {
  barrier.ArriveAndWait();
  return ReadSeed(ref);
}

// An actor that retains the refs and arrays passed to it.
class RefHolder {
 public:
  RefHolder() = default;
  explicit RefHolder(const DataRef& ref) : refs_{ref} {}

  void RetainRef(const DataRef& ref) { refs_.push_back(ref); }
  void RetainContainer(const ObjectRef<RefContainer>& container) {
    containers_.push_back(container);
  }
  void RetainArray(const Data& data) { arrays_.push_back(data); }
  // Follows the first nested container at each level, and retains the first ref of the innermost.
  void RetainInnermost(const ObjectRef<RefContainer>& outer);

  // These retain a ref to the object that they create, and so remain its owner.
  DataRef PutAndRetain(int seed, std::size_t size) {
    return refs_.emplace_back(PutData(seed, size));
  }
  ObjectRef<RefContainer> PutAndRetainContainer(const RefContainer& container) {
    return containers_.emplace_back(Put(container));
  }

  int ReadOnce(const DataRef& ref) { return ReadSeed(ref); }
  std::vector<int> ReadRefs() { return ReadSeeds(refs_); }
  std::vector<int> ReadArrays() { return GetSeeds(arrays_); }
  Data MakeObject(int seed, std::size_t size) { return MakeData(seed, size); }

  void DropOne() { refs_.pop_back(); }
  void DropAll() { *this = {}; }

  int GetPid() { return getpid(); }
  int WaitAtBarrier(const FileBarrier& barrier) { return EchoAfter(barrier, 0); }

 private:
  std::vector<DataRef> refs_;
  std::vector<ObjectRef<RefContainer>> containers_;
  std::vector<Data> arrays_;
};

// An actor whose state shows which calls ran.
class Counter {
 public:
  int Next() { return ++count_; }
  int GetPid() { return getpid(); }
  [[nodiscard]] int WaitAtBarrier(const FileBarrier& barrier) const {
    return EchoAfter(barrier, count_);
  }

 private:
  int count_ = 0;
};

// An actor whose constructor depends on a value.
class Model {
 public:
  explicit Model(const Data& weights) : seed_(GetSeed(weights)) {}
  [[nodiscard]] int Seed() const { return seed_; }

 private:
  int seed_;
};

// Calls a method and waits for its result.
template <auto Method, class Class, class... Args>
auto CallMethod(const ActorHandle<Class>& actor, const Args&... args) {
  return Await(actor.template Task<Method>().Remote(args...));
}

// Runs a task and waits for its result.
template <auto Function, class... Args>
auto RunTask(const Args&... args) {
  return Await(Task<Function>().Remote(args...));
}

// An actor call that blocks until Unblock: a pending ref that uses no CPU resource.
class BlockedCall {
 public:
  BlockedCall();

  // Resolves to zero.
  [[nodiscard]] const ObjectRef<int>& ref() const { return ref_; }
  // Also drops the ref, so that it is no longer counted as an object.
  void Unblock();

 private:
  FileBarrier barrier_ = FileBarrier::Create();
  ObjectRef<int> ref_;
};

// Counts the OnFreed calls of one object.
class FreeCounter {
 public:
  template <class T>
  explicit FreeCounter(const ObjectRef<T>& ref) {
    OnFreed(ref, [count = count_] { ++*count; });
  }

  [[nodiscard]] int count() const { return *count_; }

 private:
  std::shared_ptr<std::atomic<int>> count_ = std::make_shared<std::atomic<int>>(0);
};

// Whether GetActor finds the name.
template <class Class>
bool IsNamed(std::string_view name) {
  try {
    static_cast<void>(GetActor<Class>(name));
    return true;
  } catch (const NotFoundError&) {
    return false;
  }
}

}  // namespace tenure::scenarios
