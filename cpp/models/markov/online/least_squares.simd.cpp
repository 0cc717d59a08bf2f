#include "models/markov/online/least_squares.hpp"

#include "base/parallel.hpp"
#include "models/markov/online/online_filter.hpp"

namespace rootn::hmm {

LeastSquaresContrast::Sums LeastSquaresContrast::pass(const Vector& theta, Outer outer) const {
  OnlineFilter filter(*chain_, *arrivals_);
  filter.set_theta(theta);
  Window means(*means_, theta, Quantity::values),
      derivatives(*means_, theta, Quantity::derivatives);
  const int n = filter.n, width = filter.width, columns = y_.cols(), p = size();
  std::vector<Packet> D(columns * width), score(width), gradient(width), products(p * width);
  Vector squares = Vector::Zero(columns);
  for (Index begin = 0; begin < y_.rows() && squares.allFinite(); begin += Window::kRows) {
    check_interrupt();
    const Index count = std::min(Window::kRows, y_.rows() - begin);
    filter.read(begin, count), means.read(begin, count), derivatives.read(begin, count);
    Vector block = Vector::Zero(columns);
    for (Index r = 0; r < count; ++r) {
      filter.predict(r);
      const double *m = means.at(r), *dm = derivatives.at(r);
      std::ranges::fill(D, broadcast(0)), std::ranges::fill(score, broadcast(0));
      for (const auto [output, q] : means_->derivatives)
        add_to(&D[output % columns * width], q, *dm * filter.p[output / columns]), dm += kLanes;
      for (int c = 0; c < columns; ++c) {
        if (std::isnan(y_(begin + r, c))) continue;
        Packet* d = &D[c * width];
        double e = 0;
        for (int j = 0; j < n; ++j) {  // The probabilities sum to 1, and their derivatives to 0.
          const double residual = y_(begin + r, c) - m[(j * columns + c) * kLanes];
          e += residual * filter.p[j];
          for (int k = 0; k < width; ++k) d[k] -= residual * filter.w[j * width + k];
        }
        e *= precisions_[c], block[c] += e * e;
        for (int k = 0; k < width; ++k) d[k] *= precisions_[c], score[k] += e * d[k];
        if (outer == Outer::derivatives) add_outer(d, p, products.data());
      }
      for (int k = 0; k < width; ++k) gradient[k] += score[k];
      if (outer == Outer::scores) add_outer(score.data(), p, products.data());
      if (!filter.update(r)) block.setConstant(kNaN);
    }
    squares += block;
  }
  return {squares, Vector::Map(filter.numbers(gradient), p),
          Matrix::Map(filter.numbers(products), width * kLanes, p).topRows(p)};
}

}  // namespace rootn::hmm
