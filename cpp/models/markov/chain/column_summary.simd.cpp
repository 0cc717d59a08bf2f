#include "models/markov/chain/column_summary.hpp"

#include "models/markov/chain/lanes.hpp"

namespace rootn::hmm {

ColumnSummary summarize_column(const double* column, Index rows) {
  Packet minimum = broadcast(kInfinity), maximum = -minimum, observed_count = broadcast(0),
         fraction = observed_count;
  const auto add = [&](Packet x) {
    const Packet rest = simd::abs(Packet(x - simd::floor(x)));
    minimum = x < minimum ? x : minimum;
    maximum = x > maximum ? x : maximum;
    fraction = rest > fraction ? rest : fraction;
    observed_count += x == x ? broadcast(1) : broadcast(0);
  };
  Index t = 0;
  for (; t + kLanes <= rows; t += kLanes) add(simd::load(column + t));
  add(make_packet([&](int l) { return t + l < rows ? column[t + l] : kNaN; }));
  return {simd::reduce_min(minimum), simd::reduce_max(maximum),
          rows - Index(simd::reduce_sum(observed_count)), simd::reduce_max(fraction) == 0};
}

}  // namespace rootn::hmm
