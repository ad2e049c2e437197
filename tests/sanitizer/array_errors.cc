// Misuses a stored Array in the way that its argument names. It is built with AddressSanitizer,
// which must report the error even though libtenure.so is not instrumented.

#include <tenure/tenure.h>

#include <cstddef>
#include <iostream>
#include <string_view>
#include <utility>

namespace {

// A whole number of pages, so that the next blob starts directly after the last element.
constexpr std::size_t kElementCount = std::size_t{1} << 18;

void WriteElement(volatile int* data, std::ptrdiff_t index) { data[index] = 1; }
int ReadElement(const volatile int* data, std::ptrdiff_t index) { return data[index]; }

}  // namespace

int main(int argc, char** argv) {
  const tenure::Runtime runtime = tenure::Init(argc, argv, {.object_store_bytes = 32 << 20});
  const std::string_view error = argc > 1 ? argv[1] : "";
  constexpr auto kEnd = static_cast<std::ptrdiff_t>(kElementCount);

  const tenure::ArrayBuilder<int> previous(kElementCount);
  tenure::ArrayBuilder<int> builder(kElementCount);
  const tenure::ArrayBuilder<int> next(kElementCount);
  const tenure::ArrayBuilder<int> unaligned(kElementCount + 1);
  int* const elements = builder.data();
  WriteElement(elements, 0);
  WriteElement(elements, kEnd - 1);
  if (error == "WriteAfterEnd") WriteElement(elements, kEnd);
  if (error == "WriteBeforeStart") WriteElement(elements, -1);
  if (error == "WriteIntoPadding") WriteElement(unaligned.data(), kEnd + 1);

  tenure::Array<int> array = std::move(builder).Seal();
  if (error == "WriteAfterSeal") WriteElement(elements, 0);
  const auto ref = tenure::Put(array);
  const bool is_zero_copy = tenure::Get(ref).data() == array.data();
  array = {};

  array = tenure::Get(ref);
  const int* const stored = array.data();
  const bool is_intact = ReadElement(stored, 0) == 1 && ReadElement(stored, kEnd - 1) == 1;
  if (error == "ReadAfterEnd") ReadElement(stored, kEnd);
  array = {};
  if (error == "ReadAfterRelease") ReadElement(stored, 0);

  if (!is_zero_copy || !is_intact) std::cerr << "The array was copied or changed.\n";
  return is_zero_copy && is_intact ? 0 : 1;
}
