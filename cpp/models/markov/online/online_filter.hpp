// The filter and its derivative in the parameters, one row at a time. Unlike the passes over whole
// sequences, it can change theta as it goes, and stop anywhere.
#pragma once

#include <optional>

#include "models/markov/chain/evaluated_chain.hpp"
#include "models/markov/chain/reader.hpp"

namespace rootn::hmm {

/// A term's numbers on a few rows in a row.
class Window {
 public:
  static constexpr Index kRows = kBlock * kLanes;

  Window(const Term& term, const Vector& theta, Quantity quantity, int spare = 0);

  void read(Index begin, Index count);

  /// Number k of the window's row r is at(r)[k * kLanes].
  const double* at(Index r) const {
    return reinterpret_cast<const double*>(packets.data()) + offsets_[r];
  }

  const int stride;
  int steps = 1;
  std::vector<Packet> packets;

 private:
  std::unique_ptr<Reader> reader_;  // none if the term is constant
  int offsets_[kRows] = {};
};

/// Adds x to number q of a vector. A whole packet is written, as whole packets will be read.
inline void add_to(Packet* vector, unsigned q, double x) {
  const Packet lane = simd::get_lane_indices();
  vector[q / kLanes] += lane == broadcast(q % kLanes) ? broadcast(x) : broadcast(0);
}

/// Adds x x' to p vectors.
inline void add_outer(const Packet* x, int p, Packet* sums) {
  const int width = (p + kLanes - 1) / kLanes;
  for (int q = 0; q < p; ++q)
    for (int k = 0; k < width; ++k) sums[q * width + k] += x[q / kLanes][q % kLanes] * x[k];
}

/// Vectors over the parameters are `width` packets each.
class OnlineFilter {
 public:
  /// Row t of `arrivals` is the step into row t.
  OnlineFilter(const Chain& chain, const Term& arrivals);

  void set_theta(const Vector& theta);

  /// Makes ready at most Window::kRows rows, which the next two then number from 0.
  void read(Index begin, Index count);

  /// p <- P'f, or the initial distribution at the start of a sequence; w is its derivative.
  void predict(Index r);

  /// f <- b * p / c, with the gradient of log c in `score`. False if c is 0 or undefined.
  bool update(Index r);

  double* numbers(std::vector<Packet>& vectors, Index k = 0) const {
    return reinterpret_cast<double*>(vectors.data() + k * width);
  }

  const int n, width;
  Vector p, f;
  std::vector<Packet> w, df, score;  // w and df have a vector for each state
  bool continues = false;            // whether row 0 follows the row that left f and df

 private:
  const Chain& chain_;
  const Term& arrivals_;
  Vector theta_;
  std::optional<Window> logs_, log_density_derivatives_, transitions_, transition_derivatives_;
  std::optional<Initial> initial_;
  std::vector<Packet> densities_;
  Index begin_ = 0, sequence_ = 0;  // the first that starts at or after the next row
};

}  // namespace rootn::hmm
