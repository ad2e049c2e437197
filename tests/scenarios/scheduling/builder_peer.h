#pragma once

#include <tenure/tenure.h>

namespace tenure::scenarios {

// Returns `builder` with `parameters`, some of which have no setter because only Python uses them.
template <class Builder>
Builder WithParameters(const Builder& builder, const detail::SchedulingParameters& parameters) {
  struct Peer : Builder {
    using Builder::options;
  };
  Peer peer{builder};
  detail::SchedulingParameters& target = peer.options().scheduling.GetMutable();
  target = parameters;
  return static_cast<const Builder&>(peer);
}

}  // namespace tenure::scenarios
