#pragma once

// Reads the dataclasses in which the Python layer has resolved a user's options.

#include <tenure/detail/backend.h>

#include <vector>

#include "python/src/interpreter.h"

namespace tenure::python {

// `requirements` is a list of tenure._scheduling.LabelRequirement.
std::vector<detail::LabelRequirement> ToLabelRequirements(nb::handle requirements);
// `call` is a tenure._calls.CallOptions, and `scheduling` a tenure._scheduling.Scheduling.
detail::TaskOptions ToTaskOptions(nb::handle call, nb::handle scheduling);
detail::MethodOptions ToMethodOptions(nb::handle call);
// `creation` is a tenure.actor._CreationOptions.
detail::ActorOptions ToActorOptions(nb::handle creation);

}  // namespace tenure::python
