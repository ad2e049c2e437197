// Any bytes decode to a value that can be sent again, or throw tenure::Error; no ref is kept.

#include <tenure/tenure.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>

#include "tests/api/samples.h"

namespace tenure::samples {
namespace {

template <class T>
void CheckDecode(const detail::IncomingValue& bytes) {
  std::optional<T> value;
  try {
    detail::Reader in(bytes);  // Decode would reject most inputs for their trailing bytes
    value.emplace(detail::Read<T>(in));
  } catch (const Error&) {
    return;
  }
  const Encoded reencoded = Encode(*value);
  if (Encode(detail::Decode<T>(reencoded.view())).payload.size() != reencoded.payload.size())
    std::abort();
}

void Fuzz(std::span<const std::byte> payload) {
  static const auto kLarge = std::make_shared<std::array<std::byte, 2 * detail::kInlineLimit>>();
  StandaloneRefState entry(1);
  const std::vector refs(4, &entry.state);
  const std::vector arrays(2, detail::SharedBytes{{kLarge, kLarge->data()}, kLarge->size()});
  const detail::IncomingValue bytes{payload, refs, arrays};

  CheckDecode<AllTypes>(bytes);
  CheckDecode<Tree>(bytes);
  CheckDecode<ListNode>(bytes);
  CheckDecode<std::vector<std::variant<Array<char>, Array<double>, ObjectRef<int>>>>(bytes);
  if (entry.handles() != 0) std::abort();
}

}  // namespace
}  // namespace tenure::samples

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tenure::samples::Fuzz(std::as_bytes(std::span(data, size)));
  return 0;
}
