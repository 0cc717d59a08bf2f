#include <random>

#include "base/parallel.hpp"
#include "models/markov/events/process.hpp"

namespace rootn::hmm {

std::vector<double> simulate_events(const Matrix& intensities, int state, Index count, double end,
                                    std::uint64_t seed, std::vector<std::int64_t>& states) {
  std::mt19937_64 engine(seed);
  const auto uniform = [&] { return ((engine() >> 12) + 0.5) * 0x1p-52; };
  const Vector exits = intensities.rowwise().sum();
  std::vector<double> times;
  double now = 0;
  for (Index step = 1; std::ssize(times) < count; ++step) {
    if (step % 65536 == 0) check_interrupt();
    now -= std::log(uniform()) / exits[state];
    if (!(now < end)) break;
    // A move from a state to itself is an event.
    int next = 0;
    for (double u = uniform() * exits[state];
         (u -= intensities(state, next)) > 0 && next + 1 < exits.size();)
      ++next;
    if (next == state) times.push_back(now), states.push_back(state);
    state = next;
  }
  return times;
}

}  // namespace rootn::hmm
