#pragma once

#include <tenure/call_site.h>

#include <cstdint>

#include "python/src/interpreter.h"

namespace tenure::python {

// The line of the innermost Python frame outside the tenure package. Needs the GIL.
CallSite GetCallerSite();
// Interns `file`, which is a str. Needs the GIL.
CallSite MakeCallSite(nb::handle file, std::uint32_t line);

}  // namespace tenure::python
