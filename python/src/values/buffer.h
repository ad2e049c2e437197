#pragma once

#include <tenure/detail/shared_bytes.h>

#include <cstddef>
#include <span>

#include "python/src/interpreter.h"

namespace tenure::python {

// Returns an object that exports `view`, which is part of `owner`, through the buffer protocol. It
// is read-only, and keeps `owner` in memory.
nb::object WrapBytes(const detail::SharedBytes& owner, std::span<const std::byte> view);

// Returns the blob of the store that is exactly `view`, if a wrapped object is reading it. Such a
// blob joins another value without a copy.
const detail::SharedBytes* FindWrappedBlob(std::span<const std::byte> view);

void BindBuffer(nb::module_& module);

}  // namespace tenure::python
