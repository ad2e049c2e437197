#include "tests/api/same_name_functions.h"

#include <tenure/task.h>

using tenure::Task;

static int SameNameStaticFunction() { return 15; }  // NOLINT(*-anonymous-namespace): tests `static`

namespace {

int SameNameFunction() { return 11; }
constexpr auto kSameNameLambda = [] { return 12; };
std::vector<tenure::ObjectRef<int>> SubmitSameNameFunctions() {
  return {Task<SameNameFunction>().Remote(), Task<kSameNameLambda>().Remote(),
          Task<[] { return 13; }>().Remote(), Task<[] { return 14; }>().Remote(),
          Task<SameNameStaticFunction>().Remote()};
}

}  // namespace

std::vector<tenure::ObjectRef<int>> SubmitOtherSameNameFunctions() {
  return SubmitSameNameFunctions();
}
