#pragma once

// Resource names and fixed-point quantities, shared by lease holders and raylets.

#include <cmath>
#include <cstdint>
#include <map>
#include <string>

namespace tenure {

inline constexpr const char* kCpu = "CPU";
inline constexpr const char* kGpu = "GPU";
inline constexpr const char* kMemory = "memory";  // in bytes
// Each node has one unit of "node:" followed by its IP address. The tools do not list it.
inline constexpr const char* kNodeResourcePrefix = "node:";

// A fixed-point amount of a resource, in units of 1 / kResourceScale, so that sums are exact.
using ResourceQuantity = std::int64_t;
inline constexpr ResourceQuantity kResourceScale = 10'000;
// The largest amount that a user may give, before scaling.
inline constexpr double kMaxResourceUnits = 1e14;

// Quantities by resource name. An absent name has the quantity zero.
using ResourceSet = std::map<std::string, ResourceQuantity>;

constexpr double ToResourceUnits(ResourceQuantity quantity) {
  return static_cast<double>(quantity) / kResourceScale;
}

// Converts `units`, from 0 to kMaxResourceUnits. It rounds down, so that demands whose exact sum
// fits a capacity still fit after conversion, such as six of 1.0 / 6.
inline ResourceQuantity ToResourceQuantity(double units) {
  // Binary representation error must not cost a step: 0.57 * 10000 is 5699.999999999999.
  constexpr double kTolerance = 1e-5;
  return static_cast<ResourceQuantity>(std::floor((units * kResourceScale) + kTolerance));
}

}  // namespace tenure
