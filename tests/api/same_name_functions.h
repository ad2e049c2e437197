#pragma once

#include <tenure/object_ref.h>

#include <vector>

// Submits functions that have the names of those in calls_test.cc. They return 11 to 15.
std::vector<tenure::ObjectRef<int>> SubmitOtherSameNameFunctions();
