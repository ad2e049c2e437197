#include "tests/scenarios/one_node/duplicate_symbol.h"

#include "tests/support/scenario/wait_utils.h"

namespace tenure::scenarios {

static int DuplicateSymbol() { return 2; }  // NOLINT(*-anonymous-namespace): tests `static`

int RunOtherDuplicateSymbol() { return Await(Task<DuplicateSymbol>().Remote()); }

}  // namespace tenure::scenarios
