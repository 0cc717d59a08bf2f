// Seeded draws that are the same with every standard library.
#pragma once

#include <random>

namespace rootn::hmm::large {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// In [0, 1).
  double draw_uniform() { return (engine_() >> 11) * 0x1p-53; }

  /// In [0, count).
  std::ptrdiff_t draw_index(std::ptrdiff_t count) { return engine_() % count; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace rootn::hmm::large
