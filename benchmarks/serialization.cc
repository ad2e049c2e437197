// The cost of the templates alone, with no cluster.

#include <benchmark/benchmark.h>
#include <tenure/tenure.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace {

namespace detail = tenure::detail;

struct Order {
  std::int64_t id;
  std::string customer;
  std::vector<std::pair<int, double>> lines;
};

template <class T>
void EncodeInto(const T& value, std::vector<std::byte>& payload) {
  detail::Encode(value, [&payload](const detail::OutgoingValue& out) {
    payload.resize(out.size);
    out.write(payload.data());
  });
}

template <class T>
void Register(const std::string& name, const T& value) {
  std::vector<std::byte> payload;
  EncodeInto(value, payload);
  const auto size = static_cast<std::int64_t>(payload.size());

  benchmark::RegisterBenchmark(("encode/" + name).c_str(), [=](benchmark::State& state) {
    std::vector<std::byte> target = payload;
    for ([[maybe_unused]] auto step : state) {
      EncodeInto(value, target);
      benchmark::ClobberMemory();
    }
    state.SetBytesProcessed(state.iterations() * size);
  });
  benchmark::RegisterBenchmark(("decode/" + name).c_str(), [=](benchmark::State& state) {
    for ([[maybe_unused]] auto step : state) {
      benchmark::DoNotOptimize(detail::Decode<T>({payload, {}, {}}));
    }
    state.SetBytesProcessed(state.iterations() * size);
  });
}

}  // namespace

int main(int argc, char** argv) {
  const Order order{1, "a customer", {{1, 0.5}, {2, 8}}};
  std::map<std::string, int> map;
  for (int i = 0; i < 1000; ++i) map.emplace(std::to_string(i), i);

  Register("int", 1);
  Register("aggregate", order);
  Register("1000_aggregates", std::vector(1000, order));
  Register("1000_strings", std::vector<std::string>(1000, "a word"));
  Register("1000_map_entries", map);
  Register("1mib_of_floats", std::vector<float>(1 << 18, 0.5));

  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
}
