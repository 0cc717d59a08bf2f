#include "models/diffusion/innovations.hpp"

namespace rootn::sde {
namespace {

constexpr std::array kParts = {&Jet::value, &Jet::u, &Jet::v, &Jet::uu, &Jet::uv, &Jet::vv};

}  // namespace

template <class T>
FormulaReader<T>::FormulaReader(const Formulas& formulas, const DerivativeDirections& directions)
    : formulas_(formulas), values_(formulas.values.row_outputs.size()) {
  if constexpr (std::is_same_v<T, double>) {
    evaluators_.emplace_back(formulas.values, directions.theta.data());
  } else {
    const Index p = directions.theta.size();
    for (const auto [i, j] : directions.lanes) {
      Vector inputs = Vector::Zero(3 * p);
      inputs.head(p) = directions.theta, inputs[p + i] = inputs[2 * p + j] = 1;
      evaluators_.emplace_back(formulas.jets, inputs.data());
    }
  }
  for (Index k = 0; k < formulas.columns.cols(); ++k)
    columns_.push_back(formulas.columns.col(k).data());
  if (formulas.constant()) read(0, 0, values_.size());
}

template <class T>
void FormulaReader<T>::read(Index row, int first, int count) {
  constexpr int kWidth = std::is_same_v<T, double> ? 1 : kParts.size();
  const int size = values_.size(), lanes = evaluators_.size();
  if (row >= end_) {
    const Index rows = formulas_.constant() ? 1 : formulas_.columns.rows();
    begin_ = row, end_ = std::min(rows, row + evaluators_[0].get_block_size());
    outputs_.resize(size * kWidth * lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      evaluators_[lane].run_block(columns_.data(), begin_, end_ - begin_);
      for (int k = 0; k < size * kWidth; ++k)
        outputs_[k * lanes + lane] = evaluators_[lane].get_row_output(k);
    }
  }
  const double* const* output = outputs_.data() + first * kWidth * lanes;
  for (int k = first; k < first + count; ++k) {
    if constexpr (kWidth == 1) {
      values_[k] = (*output++)[row - begin_];
    } else {
      for (const auto part : kParts)
        for (int lane = 0; lane < lanes; ++lane)
          (values_[k].*part)[lane] = (*output++)[row - begin_];
      values_[k].value = simd::broadcast(double(values_[k]));  // spare lanes stay finite
    }
  }
}

template <class T>
void InnovationLogLikelihood<T>::record([[maybe_unused]] Index term,
                                        [[maybe_unused]] const T& error,
                                        [[maybe_unused]] const T& precision,
                                        [[maybe_unused]] const T& deviance) {
  if constexpr (std::is_same_v<T, double>) {
    (*details_)(count_) = error * std::sqrt(precision);
  } else {
    for (int lane = 0; const auto [i, j] : directions_.lanes) {
      (*details_)(term, i) -= deviance.u[lane] / 2;
      if (j != i) (*details_)(term, j) -= deviance.v[lane] / 2;
      ++lane;
    }
  }
}

template class FormulaReader<double>;
template class FormulaReader<Jet>;
template class InnovationLogLikelihood<double>;
template class InnovationLogLikelihood<Jet>;

}  // namespace rootn::sde
