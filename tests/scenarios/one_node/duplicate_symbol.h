#pragma once

namespace tenure::scenarios {

// Runs duplicate_symbol.cc's own static function Twin as a task.
int RunOtherDuplicateSymbol();

}  // namespace tenure::scenarios
