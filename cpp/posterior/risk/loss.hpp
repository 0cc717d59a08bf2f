// A loss w(u), compiled. Its gradient has an ordinary part, and a part on the surface of each jump.
#pragma once

#include "posterior/target/prior.hpp"

namespace rootn::posterior {

/// Each tape takes u in its columns, and one scalar e, with which it reads |u| as sqrt(|u|^2 +
/// e^2).
struct Loss {
  /// w rises by `height` where `level` turns positive, at most once along each ray from 0.
  struct Jump {
    Tape level;
    Tape sides;     // the height, then the gradient of the level
    double radius;  // if the surface is a sphere; else NaN
  };

  Tape value;
  std::optional<Tape> gradient;  // none if w is constant between its jumps
  std::vector<Jump> jumps;
  bool quadratic, convex;
  double half_height_radius;  // the radius at which a bounded loss is half-way up; else infinity
};

/// A loss at a scale: w(A^-1 (z - theta)).
struct ScaledLoss {
  const Loss* loss;
  Matrix A, inverse;
  double log_det;

  Matrix errors(const Vector& z, const Matrix& points) const {
    Matrix differences(points.rows(), points.cols());
    for (Index j = 0; j < z.size(); ++j) differences.col(j) = z[j] - points.col(j).array();
    return transform_rows(differences, inverse);
  }

  Matrix values(const Vector& z, const Matrix& points) const {
    return evaluate_rows(loss->value, errors(z, points));
  }

  /// How far each parameter moves when u moves by 1.
  Vector lengths() const { return A.rowwise().norm(); }

  /// The same loss with parameter j's scale multiplied by `factor`.
  ScaledLoss stretched(Index j, double factor) const {
    ScaledLoss result = *this;
    result.A.row(j) *= factor, result.inverse.col(j) /= factor, result.log_det += std::log(factor);
    return result;
  }
};

}  // namespace rootn::posterior
