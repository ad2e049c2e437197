// Mutates a type's name, a Python payload and its C++ encoding, and converts each. A conversion
// must throw tenure::Error, or give a value that converts back to the same bytes.
//
// Usage: interop_fuzzer TYPE SEED ITERATION_COUNT < payload

#include <tenure/errors.h>

#include <cstdio>
#include <iostream>
#include <iterator>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "core_worker/interop/cpp_to_python.h"
#include "core_worker/interop/python_to_cpp.h"
#include "core_worker/interop/python_value_parser.h"

namespace tenure::interop {
namespace {

constexpr auto kKeepRef = [](detail::RefState* ref, const CppType& /*type*/) {
  return detail::Handle(ref);
};

std::string CopyPayload(const ValueBuffer& buffer) {
  const std::span<const std::byte> payload = buffer.GetView().payload;
  return {reinterpret_cast<const char*>(payload.data()), payload.size()};
}

std::string ConvertPayloadToCpp(const std::string& payload, const CppType& type) {
  // A copy of the exact size, so that a sanitizer detects a read past its end.
  const std::vector<char> bytes(payload.begin(), payload.end());
  PythonValueParser parser({std::as_bytes(std::span(bytes)), {}, {}});
  ValueBuffer output;
  ConvertToCpp(parser.ReadValue(), type, kKeepRef, output);
  parser.Finish();
  return CopyPayload(output);
}

std::string ConvertPayloadToPython(const std::string& payload, const CppType& type) {
  const std::vector<char> bytes(payload.begin(), payload.end());
  detail::Reader input({std::as_bytes(std::span(bytes)), {}, {}});
  const ValueBuffer output = ConvertToPython(input, type, kKeepRef);
  input.Finish();
  return CopyPayload(output);
}

std::string Mutate(std::string bytes, std::mt19937& random) {
  for (auto count = 1 + random() % 3; count > 0 && !bytes.empty(); --count) {
    const std::size_t index = random() % bytes.size();
    const std::size_t length = 1 + random() % 8;
    switch (random() % 4) {
      case 0:
        bytes[index] = static_cast<char>(random());
        break;
      case 1:
        bytes[index] = bytes[random() % bytes.size()];
        break;
      case 2:
        bytes.erase(index, length);
        break;
      default:
        bytes.insert(index, bytes.substr(random() % bytes.size(), length));
    }
  }
  return bytes;
}

// Returns whether `payload` is valid. Throws if the value that it gives is not.
bool CheckRoundTrip(const std::string& payload, bool is_python, const CppType& type) {
  std::string python_payload;
  try {
    python_payload =
        ConvertPayloadToPython(is_python ? ConvertPayloadToCpp(payload, type) : payload, type);
  } catch (const Error&) {
    return false;
  }
  if (ConvertPayloadToPython(ConvertPayloadToCpp(python_payload, type), type) != python_payload) {
    throw Error("A round trip changed a value of type " + type.name + ".");
  }
  return true;
}

// Prints how many mutated payloads were valid, and how many were rejected.
void RunFuzzer(const std::string& type_name, unsigned long seed, int iteration_count) {
  const std::string python_payload(std::istreambuf_iterator<char>(std::cin), {});
  const std::optional<CppType> type = ParseCppType(type_name);
  if (!type) throw Error("Invalid TYPE " + type_name + ".");
  const std::string cpp_payload = ConvertPayloadToCpp(python_payload, *type);
  std::mt19937 random(seed);
  int valid_count = 0;
  for (int i = 0; i < iteration_count; ++i) {
    const bool is_python = i % 2 == 0;
    const std::string& payload = is_python ? python_payload : cpp_payload;
    if (CheckRoundTrip(Mutate(payload, random), is_python, *type)) ++valid_count;
    if (const std::optional<CppType> other_type = ParseCppType(Mutate(type_name, random))) {
      CheckRoundTrip(payload, is_python, *other_type);
    }
  }
  std::printf("%d %d\n", valid_count, iteration_count - valid_count);
}

}  // namespace
}  // namespace tenure::interop

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  tenure::interop::RunFuzzer(argv[1], std::stoul(argv[2]), std::stoi(argv[3]));
}
