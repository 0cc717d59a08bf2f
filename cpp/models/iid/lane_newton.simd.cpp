#include "models/iid/lane_newton.hpp"

#include <algorithm>

#include "formula/lane_evaluator.hpp"

namespace rootn {
namespace {

using namespace simd;

constexpr int kMaxParameters = 6, kMaxRows = 128, kMaxIterations = 16;
constexpr double kNegligibleGain = 1e-17;  // twice the predicted increase of the next step
constexpr double kSmallestPivot = 1e-6;

using Square = Packet[kMaxParameters][kMaxParameters];

/// Inverts a symmetric matrix in place by sweeping. Returns where it is safely positive definite.
Mask invert(Square& S, int p) {
  Packet diagonal[kMaxParameters];
  for (int k = 0; k < p; ++k) diagonal[k] = S[k][k];
  Mask definite = ~Mask();
  for (int k = 0; k < p; ++k) {
    definite &= (S[k][k] > kSmallestPivot * diagonal[k]) & (diagonal[k] > 0);
    const Packet r = 1.0 / S[k][k];
    for (int i = 0; i < p; ++i)
      for (int j = 0; j <= i; ++j)
        if (i != k && j != k) S[j][i] = S[i][j] -= S[i][k] * S[k][j] * r;
    for (int i = 0; i < p; ++i) S[i][k] = S[k][i] = i == k ? -r : S[i][k] * r;
  }
  for (int i = 0; i < p; ++i)
    for (int j = 0; j < p; ++j) S[i][j] = -S[i][j];
  return definite;
}

/// Copies each lane's rows into the table, and returns the lanes that fit. Others repeat a row.
Mask fill_table(LaneTable& table, const SampleProgram& program, std::span<const Lane> lanes) {
  Index rows[kLanes][kMaxRows], counts[kLanes] = {};
  Mask usable = {};
  for (std::size_t k = 0; k < lanes.size(); ++k) {
    Index count = 0;
    for (Index row = lanes[k].begin; row < lanes[k].end && count <= kMaxRows; ++row)
      if ((!lanes[k].weights || lanes[k].weights[row] > 0) && ++count <= kMaxRows)
        rows[k][count - 1] = row;
    if (count && count <= kMaxRows) counts[k] = count, usable[k] = -1;
  }
  const int longest_lane = std::ranges::max_element(counts) - counts, columns = program.columns();
  table.rows = counts[longest_lane];
  table.cells.resize(table.rows * (columns + program.rows.prepare.row_outputs.size()));
  table.row_masks.resize(table.rows);
  Packet sizes;
  for (int k = 0; k < kLanes && table.rows; ++k) {
    const int from = counts[k] ? k : longest_lane;
    const Lane& lane = lanes[from];
    sizes[k] = counts[from];
    for (int j = 0; j < columns; ++j) {
      const double* column =
          lane.weights && j + 1 == columns ? lane.weights : lane.table->columns[j];
      Packet* to = table.get_column(j);
      for (Index i = 0; i < table.rows; ++i)
        to[i][k] = column[rows[from][std::min(i, counts[from] - 1)]];
    }
  }
  for (Index i = 0; i < table.rows; ++i) table.row_masks[i] = simd::is_less(broadcast(i), sizes);
  return usable;
}

class LaneNewtonSolver {
 public:
  LaneNewtonSolver(const SampleProgram& program, const FeasibleSet& feasible_set, LaneTable& table)
      : tapes_(program.rows), feasible_set_(feasible_set), table_(table), p_(feasible_set.size()) {
    const Tape& prepare = tapes_.prepare;
    theta_.resize(tapes_.hessian.scalar_input_count, broadcast(0));
    for (int j = 0; j < program.width(); ++j) theta_[p_ + j] = *table.get_column(j);
    evaluate_lanes(prepare, &theta_[p_], table, &theta_[p_] + prepare.scalar_input_count);
    evaluate_lanes(tapes_.guess, theta_.data(), table, outputs_);
    std::copy_n(outputs_, p_, theta_.data());
  }

