#pragma once

// The whole public API.

#if __cplusplus < 202002L
#error "tenure: this library needs C++20, so compile with -std=c++20."
#else
// IWYU pragma: begin_exports
#include <tenure/actor.h>
#include <tenure/array.h>
#include <tenure/async.h>
#include <tenure/cluster.h>
#include <tenure/errors.h>
#include <tenure/exported_function.h>
#include <tenure/generator.h>
#include <tenure/ids.h>
#include <tenure/object_ref.h>
#include <tenure/objects.h>
#include <tenure/placement_group.h>
#include <tenure/runtime.h>
#include <tenure/stream.h>
#include <tenure/task.h>
#include <tenure/task_library.h>
// IWYU pragma: end_exports
#endif
