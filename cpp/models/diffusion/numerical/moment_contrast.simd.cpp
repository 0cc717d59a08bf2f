#include "models/diffusion/numerical/moment_contrast.hpp"

#include "base/parallel.hpp"
#include "simd/packet.hpp"

namespace rootn::sde {
namespace {

/// The classical Runge-Kutta method, on one block of rows.
class CumulantIntegrator {
 public:
  static constexpr int kBlockSize = 64;

  CumulantIntegrator(const Tape& rates, const double* scalars)
      : evaluator_(rates, scalars),
        cumulant_count_(rates.row_outputs.size()),
        current_(kBlockSize, cumulant_count_),
        next_(kBlockSize, cumulant_count_),
        stage_(kBlockSize, cumulant_count_ + 1),
        inputs_(rates.column_input_count) {
    for (Index k = 0; k <= cumulant_count_; ++k) inputs_[k] = &stage_(0, k);
  }

  /// Returns the input columns of a tape, with the cumulants at the end of the step.
  const double* const* integrate(const Matrix& columns, Index begin, int count, int substep_count) {
    for (Index k = 0; k < columns.cols(); ++k)
      inputs_[cumulant_count_ + 1 + k] = &columns(begin, k);
    current_.setZero(), stage_.setZero();
    const double width = 1.0 / substep_count;
    for (int substep = 0; substep < substep_count; ++substep) {
      run_stage(count, current_, width / 6, width / 2);
      set_fraction((substep + 0.5) * width);
      run_stage(count, next_, width / 3, width / 2);
      run_stage(count, next_, width / 3, width);
      set_fraction((substep + 1) * width);
      run_stage(count, next_, width / 6, 0);
      current_.swap(next_);
      std::copy_n(current_.data(), current_.size(), stage_.data());
    }
    return inputs_.data();
  }

 private:
  void set_fraction(double fraction) {
    std::fill_n(&stage_(0, cumulant_count_), kBlockSize, fraction);
  }

  /// With r the rates at `stage_`:  next_ <- partial_sum + weight r,  stage_ <- current_ + offset
  /// r.
  void run_stage(int count, const Matrix& partial_sum, double weight, double offset) {
    evaluator_.run_block(inputs_.data(), 0, count);
    for (Index k = 0; k < cumulant_count_; ++k) {
      const double *rates = evaluator_.get_row_output(k), *sum = &partial_sum(0, k),
                   *current = &current_(0, k);
      double *next = &next_(0, k), *stage = &stage_(0, k);
      for (int i = 0; i < count; i += simd::kLanes) {
        const simd::Packet rate = simd::load(rates + i);
        simd::store(next + i, simd::load(sum + i) + weight * rate);
        simd::store(stage + i, simd::load(current + i) + offset * rate);
      }
    }
  }

  Evaluator evaluator_;
  Index cumulant_count_;
  Matrix current_, next_, stage_;  // (kBlockSize, cumulants); `stage_` ends with the fraction
  std::vector<const double*> inputs_;
};

}  // namespace

double MomentRows::estimate_evaluation_cost() const {
  const double stage_cost = rates.estimate_row_cost() + 2 * rates.row_outputs.size();
  return columns.rows() * density.estimate_row_cost() +
         4 * stage_cost * substep_counts.cast<double>().sum();
}

Matrix MomentRows::integrate(const Vector& theta, int output_count) const {
  constexpr int kBlockSize = CumulantIntegrator::kBlockSize;
  std::vector<double> scalars(theta.begin(), theta.end());
  scalars.insert(scalars.end(), constants.begin(), constants.end());
  Matrix outputs(columns.rows(), output_count);
  parallel_for(count_chunks(columns.rows()), estimate_evaluation_cost(), [&](Index chunk) {
    CumulantIntegrator integrator(rates, scalars.data());
    Evaluator evaluator(density, scalars.data());
    const Index end = std::min(columns.rows(), (chunk + 1) * kChunkSize);
    for (Index begin = chunk * kChunkSize; begin < end; begin += kBlockSize) {
      check_interrupt();
      const int count = std::min<Index>(kBlockSize, end - begin);
      evaluator.run_block(
          integrator.integrate(columns, begin, count, substep_counts[begin + count - 1]), 0, count);
      for (int k = 0; k < output_count; ++k)
        std::copy_n(evaluator.get_row_output(k), count, &outputs(begin, k));
    }
  });
  return outputs;
}

MomentContrast::MomentContrast(const Contrast& delegate, Stencil stencil,
                               std::vector<MomentRows> groups, Index term_count)
    : NumericalContrast(delegate, std::move(stencil)),
      groups_(std::move(groups)),
      term_count_(term_count) {
  for (const MomentRows& rows : groups_) evaluation_cost_ += rows.estimate_evaluation_cost();
}

double MomentContrast::compute_value(const Vector& theta) const {
  double value = 0;
  for (const MomentRows& rows : groups_) value += rows.weights.dot(rows.integrate(theta, 1).col(0));
  return value;
}

Vector MomentContrast::compute_terms(const Vector& theta) const {
  Vector terms = Vector::Zero(term_count_);
  for (const MomentRows& rows : groups_) {
    const Matrix log_densities = rows.integrate(theta, 1);
    for (Index i = 0; i < log_densities.rows(); ++i)
      terms[rows.term_indices[i]] += rows.weights[i] * log_densities(i, 0);
  }
  return terms;
}

Matrix MomentContrast::compute_term_differences(const RowMatrix& points) const {
  Matrix differences(term_count_, size());
  for (Index j = 0; j < size(); ++j)
    differences.col(j) = compute_terms(points.row(2 * j)) - compute_terms(points.row(2 * j + 1));
  return differences;
}

}  // namespace rootn::sde
