// Arrow Plasma's side of the store workloads in benchmarks/README.md, through its C++ client.
// usage: plasma_bench STORE_SOCKET
#include <plasma/client.h>

#include <cstring>
#include <random>
#include <vector>

#include "rate.h"

int main(int, char** argv) {
  plasma::PlasmaClient client;
  const auto check = [](const arrow::Status& status) {
    if (!status.ok()) status.Abort();
  };
  check(client.Connect(argv[1]));

  constexpr size_t kMiB = 1 << 20;
  std::vector<uint64_t> data(256 * kMiB / 8);
  std::generate(data.begin(), data.end(), std::mt19937_64(1));

  uint64_t count = 0;
  const auto put = [&](size_t size) {
    plasma::ObjectID id;
    std::memset(id.mutable_data(), 0, id.size());
    std::memcpy(id.mutable_data(), &++count, sizeof count);
    std::shared_ptr<arrow::Buffer> buffer;
    check(client.Create(id, size, nullptr, 0, &buffer));
    std::memcpy(buffer->mutable_data(), data.data(), size);
    check(client.Seal(id));
    check(client.Release(id));
    return id;
  };
  const auto get = [&](const plasma::ObjectID& id) {
    std::vector<plasma::ObjectBuffer> buffers;
    check(client.Get({id}, -1, &buffers));
    if (buffers[0].data->data()[0] != uint8_t(data[0])) std::abort();
  };

  PrintRate("put_small", "ops/s", 1, [&] { check(client.Delete(put(8))); });
  PrintRate("get_small", "ops/s", 1, [&, id = put(8)] { get(id); });
  PrintRate("put_1mib", "GB/s", kMiB / 1e9, [&] { check(client.Delete(put(kMiB))); });
  PrintRate("put_256mib", "GB/s", 256 * kMiB / 1e9, [&] { check(client.Delete(put(256 * kMiB))); });
  std::vector<plasma::ObjectID> ids(100);
  std::generate(ids.begin(), ids.end(), [&] { return put(kMiB); });
  PrintRate("get_1mib", "ops/s", ids.size(), [&] { std::for_each(ids.begin(), ids.end(), get); });
}
