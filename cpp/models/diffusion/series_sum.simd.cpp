#include "models/diffusion/series_sum.hpp"

#include <stdexcept>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "models/diffusion/series.hpp"

namespace rootn::sde {
namespace {

constexpr int kBlock = 64, kMaxArguments = 5, kMaxOutputs = 21;

}  // namespace

SeriesSum::SeriesSum(const Contrast& delegate, const Series& series, SeriesProgram program,
                     Vector known, Table table)
    : DelegatingContrast(delegate),
      series_(series),
      program_(std::move(program)),
      known_(std::move(known)),
      table_(std::move(table)) {
  if (std::ssize(program_.inner.row_outputs) != series.arguments)
    throw std::invalid_argument("the inner tape does not give the arguments of the series");
}

double SeriesSum::estimate_evaluation_cost() const {
  return 4000 + table_.rows * series_.cost_per_row;
}

Vector SeriesSum::run(const Tape& outer, const Vector& theta, Matrix* rows) const {
  Vector scalars(theta.size() + known_.size());
  scalars << theta, known_;
  const int given = table_.columns.size(), outputs = outer.column_input_count - given;
  Matrix sums = Matrix::Zero(outer.sums.size(), count_chunks(table_.rows));
  parallel_for(sums.cols(), estimate_evaluation_cost(), [&](Index chunk) {
    check_interrupt();
    Evaluator inside(program_.inner, scalars.data()), outside(outer, scalars.data());
    alignas(64) double block[kMaxOutputs][kBlock];
    std::vector<const double*> columns(outer.column_input_count);
    for (int k = 0; k < outputs; ++k) columns[given + k] = block[k];

    run_chunk(inside, table_, chunk, [&](Index begin, int count) {
      const double* arguments[kMaxArguments];
      for (int k = 0; k < series_.arguments; ++k) arguments[k] = inside.get_row_output(k);
      for (int first = 0; first < count; first += kBlock) {
        const int size = std::min(kBlock, count - first);
        for (int i = 0; i < size; i += simd::kLanes) {
          simd::Packet in[kMaxArguments], out[kMaxOutputs];
          for (int k = 0; k < series_.arguments; ++k) in[k] = simd::load(arguments[k] + first + i);
          series_.apply(in, outputs > 1, out);
          for (int k = 0; k < outputs; ++k) simd::store(block[k] + i, out[k]);
        }
        for (int k = 0; k < given; ++k) columns[k] = table_.columns[k] + begin + first;
        outside.run_block(columns.data(), 0, size);
        for (Index k = 0; rows && k < rows->cols(); ++k)
          std::copy_n(outside.get_row_output(k), size, &(*rows)(begin + first, k));
      }
    });
    outside.add_sums(sums.col(chunk).data());
  });
  const Vector totals = sums.rowwise().sum();
  Vector result(outer.scalar_outputs.size());
  Evaluator(outer, scalars.data()).run_epilogue(result.data(), totals.data());
  return result;
}

double SeriesSum::compute_value(const Vector& theta) const { return run(program_.value, theta)[0]; }

double SeriesSum::compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const {
  const Vector all = run(program_.hessian, theta);
  gradient = all.segment(1, size());
  hessian = unpack_symmetric(all.data() + 1 + size(), size());
  return all[0];
}

Vector SeriesSum::compute_terms(const Vector& theta) const {
  Matrix rows(table_.rows, 1);
  run(program_.terms, theta, &rows);
  return rows;
}

Matrix SeriesSum::compute_scores(const Vector& theta) const {
  Matrix rows(table_.rows, size());
  run(program_.scores, theta, &rows);
  return rows;
}

}  // namespace rootn::sde
