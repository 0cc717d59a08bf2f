// Cholesky's factorisation of the covariance of all increments, in the order in which they end.
//
// When an increment ends, it overlaps only the one that is open in each other series, and those
// overlap each other. So nothing fills in, and the state is an (m, m) matrix: what the closed
// increments explain of the open ones.
#include "models/diffusion/innovations.hpp"
#include "models/diffusion/prediction_error.hpp"

namespace rootn::sde {
namespace {

class NonsynchronousContrast final : public PredictionErrorContrast {
 public:
  NonsynchronousContrast(const Contrast& delegate, Formulas diffusion, std::vector<int> series,
                         Vector times, Vector changes, int m, Index terms)
      : PredictionErrorContrast(delegate, terms, terms, 1e4 + 80.0 * terms * m * m),
        diffusion_(std::move(diffusion)),
        series_(std::move(series)),
        times_(std::move(times)),
        changes_(std::move(changes)),
        m_(m) {}

 private:
  void run(const DerivativeDirections& directions,
           InnovationLogLikelihood<double>& likelihood) const override {
    dispatch_series_count(directions, likelihood);
  }
  void run(const DerivativeDirections& directions,
           InnovationLogLikelihood<Jet>& likelihood) const override {
    dispatch_series_count(directions, likelihood);
  }

  template <class T>
  void dispatch_series_count(const DerivativeDirections& directions,
                             InnovationLogLikelihood<T>& likelihood) const {
    m_ == 2 ? add_terms<2>(directions, likelihood) : add_terms<0>(directions, likelihood);
  }

  template <int kSeries, class T>  // 0: any number
  void add_terms(const DerivativeDirections& directions,
                 InnovationLogLikelihood<T>& likelihood) const {
    const int m = kSeries ? kSeries : m_, r = diffusion_.values.row_outputs.size() / m;
    FormulaReader<T> reader(diffusion_, directions);
    std::vector<T> b(m * r), B(m * m);  // of the open increments; 0 until a series begins
    std::vector<T> explained(m * m), expected(m), column(m);
    std::vector<double> opened(m);
    for (Index tick = 0, term = 0; tick < times_.size(); ++tick) {
      const int j = series_[tick];
      const double now = times_[tick];
      const bool first = std::isnan(changes_[tick]);
      const auto other = [&](int k) { return k + (k >= j); };
      const auto pair = [&](int k, int l) { return std::max(k, l) * m + std::min(k, l); };
      if (!first) {
        const T variance = (now - opened[j]) * B[pair(j, j)] - explained[pair(j, j)];
        const T precision = 1.0 / variance, error = changes_[tick] - expected[j];
        likelihood.add(term++, error, precision, simd::log(variance));
        for (int i = 0; i < m - 1; ++i) {
          const int k = other(i), jk = pair(j, k);
          column[i] = (now - std::max(opened[j], opened[k])) * B[jk] - explained[jk];
          const T gain = column[i] * precision;
          expected[k] += gain * error;
          for (int l = 0; l <= i; ++l) explained[k * m + other(l)] += gain * column[l];
        }
      }
      opened[j] = now, expected[j] = 0;
      for (int k = 0; k < m; ++k) explained[pair(j, k)] = 0;
      if (first || !diffusion_.constant()) {
        std::copy_n(reader.at(tick, j * r, r), r, &b[j * r]);
        for (int k = 0; k < m; ++k) {
          T sum = b[j * r] * b[k * r];
          for (int i = 1; i < r; ++i) sum += b[j * r + i] * b[k * r + i];
          B[pair(j, k)] = sum;
        }
      }
    }
  }

  Formulas diffusion_;
  std::vector<int> series_;
  Vector times_, changes_;
  int m_;
};

}  // namespace

std::unique_ptr<PredictionErrorContrast> make_nonsynchronous_contrast(const Contrast& delegate,
                                                                      Formulas diffusion,
                                                                      std::vector<int> series,
                                                                      Vector times,
                                                                      Vector changes) {
  const int m = *std::ranges::max_element(series) + 1;
  const Index terms = changes.size() - changes.array().isNaN().count();
  return std::make_unique<NonsynchronousContrast>(delegate, std::move(diffusion), std::move(series),
                                                  std::move(times), std::move(changes), m, terms);
}

}  // namespace rootn::sde
