// The library that the tests load.

#include <tenure/tenure.h>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

using tenure::Array;
using tenure::ObjectRef;

using Record = std::tuple<std::int64_t, std::optional<std::string>, std::vector<double>, bool>;
using Table = std::map<std::string, std::vector<Record>>;

template <class T>
T Echo(T value) {
  return value;
}

int Add(int left, int right) { return left + right; }

Array<float> Scale(const Array<float>& input, double factor) {
  tenure::ArrayBuilder<float> output(input.size());
  for (std::size_t i = 0; i < input.size(); ++i) output[i] = static_cast<float>(input[i] * factor);
  return std::move(output).Seal();
}

std::int64_t SumRefs(const std::vector<ObjectRef<std::int64_t>>& refs) {
  const std::vector<std::int64_t> values = tenure::Get(refs);
  return std::accumulate(values.begin(), values.end(), std::int64_t{0});
}

std::pair<ObjectRef<std::string>, ObjectRef<int>> MakeRefs(int number) {
  return {tenure::Put(std::to_string(number)), tenure::Task<Add>().Remote(number, 1)};
}

void ThrowError(const std::string& message) { throw std::runtime_error(message); }

int FailBeforeAttempt(int attempt_number) {
  if (tenure::GetRuntimeContext().attempt_number < attempt_number) ThrowError("too early");
  return attempt_number;
}

void ExitProcess() { std::_Exit(3); }

std::string ReadFile(const std::string& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

std::optional<std::string> GetVariable(const std::string& name) {
  const char* const value = std::getenv(name.c_str());
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

std::string GetNodeId() { return tenure::CurrentNode().Hex(); }

int LookUpInteger(const std::string& name) { return tenure::Get(tenure::Lookup<int>(name)); }

[[maybe_unused]] const tenure::Exported kExported[] = {
    tenure::Export<Add>("add", {"left", "right"}),
    tenure::Export<Scale>("scale"),
    tenure::Export<SumRefs>("sum_refs"),
    tenure::Export<MakeRefs>("make_refs"),
    tenure::Export<ThrowError>("throw_error"),
    tenure::Export<FailBeforeAttempt>("fail_before_attempt"),
    tenure::Export<ExitProcess>("exit_process"),
    tenure::Export<ReadFile>("read_file"),
    tenure::Export<GetVariable>("get_variable"),
    tenure::Export<GetNodeId>("get_node_id"),
    tenure::Export<LookUpInteger>("look_up_integer"),
    tenure::Export<Echo<std::uint64_t>>("echo_uint64"),
    tenure::Export<Echo<float>>("echo_float"),
    tenure::Export<Echo<std::string>>("echo_string"),
    tenure::Export<Echo<std::vector<std::byte>>>("echo_bytes"),
    tenure::Export<Echo<std::vector<double>>>("echo_doubles"),
    tenure::Export<Echo<std::set<std::vector<short>>>>("echo_set"),
    tenure::Export<Echo<std::unordered_map<int, Array<std::complex<float>>>>>("echo_arrays"),
    tenure::Export<Echo<Array<float>>>("echo_array"),
    tenure::Export<Echo<ObjectRef<int>>>("echo_ref"),
    tenure::Export<Echo<Table>>("echo_table"),
    tenure::Export<Echo<long double>>("echo_long_double"),
    tenure::Export<Add>("duplicate"),
    tenure::Export<Scale>("duplicate"),
};

}  // namespace
