#include "contrast/row_sum.hpp"

#include <sys/mman.h>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "contrast/subsample.hpp"
#include "numerics/array_math.hpp"

namespace rootn {
namespace {

constexpr double kCallCost = 2000;
constexpr SubsampleOptions kSubsampleOptions{.min_rows = 1024, .min_reduction = 2};

/// Faulting in small pages costs more than filling them.
void prefer_huge_pages([[maybe_unused]] Vector& storage) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kPage = 4096;
  const auto begin = reinterpret_cast<std::uintptr_t>(storage.data()) / kPage * kPage;
  if (storage.size() >= 1 << 19)
    madvise(reinterpret_cast<void*>(begin), storage.size() * sizeof(double), MADV_HUGEPAGE);
#endif
}

}  // namespace

RowSum::RowSum(const RowProgram& program, std::vector<double> constants, Table table)
    : program_(program), scalars_(std::move(constants)), table_(std::move(table)) {
  const Tape& prepare = program.prepare;
  const Index stride = (table_.rows + 7) / 8 * 8;  // keeps each column aligned
  prepared_.resize(stride * prepare.row_outputs.size());
  prefer_huge_pages(prepared_);
  scalars_.resize(prepare.scalar_input_count + prepare.scalar_outputs.size());
  evaluate_tape(prepare, scalars_.data(), table_, scalars_.data() + prepare.scalar_input_count,
                prepared_.data(), stride);
  for (std::size_t k = 0; k < prepare.row_outputs.size(); ++k)
    table_.columns.push_back(prepared_.data() + k * stride);
}

double RowSum::estimate_evaluation_cost() const {
  return kCallCost + table_.rows * program_.value.estimate_row_cost();
}

/// Valid until the next call on this thread. Evaluators copy it at the start of each chunk.
const double* RowSum::gather_inputs(const Vector& theta) const {
  thread_local std::vector<double> inputs;
  inputs.assign(theta.data(), theta.data() + theta.size());
  inputs.insert(inputs.end(), scalars_.begin(), scalars_.end());
  return inputs.data();
}

Vector RowSum::compute_totals(const Tape& tape, const Vector& theta) const {
  Vector result(tape.scalar_outputs.size());
  evaluate_tape(tape, gather_inputs(theta), table_, result.data());
  return result;
}

Matrix RowSum::compute_by_row(const Tape& tape, const Vector& theta) const {
  Matrix result(table_.rows, tape.row_outputs.size());
  evaluate_tape(tape, gather_inputs(theta), table_, nullptr, result.data(), table_.rows);
  return result;
}

double RowSum::compute_value(const Vector& theta) const {
  double result;
  evaluate_tape(program_.value, gather_inputs(theta), table_, &result);
  return result;
}

double RowSum::compute_gradient(const Vector& theta, Vector& gradient) const {
  const Vector outputs = compute_totals(program_.gradient, theta);
  gradient = outputs.tail(size());
  return outputs[0];
}

double RowSum::compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const {
  const Index p = size();
  const Vector outputs = compute_totals(program_.hessian, theta);
  gradient = outputs.segment(1, p);
  hessian = unpack_symmetric(outputs.data() + 1 + p, p);
  return outputs[0];
}

Vector RowSum::compute_terms(const Vector& theta) const {
  return compute_by_row(program_.terms, theta);
}

Matrix RowSum::compute_scores(const Vector& theta) const {
  return compute_by_row(program_.scores, theta);
}

Matrix RowSum::compute_score_variance(const Vector& theta) const {
  const Index p = size(), chunk_count = count_chunks(table_.rows);
  const double* scalars = gather_inputs(theta);
  Matrix chunk_sums = Matrix::Zero(p * p, chunk_count);
  const double per_row = program_.scores.estimate_row_cost() + 0.6 * p * p;
  parallel_for(chunk_count, table_.rows * per_row, [&](Index chunk) {
    Evaluator evaluator(program_.scores, scalars);
    run_chunk(evaluator, table_, chunk, [&](Index, int count) {
      for (Index j = 0; j < p; ++j)
        for (Index i = j; i < p; ++i)
          chunk_sums(i + p * j, chunk) +=
              compute_dot_product(evaluator.get_row_output(i), evaluator.get_row_output(j), count);
    });
  });
  const Matrix lower = Vector(chunk_sums.rowwise().sum()).reshaped(p, p);
  return lower.selfadjointView<Eigen::Lower>();
}

Vector RowSum::guess_parameters() const {
  return compute_totals(program_.guess, Vector::Zero(size()));
}

std::unique_ptr<Contrast> RowSum::create_subsample() const {
  const std::vector<Index> rows = choose_subsample_rows(table_.rows, size(), kSubsampleOptions);
  if (rows.empty()) return nullptr;
  Matrix sample(rows.size(), program_.prepare.column_input_count);
  Table table{{}, sample.rows()};
  for (Index k = 0; k < sample.cols(); ++k) {
    for (Index i = 0; i < sample.rows(); ++i) sample(i, k) = table_.columns[k][rows[i]];
    table.columns.push_back(sample.col(k).data());
  }
  const std::vector constants(scalars_.begin(),
                              scalars_.begin() + program_.prepare.scalar_input_count);
  auto subsample = std::make_unique<RowSum>(program_, constants, std::move(table));
  subsample->sample_ = std::move(sample);
  return subsample;
}

Vector RowSum::canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const {
  Vector result = theta;
  for (std::size_t k = 0; k < program_.symmetries.size(); ++k) {
    Vector flipped = result;
    for (const int j : program_.symmetries[k]) flipped[j] = -flipped[j];
    if (feasible_set.contains(flipped) && compute_totals(program_.signs, result)[k] < 0)
      result = flipped;
  }
  return result;
}

RowSumBatch::RowSumBatch(const RowProgram& program, std::vector<double> constants, Table table,
                         std::vector<Index> begins, std::vector<Index> lengths)
    : program_(program),
      constants_(std::move(constants)),
      table_(std::move(table)),
      begins_(std::move(begins)),
      lengths_(std::move(lengths)) {}

double RowSumBatch::estimate_evaluation_cost() const {
  return size() * kCallCost + table_.rows * program_.value.estimate_row_cost();
}

std::shared_ptr<const Contrast> RowSumBatch::create_contrast(Index i) const {
  Table part{table_.columns, lengths_[i]};
  for (const double*& column : part.columns) column += begins_[i];
  return std::make_shared<RowSum>(program_, constants_, std::move(part));
}

}  // namespace rootn
