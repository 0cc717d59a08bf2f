#include "base/linear_algebra.hpp"
#include "bindings/common.hpp"
#include "contrast/row_sum.hpp"
#include "models/callable/callable_contrast.hpp"
#include "optimize/estimate.hpp"
#include "optimize/newton.hpp"

namespace rootn {
namespace {

using ReleaseGil = py::call_guard<ScopedGilRelease>;

constexpr const char* kStatusNames[] = {"converged", "no_start",   "unbounded", "at_infinity",
                                        "singular",  "degenerate", "stalled"};

/// A batch of contrasts that Python has built.
struct ContrastList final : ContrastBatch {
  explicit ContrastList(std::vector<std::shared_ptr<const Contrast>> all) : all(std::move(all)) {}
  Index size() const override { return all.size(); }
  double estimate_evaluation_cost() const override {
    return all.empty() ? 0 : size() * all[0]->estimate_evaluation_cost();
  }
  std::shared_ptr<const Contrast> create_contrast(Index i) const override { return all[i]; }

  std::vector<std::shared_ptr<const Contrast>> all;
};

/// The results as a dict of arrays, with one row for each; NaN where there is nothing to report.
py::dict tabulate(const std::vector<Estimate>& estimates, Index p) {
  const Index k = estimates.size();
  RowMatrix theta(k, p), hessian(k, p * p), inverse(k, p * p), robust(k, p * p), flags(k, p);
  RowMatrix counts(k, 3);
  Vector value(k);
  py::list status;
  for (Index i = 0; i < k; ++i) {
    const auto& [optimum, covariance] = estimates[i];
    const auto put = [i](RowMatrix& table, const double* from, Index size) {
      if (size)
        std::copy_n(from, size, table.row(i).data());
      else
        std::fill_n(table.row(i).data(), table.cols(), kNaN);
    };
    put(theta, optimum.theta.data(), optimum.theta.size());
    put(hessian, optimum.hessian.data(), optimum.hessian.size());
    put(inverse, covariance.inverse_hessian.data(), covariance.inverse_hessian.size());
    put(robust, covariance.sandwich.data(), covariance.sandwich.size());
    const Flags& mask =
        optimum.is_converged() ? covariance.at_bound : optimum.failed_parameter_mask;
    for (Index j = 0; j < p; ++j) flags(i, j) = mask.size() && mask[j];
    counts.row(i) << optimum.start_count, optimum.agreeing_count, optimum.degenerate_count;
    value[i] = optimum.value;
    status.append(kStatusNames[int(optimum.status)]);
  }
  return py::dict("status"_a = status, "theta"_a = std::move(theta), "value"_a = std::move(value),
                  "hessian"_a = std::move(hessian), "inverse"_a = std::move(inverse),
                  "robust"_a = std::move(robust), "flags"_a = std::move(flags),
                  "counts"_a = std::move(counts));
}

/// A function that takes the GIL and calls `callback`, or an empty one if that is None.
template <class Result, class... Arguments>
std::function<Result(const Arguments&...)> wrap_callback(py::handle callback) {
  if (callback.is_none()) return {};
  return [callback](const Arguments&... arguments) {
    const py::gil_scoped_acquire gil;
    return callback(arguments...).template cast<Result>();
  };
}

void bind_contrast(py::module_ m) {
  py::class_<FeasibleSet>(m, "FeasibleSet")
      .def(py::init<Vector, Vector, Matrix, Vector, Flags>())
      .def(py::init<Vector, Vector, Matrix, Vector, Flags, Flags>());

  py::classh<Contrast>(m, "Contrast")
      .def("value", &Contrast::compute_value, ReleaseGil())
      .def("estimate_evaluation_cost", &Contrast::estimate_evaluation_cost)
      .def("values", &Contrast::compute_values, ReleaseGil())
      .def("scores", &Contrast::compute_scores, ReleaseGil())
      .def("score_variance", &Contrast::compute_score_variance, ReleaseGil())
      .def("canonical", &Contrast::canonicalize, ReleaseGil())
      .def(
          "gradient",
          [](const Contrast& contrast, const Vector& theta) {
            Vector gradient;
            contrast.compute_gradient(theta, gradient);
            return gradient;
          },
          ReleaseGil())
      .def(
          "derivatives",
          [](const Contrast& contrast, const Vector& theta) {
            std::tuple<double, Vector, Matrix> all;
            std::get<0>(all) = contrast.compute_hessian(theta, std::get<1>(all), std::get<2>(all));
            return all;
          },
          ReleaseGil());

  py::classh<CallableContrast, Contrast>(m, "CallableContrast")
      .def(py::init([](py::handle terms, py::handle gradient, py::handle hessian,
                       py::handle validate, const Vector& lower, const Vector& upper) {
             return CallableContrast(
                 wrap_callback<Vector, Vector>(terms),
                 {wrap_callback<Vector, Vector>(gradient), wrap_callback<Matrix, Vector>(hessian),
                  wrap_callback<void, Vector, Matrix>(validate)},
                 lower, upper);
           }),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>(), py::keep_alive<1, 4>(),
           py::keep_alive<1, 5>());

  py::class_<ContrastBatch>(m, "Batch");
  // A contrast's arrays belong to its Python object, which a shared pointer does not keep.
  py::class_<ContrastList, ContrastBatch>(m, "ContrastList")
      .def(py::init<std::vector<std::shared_ptr<const Contrast>>>(), py::keep_alive<1, 2>());
}

void bind_row_sum(py::module_ m) {
  using Columns = const std::vector<Array>&;
  const auto table_for = [](const RowProgram& program, const std::vector<double>& known,
                            Columns columns) {
    require(std::ssize(known) == program.prepare.scalar_input_count, "wrong number of scalars");
    require(std::ssize(columns) == program.prepare.column_input_count && !columns.empty(),
            "wrong number of columns");
    return as_table(columns, columns[0].size());
  };

  py::class_<RowProgram>(m, "RowProgram")
      .def(
          py::init([](const std::vector<Tape>& t, const std::vector<std::vector<int>>& symmetries) {
            require(t.size() == 8, "a program has eight tapes");
            return RowProgram{t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], symmetries};
          }));

