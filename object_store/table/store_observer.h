#pragma once

#include <cstdint>

#include "object_store/shared/types.h"

namespace tenure {

class StoredObject;

// Receives store events after they happen, for the memory tools. It must not modify the store.
class StoreObserver {
 public:
  enum class SpillDirection : std::uint8_t { kToDisk, kFromDisk };

  virtual void OnObjectAdded(const ObjectKey& key, const StoredObject& object) = 0;
  // The object's blobs may be free, but their slots have not been reused.
  virtual void OnEvicted(const ObjectKey& key, const StoredObject& object) = 0;
  virtual void OnBlobMoved(Slot slot, SpillDirection direction) = 0;

 protected:
  ~StoreObserver() = default;
};

}  // namespace tenure
