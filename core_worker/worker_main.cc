// tenure-worker: runs the C++ tasks of a Python job. They are all in its task libraries.

#include <tenure/runtime.h>

#include <cstdio>

int main() {
  if (tenure::IsWorker()) tenure::RunWorker();
  std::fputs("tenure-worker is started by a raylet, when Python calls a C++ function.\n", stderr);
  return 2;
}
