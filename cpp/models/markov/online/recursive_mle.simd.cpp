#include "models/markov/online/recursive_mle.hpp"

#include "base/parallel.hpp"
#include "models/markov/online/online_filter.hpp"

namespace rootn::hmm {

RecursiveEstimator::Stop RecursiveEstimator::run(RecursiveState& m, Index& row) const {
  OnlineFilter filter(chain_, arrivals_);
  const int n = filter.n, width = filter.width, p = chain_.parameters;
  std::vector<Packet> score(width), outer(p * width), precisions(width);
  const auto view = [&](std::vector<Packet>& vectors) {
    return Matrix::Map(filter.numbers(vectors), width * kLanes, vectors.size() / width).topRows(p);
  };
  if ((filter.continues = m.distribution.size()))
    filter.f = m.distribution, view(filter.df) = m.tangents;
  const Index column_count = emission_.get_column_count();
  if (!m.pending_rows.size()) m.pending_rows.setZero(kPendingRowCount, column_count + n);

  while (row < chain_.rows()) {
    filter.set_theta(m.theta);
    view(score) = m.score, view(outer) = m.outer;
    if (m.first)
      view(precisions) = m.outer_average.information.diagonal().cwiseMax(1e-290).cwiseInverse();
    const double length = block_length(m);
    while (row < chain_.rows() && m.open < length) {
      check_interrupt();
      const Index count =
          std::min<double>(std::min(Window::kRows, chain_.rows() - row), length - m.open);
      filter.read(row, count);
      for (Index r = 0; r < count; ++r, ++row) {
        filter.predict(r);
        if (!filter.update(r)) return Stop::impossible;
        // No row may outweigh all those before it. That limit recedes, so it leaves no bias.
        Packet* s = filter.score.data();
        Packet squares = broadcast(0);
        for (int k = 0; k < width; ++k) squares += s[k] * s[k] * precisions[k];
        double row_weight = 1;
        if (const double size = simd::reduce_sum(squares); !(size <= 1)) {
          if (!std::isfinite(size)) return Stop::impossible;
          for (int k = 0; k < width; ++k) s[k] /= std::sqrt(size);
          row_weight /= size;
        }
        for (int k = 0; k < width; ++k) score[k] += s[k];
        add_outer(s, p, outer.data());
        for (int j = 0; j < n; ++j) m.block_visits[j] += filter.f[j];
        const Index slot = (Index(m.open) + r) % kPendingRowCount;
        for (int c = 0; c < column_count; ++c) m.pending_rows(slot, c) = emission_.datum(c, row);
        for (int j = 0; j < n; ++j)
          m.pending_rows(slot, column_count + j) = row_weight * filter.f[j];
        if (slot == kPendingRowCount - 1) add_emission_curvature(m, kPendingRowCount);
      }
      m.open += count;
    }
    m.score = view(score), m.outer = view(outer);
    m.distribution = filter.f, m.tangents = view(filter.df);
    if (m.open < length) break;
    const Vector total = m.score;
    close_block(m);
    step(m, total);
    if (has_detected_change(m)) return Stop::change_detected;
  }
  return Stop::done;
}

}  // namespace rootn::hmm
