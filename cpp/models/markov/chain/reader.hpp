// The interface through which the recursions read a term, a packet of rows at a time.
#pragma once

#include "models/markov/chain/lanes.hpp"

namespace rootn::hmm {

/// Evaluates a term on one thread.
class Reader {
 public:
  virtual ~Reader() = default;

  /// Puts number k of step t + s at out[s * stride + k], for at most kBlock steps.
  virtual void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) = 0;
};

/// The reader of a term with few rows, whose numbers are all worked out beforehand.
struct Lookup final : Reader {
  explicit Lookup(Matrix table) : numbers(std::move(table)) {}

  void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
    for (int s = 0; s < steps; ++s)
      for (Index k = 0; k < numbers.cols(); ++k)
        out[s * stride + k] = make_packet([&](int l) { return numbers(lanes.row(t + s, l), k); });
  }

  Matrix numbers;  // (rows, width)
};

/// Rows [begin, begin + count), an equal run of them in each lane.
inline Lanes spread(Index begin, Index count) {
  struct {
    Index begin, length;
  } runs[kLanes];
  const Index each = (count + kLanes - 1) / kLanes, used = (count + each - 1) / each;
  for (Index l = 0; l < used; ++l) runs[l] = {begin + l * each, std::min(each, count - l * each)};
  return Lanes(runs, used);
}

/// As `gather`, with 0 in the lanes that have ended or are idle.
inline void gather_weights(const double* column, const Lanes& lanes, Index t, int steps,
                           Packet* out) {
  gather(column, lanes, t, steps, out);
  const Packet lengths = make_packet([&](int l) { return l < lanes.count ? lanes.length[l] : 0; });
  for (int s = 0; s < steps; ++s) out[s] = broadcast(t + s) < lengths ? out[s] : broadcast(0);
}

}  // namespace rootn::hmm
