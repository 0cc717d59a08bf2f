#include "models/markov/large/em_term.hpp"

#include <stdexcept>

namespace rootn::hmm::large {

void Statistics::reset(Index parameter_count) {
  for (Vector* vector : {&gradient, &information, &counts, &estimate_sums, &estimate_weights})
    vector->setZero(parameter_count);
  collapsed_state = -1;
}

void EmTerm::add_derivatives(const Vector&, const Matrix&, Vector&, Matrix*) const {
  throw std::logic_error("this emission gives its gradient through accumulate");
}

std::shared_ptr<const Matrix> EmTerm::get_table(const Vector& theta) const {
  const std::lock_guard lock(mutex_);
  if (!last_values_ ||
      !std::equal(theta.data(), theta.data() + theta.size(), last_values_->theta.data())) {
    const auto values = std::make_shared<TermValues>();
    evaluate(values->theta = theta, 0, *values);
    last_values_ = values;
  }
  return {last_values_, &last_values_->table};
}

int find_collapsed_component(const Matrix& spreads, const Vector& counts, double min_count) {
  constexpr double kNarrowSpreadRatio = 0.05;  // as for small models
  for (Index d = 0; d < spreads.rows(); ++d) {
    double widest = 0;
    for (Index c = 0; c < spreads.cols(); ++c) widest = std::fmax(widest, std::abs(spreads(d, c)));
    for (Index c = 0; c < spreads.cols(); ++c) {
      const double min_ratio = counts[c] < min_count ? kNarrowSpreadRatio : kCollapsedSpreadRatio;
      if (std::abs(spreads(d, c)) < min_ratio * widest) return c;
    }
  }
  return -1;
}

}  // namespace rootn::hmm::large