  // The columns are not converted, so that the arrays kept alive are the ones in use.
  py::classh<RowSum, Contrast>(m, "RowSum")
      .def(py::init([=](const RowProgram& program, std::vector<double> known, Columns columns) {
             Table table = table_for(program, known, columns);
             const ScopedGilRelease released;
             return std::make_unique<RowSum>(program, std::move(known), std::move(table));
           }),
           "program"_a, "known"_a, "columns"_a.noconvert(), py::keep_alive<1, 2>(),
           py::keep_alive<1, 4>())
      .def("terms", &RowSum::compute_terms, ReleaseGil());

  py::class_<RowSumBatch, ContrastBatch>(m, "RowSumBatch")
      .def(py::init([=](const RowProgram& program, std::vector<double> known, Columns columns,
                        std::vector<Index> begins, std::vector<Index> lengths) {
             Table table = table_for(program, known, columns);
             require(begins.size() == lengths.size(), "begins and lengths differ in number");
             for (std::size_t i = 0; i < begins.size(); ++i)
               require(begins[i] >= 0 && lengths[i] >= 0 && begins[i] + lengths[i] <= table.rows,
                       "a data set lies outside the table");
             return RowSumBatch(program, std::move(known), std::move(table), begins, lengths);
           }),
           "program"_a, "known"_a, "columns"_a.noconvert(), "begins"_a, "lengths"_a,
           py::keep_alive<1, 2>(), py::keep_alive<1, 4>());
}

}  // namespace

void bind_inference(py::module_ m) {
  bind_contrast(m);
  bind_row_sum(m);

  m.def("estimate", [](const ContrastBatch& batch, const FeasibleSet& feasible_set,
                       const RowMatrix& starts, bool sandwich, py::handle progress) {
    require(starts.cols() == feasible_set.size() &&
                (starts.rows() <= 1 || starts.rows() == batch.size()),
            "the starts have the wrong shape");
    std::vector<Estimate> estimates;
    {
      const ScopedGilRelease released(progress);
      estimates = estimate_batch(batch, feasible_set, starts, sandwich);
    }
    return tabulate(estimates, feasible_set.size());
  });

  m.def("compute_log_determinant", [](const Matrix& matrix) {
    const Cholesky factor(matrix);
    return factor.get_min_pivot() ? 2 * factor.get_factor().diagonal().array().log().sum() : kNaN;
  });

  m.def(
      "maximize_newton",
      [](const Contrast& contrast, const FeasibleSet& feasible_set, const Vector& start) {
        Optimum optimum = maximize_newton(contrast, feasible_set, start);
        return std::tuple(kStatusNames[int(optimum.status)], std::move(optimum.theta));
      },
      ReleaseGil());

  m.def(
      "covariance",
      [](const Contrast& contrast, const FeasibleSet& feasible_set, const Vector& theta,
         const Matrix& hessian, bool sandwich) {
        const Covariance result =
            compute_covariance(contrast, feasible_set, theta, hessian, sandwich);
        return std::tuple(result.inverse_hessian, result.sandwich, result.at_bound);
      },
      ReleaseGil());
}

}  // namespace rootn
