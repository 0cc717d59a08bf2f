#include "models/empirical_bayes/marginal_likelihood.hpp"

#include <algorithm>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "numerics/array_math.hpp"

namespace rootn::eb {
namespace {

/// The atoms at which a block's likelihoods are not negligible.
struct Window {
  Window(const Block& block, const Vector& theta) {
    const double *begin = theta.data(), *end = begin + theta.size();
    points = {std::lower_bound(begin, end, block.lower), std::upper_bound(begin, end, block.upper)};
    first = points.data() - begin, count = points.size();
  }
  Points points;
  Index first, count;
};

/// Calls add(window, part(block, window)) for each block in order; the parts run in parallel.
template <class Part, class Add>
void reduce_blocks(const Likelihood& likelihood, const Vector& theta, Part part, Add add) {
  const auto& blocks = likelihood.blocks;
  const Index batch = theta.size() > 200 ? 4 : 128;  // bounds the memory of the parts
  std::vector<Matrix> parts(batch);
  for (Index begin = 0; begin < std::ssize(blocks); begin += batch) {
    check_interrupt();
    const Index count = std::min(batch, std::ssize(blocks) - begin);
    double work = 0;
    for (Index k = begin; k < begin + count; ++k)
      work += 20.0 * blocks[k].count * Window(blocks[k], theta).count;
    parallel_for(count, work, [&](Index k) {
      parts[k] = part(blocks[begin + k], Window(blocks[begin + k], theta));
    });
    for (Index k = 0; k < count; ++k) add(Window(blocks[begin + k], theta), parts[k]);
  }
}

}  // namespace

Marginal marginal(const Likelihood& likelihood, const Atoms& prior) {
  Marginal result{0, Vector(likelihood.row_weights.size()), Vector::Zero(prior.w.size())};
  reduce_blocks(
      likelihood, prior.theta,
      [&](const Block& block, const Window& window) {
        const Matrix L = likelihood.values(block, window.points);
        const auto row_weights = likelihood.row_weights.segment(block.begin, block.count);
        const Vector f = multiply_vector(L, prior.w.segment(window.first, window.count));
        auto ratios = result.ratios.segment(block.begin, block.count);
        ratios = row_weights.cwiseQuotient(f);
        Vector sums(window.count + 1);
        sums.head(window.count) = multiply_transposed(L, ratios);
        sums[window.count] =
            f.minCoeff() > 1e-100 ? row_weights.dot(compute_log(f).matrix()) : -kInfinity;
        return sums;
      },
      [&](const Window& window, const Matrix& sums) {
        result.D.segment(window.first, window.count) += sums.col(0).head(window.count);
        result.loglik += sums(window.count, 0);
      });
  return result;
}

Vector evaluate_gradient_function(const Likelihood& likelihood, const Vector& ratios,
                                  const Vector& theta) {
  Vector D = Vector::Zero(theta.size());
  reduce_blocks(
      likelihood, theta,
      [&](const Block& block, const Window& window) -> Vector {
        return multiply_transposed(likelihood.values(block, window.points),
                                   ratios.segment(block.begin, block.count));
      },
      [&](const Window& window, const Matrix& sums) {
        D.segment(window.first, window.count) += sums.col(0);
      });
  return D;
}

Curvature curvature(const Likelihood& likelihood, const Atoms& prior, const Vector& ratios,
                    bool with_positions) {
  const Index parameters_per_atom = 1 + with_positions, size = parameters_per_atom * prior.w.size();
  std::vector<Index> ends(size + 1);
  for (const Block& block : likelihood.blocks) {
    const Window window(block, prior.theta);
    Index& end = ends[parameters_per_atom * window.first];
    end = std::max(end, parameters_per_atom * (window.first + window.count));
  }
  ends.pop_back();
  Curvature result{Vector::Zero(size), SkylineMatrix(std::move(ends))};
  for (Index j = 0; j < size; j += parameters_per_atom) result.gradient[j] = -1;

  reduce_blocks(
      likelihood, prior.theta,
      [&](const Block& block, const Window& window) {
        const auto r = ratios.segment(block.begin, block.count);
        Matrix L = with_positions ? likelihood.derivatives(block, window.points)
                                  : likelihood.values(block, window.points);
        const Vector sums = multiply_transposed(L, r);
        const auto w = prior.w.segment(window.first, window.count);
        const Index m = parameters_per_atom * window.count;
        const Vector unit =
            r.cwiseQuotient(likelihood.row_weights.segment(block.begin, block.count).cwiseSqrt());
        Vector gradient(m);
        for (Index k = 0; k < m; ++k) {
          const Index from = with_positions ? 3 * (k / 2) + k % 2 : k;
          const double factor = k % parameters_per_atom ? w[k / 2] : 1;
          gradient[k] = factor * sums[from];
          L.col(k) = factor * L.col(from).cwiseProduct(unit);
        }
        L.conservativeResize(Eigen::NoChange, m);
        // Products that underflow are slow.
        L = (L.array().abs() > 1e-100).select(L, 0);
        Matrix part = multiply(L.transpose(), L);
        for (Index j = 0; with_positions && j < window.count; ++j) {
          part(2 * j + 1, 2 * j) -= sums[3 * j + 1];
          part(2 * j + 1, 2 * j + 1) -= w[j] * sums[3 * j + 2];
        }
        part.conservativeResize(m, m + 1);
        part.col(m) = gradient;
        return part;
      },
      [&](const Window& window, const Matrix& part) {
        const Index first = parameters_per_atom * window.first, m = part.rows();
        result.gradient.segment(first, m) += part.col(m);
        for (Index k = 0; k < m; ++k)
          result.information.get_column(first + k).head(m - k) += part.col(k).tail(m - k);
      });
  return result;
}

}  // namespace rootn::eb