  void run(Mask active, std::span<const Lane> lanes, std::span<Estimate> results) {
    Packet best_value = broadcast(-kInfinity), last_gain = broadcast(kInfinity);
    for (std::size_t k = 0; k < lanes.size(); ++k) {
      if (!lanes[k].start) continue;
      for (int j = 0; j < p_; ++j) theta_[j][k] = lanes[k].start[j];
      last_gain[k] = 0;  // It may lie on a plateau, so one step must show the rate of convergence.
    }
    Packet base[kMaxParameters], step[kMaxParameters] = {};
    std::copy_n(theta_.data(), p_, base);
    for (int iteration = 0; iteration < kMaxIterations && simd::reduce_any(active); ++iteration) {
      evaluate_lanes(tapes_.hessian, theta_.data(), table_, outputs_);
      Packet full_step[kMaxParameters], gain;
      const Packet value = outputs_[0];
      const Mask improved = newton_step(full_step, gain) &
                            (value >= best_value - 1e-9 - 1e-12 * simd::abs(best_value));
      const Mask converged =
          active & improved & (gain < kNegligibleGain) & (gain < 1e-3 * last_gain);
      if (simd::reduce_any(converged)) store_optima(converged, full_step, results);
      active &= ~converged & (iteration ? ~Mask() : improved);

      // Where the last step did not increase the value, half of it is tried.
      best_value = improved ? value : best_value, last_gain = improved ? gain : last_gain;
      for (int j = 0; j < p_; ++j) {
        base[j] = improved ? theta_[j] : base[j], step[j] = improved ? full_step[j] : 0.5 * step[j];
        theta_[j] = feasible_set_.is_scale[j] ? base[j] * exp(step[j]) : base[j] + step[j];
      }
    }
  }

 private:
  Packet hessian(int i, int j) const {
    return outputs_[1 + p_ + std::max(i, j) * (std::max(i, j) + 1) / 2 + std::min(i, j)];
  }

  /// In the logarithms of the scales. Returns where the point is inside and well determined.
  Mask newton_step(Packet* step, Packet& gain) {
    Packet unit[kMaxParameters], g[kMaxParameters];
    Mask is_regular = simd::abs(outputs_[0]) < kInfinity;
    for (int i = 0; i < p_; ++i) {
      unit[i] = feasible_set_.is_scale[i] ? theta_[i] : broadcast(1),
      g[i] = unit[i] * outputs_[1 + i];
      for (int j = 0; j <= i; ++j) S_[i][j] = S_[j][i] = -hessian(i, j) * unit[i] * unit[j];
      is_regular &= (theta_[i] > feasible_set_.lower[i]) & (theta_[i] < feasible_set_.upper[i]);
      is_regular &= -hessian(i, i) * theta_[i] * theta_[i] < 1e20;
      if (feasible_set_.is_scale[i]) is_regular &= (S_[i][i] -= g[i]) > 1e-3;
    }
    is_regular &= invert(S_, p_);
    gain = broadcast(0);
    for (int i = 0; i < p_; ++i) {
      step[i] = broadcast(0);
      for (int j = 0; j < p_; ++j) step[i] += S_[i][j] * g[j];
      gain += step[i] * g[i];
    }
    return is_regular & (gain < kInfinity);
  }

  void store_optima(Mask converged, const Packet* step, std::span<Estimate> results) {
    for (std::size_t k = 0; k < results.size(); ++k) {
      if (!converged[k]) continue;
      Optimum& optimum = results[k].optimum;
      optimum.status = Status::converged, optimum.value = outputs_[0][k];
      optimum.theta.resize(p_), optimum.hessian.resize(p_, p_);
      for (int i = 0; i < p_; ++i) {
        const double theta = theta_[i][k];
        optimum.theta[i] = theta + step[i][k] * (feasible_set_.is_scale[i] ? theta : 1);
        for (int j = 0; j < p_; ++j) optimum.hessian(i, j) = hessian(i, j)[k];
      }
    }
  }

  const RowProgram& tapes_;
  const FeasibleSet& feasible_set_;
  LaneTable& table_;
  int p_;
  std::vector<Packet> theta_;  // then the tapes' other scalar inputs
  Packet outputs_[1 + kMaxParameters * (kMaxParameters + 3) / 2];
  Square S_;
};

bool supports_lanes(const SampleProgram& program) {
  return program.is_unimodal && !program.predictors && program.integrands.empty() &&
         program.rows.symmetries.empty() && program.canonical.scalar_outputs.empty() &&
         program.rows.guess.scalar_outputs.size() <= kMaxParameters;
}

}  // namespace

Index count_lanes(const SampleProgram& program) { return supports_lanes(program) ? kLanes : 1; }

void maximize_in_lanes(const SampleProgram& program, const FeasibleSet& feasible_set,
                       std::span<const Lane> lanes, std::span<Estimate> results) {
  if (!supports_lanes(program) || feasible_set.b.size()) return;
  thread_local LaneTable table;
  const Mask usable = fill_table(table, program, lanes);
  if (simd::reduce_any(usable))
    LaneNewtonSolver(program, feasible_set, table).run(usable, lanes, results);
}

}  // namespace rootn
