#include "benchmarks/workload.h"

#include <cstdio>
#include <cstring>
#include <fstream>
#include <random>

namespace tenure::bench {

void Run::Report(double value, std::string_view unit, std::string_view detail) const {
  const std::string full_name = detail.empty() ? name : name + "_" + std::string(detail);
  std::printf("tenure %s %.6g %s\n", full_name.c_str(), value, std::string(unit).c_str());
  std::fflush(stdout);
}

double Percentile(std::vector<double> samples, double fraction) {
  std::ranges::sort(samples);
  return samples.at(static_cast<std::size_t>(fraction * static_cast<double>(samples.size())));
}

std::vector<std::uint8_t> MakePayload(std::size_t size) {
  std::mt19937_64 random(size);
  std::vector<std::uint8_t> bytes(size + sizeof(std::uint64_t));
  for (std::size_t offset = 0; offset < size; offset += sizeof(std::uint64_t)) {
    const std::uint64_t word = random();
    std::memcpy(&bytes[offset], &word, sizeof(word));
  }
  bytes.resize(size);
  return bytes;
}

std::uint64_t Checksum(std::span<const std::uint8_t> bytes) {
  std::uint64_t sum = 0;
  for (std::size_t offset = 0; offset < bytes.size(); offset += 4096) sum += bytes[offset];
  return sum;
}

std::vector<NumberedObject> PutNumbered(int count, std::vector<std::uint8_t> data) {
  return SubmitAll(count, [&](int number) {
    std::memcpy(data.data(), &number, sizeof number);
    return NumberedObject{Put(std::span(data)), number, Checksum(data)};
  });
}

void GetAndVerify(const std::vector<NumberedObject>& objects) {
  for (const auto& [ref, number, checksum] : objects) {
    const Bytes bytes = Get(ref);
    Check(Checksum(bytes) == checksum && std::memcmp(bytes.data(), &number, sizeof number) == 0);
  }
}

double ReadMemoryStat(const std::filesystem::path& file, std::string_view name) {
  std::ifstream lines(file);
  const std::string label = std::string(name) + ":";
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) return std::stod(line.substr(label.size())) * kKiB;
  }
  throw std::runtime_error(file.string() + " has no " + std::string(name));
}

}  // namespace tenure::bench
