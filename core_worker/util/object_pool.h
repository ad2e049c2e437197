#pragma once

#include <sanitizer/asan_interface.h>

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace tenure {

// A free list for objects of type T. Entries and tasks are created and destroyed in bursts of
// thousands, which overflows malloc's thread cache. An object from Create may also be destroyed
// with `delete`. Not thread-safe.
template <class T>
class ObjectPool {
 public:
  ObjectPool() = default;
  ObjectPool(const ObjectPool&) = delete;
  ObjectPool& operator=(const ObjectPool&) = delete;
  ~ObjectPool() {
    while (!free_list_.empty()) ::operator delete(PopFreeBlock());
  }

  template <class... Args>
  T* Create(Args&&... arguments) {
    void* memory = free_list_.empty() ? ::operator new(sizeof(T)) : PopFreeBlock();
    if constexpr (sizeof...(Args) == 0) {
      return new (memory) T;  // T() would zero-initialize the object first
    } else {
      return new (memory) T(std::forward<Args>(arguments)...);
    }
  }

  void Destroy(T* object) {
    if (free_list_.size() == kMaxFreeListBytes / sizeof(T)) {
      delete object;
      return;
    }
    object->~T();
    ASAN_POISON_MEMORY_REGION(object, sizeof(T));
    free_list_.push_back(object);
  }

 private:
  static constexpr std::size_t kMaxFreeListBytes = std::size_t{2} << 20;

  void* PopFreeBlock() {
    void* memory = free_list_.back();
    free_list_.pop_back();
    ASAN_UNPOISON_MEMORY_REGION(memory, sizeof(T));
    return memory;
  }

  std::vector<void*> free_list_;
};

}  // namespace tenure
