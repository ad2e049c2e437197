// The whole program that start_to_exit times.

#include <tenure/tenure.h>

int main(int argc, char** argv) {
  const auto runtime = tenure::Init(argc, argv);
  return tenure::Get(tenure::Task<[] { return 1; }>().Remote()) == 1 ? 0 : 1;
}
