// The timing rule of benchmarks/README.md, for the native peers.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>

// Prints the median of three one-second windows, after one that warms up.
template <class Step>
void PrintRate(const char* name, const char* unit, double per_step, Step step) {
  using Clock = std::chrono::steady_clock;
  double rates[4];
  for (double& rate : rates) {
    const auto start = Clock::now();
    double steps = 0;
    double elapsed = 0;
    for (; elapsed < 1; ++steps) {
      step();
      elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    }
    rate = steps * per_step / elapsed;
  }
  std::sort(rates + 1, rates + 4);
  std::printf("%s %.6g %s\n", name, rates[2], unit);
  std::fflush(stdout);
}
