#pragma once

#include <nanobind/nanobind.h>

namespace tenure::python {

// Defines what tenure/_bootstrap.py and tenure/cluster_utils.py call.
void BindBootstrap(nanobind::module_& module);

}  // namespace tenure::python
