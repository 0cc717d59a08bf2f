#include "models/state_space/nonlinear/particle_filter.hpp"

#include <cmath>
#include <random>

#include "base/parallel.hpp"
#include "models/diffusion/lane_random.hpp"

namespace rootn::filtering {
namespace {

/// The points of one copy become the affine image of `shared` that has the moments `target`, where
/// `shared` has the moments `source`.
void match_moments(const Matrix& shared, const Moments& source, const Moments& target,
                   Matrix& points) {
  const Index m = shared.cols();
  Matrix source_root, target_root, map(m, m);
  factor_semidefinite(source.covariance, source_root);
  factor_semidefinite(target.covariance, target_root);
  // The map is I + (target_root - source_root) source_root^-1, which allows a singular root.
  Vector row(m), center = target.mean;
  for (Index j = 0; j < m; ++j) {
    for (Index k = 0; k < m; ++k) row[k] = target_root(j, k) - source_root(j, k);
    solve_lower_transposed(source_root, row.data());
    row[j] += 1;
    for (Index k = 0; k < m; ++k) map(j, k) = row[k], center[j] -= row[k] * source.mean[k];
  }
  transform_points(shared, map, center, points);
}

/// Systematic resampling.
Matrix resample(const Matrix& points, const Vector& weights, double uniform) {
  const Index count = points.rows();
  Matrix result(count, points.cols());
  Index source = 0;
  double sum = weights[0];
  for (Index q = 0; q < count; ++q) {
    while (sum <= (q + uniform) / count && source + 1 < count) sum += weights[++source];
    for (Index j = 0; j < points.cols(); ++j) result(q, j) = points(source, j);
  }
  return result;
}

}  // namespace

Matrix run_particle_filter(const SigmaPointProblem& problem, const RowMatrix& thetas,
                           const ParticleOptions& options) {
  const Index n = problem.steps.size(), m = problem.get_state_count(), copy_count = thetas.rows(),
              noise_count = problem.get_noise_count(), count = options.particle_count;
  Matrix terms(n, copy_count);
  std::vector<GaussianStates> gaussian_states(copy_count);
  for (Index c = 0; c < copy_count; ++c)
    terms.col(c) = run_sigma_point_filter(problem, thetas.row(c), &gaussian_states[c]);

  std::mt19937_64 generator(options.seed);
  std::vector<std::uint64_t> streams(count);
  Vector signs(count);
  for (Index q = 0; q < count;
       q += 2) {  // Neighbours often share an ancestor, so they are antithetic.
    streams[q] = streams[q + 1] = generator();
    signs[q] = 1, signs[q + 1] = -1;
  }
  Matrix normals(count, std::max(m, noise_count)), workspace(count, m), log_densities(count, 1),
      root;
  const auto draw_normals = [&](Index column_count) {
    sde::draw_lane_randoms(streams.data(), signs.data(), count, column_count, 0, normals.data(),
                           count);
  };
  std::vector<Matrix> particles(copy_count, workspace);
  std::vector<Vector> weights(copy_count), scalars(copy_count);
  std::vector<Moments> moments(copy_count);

  for (Index t = 0; t < n; ++t) {
    check_interrupt();
    if (problem.is_first[t] || problem.is_conditioned[t]) {
      draw_normals(m);
      for (Index c = 0; c < copy_count; ++c) {
        factor_semidefinite(Matrix::Map(&gaussian_states[c].filtered_covariances(t, 0), m, m),
                            root);
        transform_points(normals, root, Vector::Map(&gaussian_states[c].filtered_means(t, 0), m),
                         particles[c]);
      }
      continue;
    }
    for (Index c = 0; c < copy_count; ++c) {
      scalars[c] = append_row(thetas.row(c), problem.values, t);
      scalars[c].conservativeResize(problem.step.scalar_input_count);
    }
    const Index substep_count =
        problem.part_counts[t] * problem.get_substep_count() * options.substep_factor;
    split_step(0, problem.steps[t], substep_count, [&](Index k, const auto& times) {
      if (k < substep_count) draw_normals(noise_count);
      for (Index c = 0; c < copy_count; ++c) {
        std::ranges::copy(times, scalars[c].data() + scalars[c].size() - times.size());
        std::vector<const double*> columns = get_columns(particles[c]);
        for (Index r = 0; r < noise_count; ++r) columns.push_back(&normals(0, r));
        Evaluator evaluator(problem.step, scalars[c].data());
        evaluate_points(evaluator, columns, workspace);
        particles[c].swap(workspace);
      }
    });

    if (!problem.is_observed[t]) continue;
    Vector failures = Vector::Zero(count);  // NaN for a particle that fails in any copy
    for (Index c = 0; c < copy_count; ++c) {
      Evaluator evaluator(problem.log_density, scalars[c].data());
      evaluate_points(evaluator, get_columns(particles[c]), log_densities);
      weights[c] = log_densities;
      for (Index q = 0; q < count; ++q) failures[q] += 0 * weights[c][q];
      for (Index j = 0; j < m; ++j)
        for (Index q = 0; q < count; ++q) failures[q] += 0 * particles[c](q, j);
    }
    for (Index c = 0; c < copy_count; ++c) {
      weights[c] += failures;
      terms(t, c) = normalize_log_weights(weights[c]) - std::log(count);
      moments[c].compute(particles[c], weights[c]);
    }
    particles[0] = resample(particles[0], weights[0], std::ldexp(generator() >> 11, -53));
    for (Index c = 1; c < copy_count; ++c)
      match_moments(particles[0], moments[0], moments[c], particles[c]);
  }
  return terms;
}

}  // namespace rootn::filtering
