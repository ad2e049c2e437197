// A C++ job with default options: `interop_program publish|lookup` joins $TENURE_ADDRESS.

#include <tenure/tenure.h>

#include <cstdio>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace {

struct Point {
  int x;
  int y;
};

using Shards = std::map<std::string, tenure::ObjectRef<std::vector<int>>>;

void PublishObjects() {
  tenure::ArrayBuilder<float> weights(1'000'000);
  std::iota(weights.begin(), weights.end(), 0.0F);
  tenure::Publish("weights", tenure::Put(std::move(weights).Seal()));
  tenure::Publish("shards", tenure::Put(Shards{{"first", tenure::Put(std::vector{1, 2})}}));
  tenure::Publish("point", tenure::Put(Point{1, 2}));
}

template <class T>
void PrintLookupError(std::string_view name) {
  try {
    tenure::Lookup<T>(name);
  } catch (const tenure::TypeMismatchError& error) {
    std::puts(error.what());
  }
}

void LookUpObjects() {
  const auto weights = tenure::Get(tenure::Lookup<tenure::Array<float>>("weights"));
  const Shards shards = tenure::Get(tenure::Lookup<Shards>("shards"));
  std::printf("%zu %g %d\n", weights.size(), weights.back(), tenure::Get(shards.at("first")).at(1));
  PrintLookupError<tenure::Array<double>>("weights");
  PrintLookupError<Point>("weights");
  PrintLookupError<std::map<std::string, tenure::ObjectRef<std::string>>>("shards");
  tenure::Unpublish("shards");
}

}  // namespace

int main(int argc, char** argv) {
  const tenure::Runtime runtime = tenure::Init(argc, argv);
  if (argc > 1 && std::string_view(argv[1]) == "publish") {
    PublishObjects();
  } else {
    LookUpObjects();
  }
}
