#include "bindings/common.hpp"
#include "distributions/batch.hpp"

namespace rootn {

void bind_dist(py::module_ m) {
  const auto check = [](const Integrand& integrand, const RowMatrix& scalars, Index count) {
    require(scalars.cols() == integrand.values.scalar_input_count, "wrong number of scalars");
    require(scalars.rows() == 1 || scalars.rows() == count, "wrong number of rows");
  };

  py::class_<Integrand>(m, "Integrand")
      .def(py::init(
          [](const Tape& components, const Tape& values, bool discrete, bool has_kinks, bool atom) {
            require(components.scalar_outputs.size() == 2 && !values.row_outputs.empty(),
                    "wrong outputs");
            return Integrand{components, values, discrete, has_kinks, atom};
          }))
      .def("integrate",
           [=](const Integrand& integrand, const RowMatrix& scalars, const Vector& lower,
               const Vector& upper) {
             check(integrand, scalars, lower.size());
             require(upper.size() == lower.size(), "lower and upper differ in length");
             const ScopedGilRelease released;
             return compute_integrals(integrand, scalars, lower, upper);
           })
      .def("quantiles",
           [=](const Integrand& integrand, const RowMatrix& scalars, const Vector& levels) {
             check(integrand, scalars, levels.size());
             const ScopedGilRelease released;
             return compute_quantiles(integrand, scalars, levels);
           });
}

}  // namespace rootn
