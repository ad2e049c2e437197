#pragma once

#include <tenure/detail/backend.h>

#include <string>

#include "proto/call_site.pb.h"

namespace tenure {

// Hashes all of `type`, and keeps a bounded prefix of its text.
wire::TypeDescriptor MakeTypeDescriptor(const detail::TypeDescription& type);

// Returns "`description`: NAME, with LAYOUT" for each of two incompatible types, on separate lines,
// and a line that quotes their first difference.
std::string FormatTypeMismatch(const std::string& first_description,
                               const wire::TypeDescriptor& first,
                               const std::string& second_description,
                               const wire::TypeDescriptor& second);

}  // namespace tenure
