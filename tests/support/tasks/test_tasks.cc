#include "tests/support/tasks/test_tasks.h"

namespace tenure::scenarios {

void RefHolder::RetainInnermost(const ObjectRef<RefContainer>& outer) {
  RefContainer container = Await(outer);
  while (!container.containers.empty()) container = Await(container.containers.front());
  RetainRef(container.refs.front());
}

BlockedCall::BlockedCall()
    : ref_(Actor<Counter>().Remote().Task<&Counter::WaitAtBarrier>().Remote(barrier_)) {}

void BlockedCall::Unblock() {
  barrier_.Open();
  ref_.Reset();
}

}  // namespace tenure::scenarios
