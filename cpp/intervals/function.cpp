#include "intervals/function.hpp"

namespace rootn {

double ParameterFunction::compute_linked(const Vector& theta, Vector* gradient,
                                         Matrix* hessian) const {
  const Index q = indices.size(), p = theta.size();
  Vector outputs;
  if (!is_parameter()) {
    Vector arguments(q);
    for (Index a = 0; a < q; ++a) arguments[a] = theta[indices[a]];
    outputs = evaluate(arguments);
  }
  const double parameter_outputs[] = {theta[indices[0]], 1, 0};
  const double* value = is_parameter() ? parameter_outputs : outputs.data();
  const double *first = value + 1, *second = first + q;
  const double slope = link.compute_slope(*value), curvature = link.compute_curvature(*value);
  if (gradient) gradient->setZero(p);
  if (hessian) hessian->setZero(p, p);
  for (Index a = 0; a < q; ++a) {
    if (gradient) (*gradient)[indices[a]] = slope * first[a];
    for (Index b = 0; hessian && b <= a; ++b)
      (*hessian)(indices[a], indices[b]) = (*hessian)(indices[b], indices[a]) =
          slope * *second++ + curvature * first[a] * first[b];
  }
  return link.apply(*value);
}

}  // namespace rootn
