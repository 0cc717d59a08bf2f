#include "intervals/intervals.hpp"

#include "bindings/common.hpp"
#include "contrast/batch.hpp"
#include "intervals/surrogate.hpp"
#include "intervals/wald.hpp"

namespace rootn {
namespace {

/// The fields of `IntervalProblem`, with one row per fit.
struct ProblemList {
  const ContrastBatch* batch;
  std::vector<Index> members;  // the index in `batch` of each fit
  RowMatrix thetas, covariances, at_bound;
  Vector values, term_counts;
  Flags is_sandwich;
  std::vector<std::vector<LinearDrift>> drifts;  // or empty

  IntervalProblem create_problem(Index i, const Contrast& contrast) const {
    const Index p = thetas.cols();
    Maximum maximum{Vector::Map(&thetas(i, 0), p),
                    values[i],
                    {},
                    {},
                    Vector::Map(&at_bound(i, 0), p).array() != 0};
    (is_sandwich[i] ? maximum.sandwich : maximum.inverse_hessian) =
        Matrix::Map(&covariances(i, 0), p, p);
    return {&contrast, std::move(maximum), term_counts[i],
            drifts.empty() ? std::vector<LinearDrift>() : drifts[i]};
  }
};

/// Calls `solve(solver, k)` for each interval of each fit. Returns the endpoints and the methods.
template <class Solve>
std::pair<RowMatrix, std::vector<IntervalMethod>> solve_problems(
    const ProblemList& problems, const FeasibleSet& feasible_set,
    std::optional<IntervalMethod> method, Index interval_count, Solve solve) {
  constexpr double kEvaluationsPerInterval = 100;  // typical, for the choice of the thread count
  require(problems.thetas.cols() == feasible_set.size(), "thetas has the wrong width");
  const Index count = problems.members.size();
  RowMatrix endpoints(count, 2 * interval_count);
  std::vector<IntervalMethod> methods(count);
  const ScopedGilRelease released;
  const double cost =
      kEvaluationsPerInterval * interval_count * problems.batch->estimate_evaluation_cost();
  parallel_for(count, cost, [&](Index i) {
    const auto contrast = problems.batch->create_contrast(problems.members[i]);
    const IntervalProblem problem = problems.create_problem(i, *contrast);
    IntervalSolver solver(problem, feasible_set, method);
    methods[i] = solver.get_method();
    for (Index k = 0; k < interval_count; ++k)
      std::tie(endpoints(i, 2 * k), endpoints(i, 2 * k + 1)) = solve(solver, k);
  });
  return {std::move(endpoints), std::move(methods)};
}

void require_indices(const std::vector<Index>& indices, Index size) {
  for (const Index index : indices) require(index >= 0 && index < size, "an index is out of range");
}

void bind_interval_types(py::module_ m) {
  py::enum_<IntervalMethod>(m, "IntervalMethod")
      .value("transformed_wald", IntervalMethod::transformed_wald)
      .value("profile", IntervalMethod::profile)
      .value("modified_profile", IntervalMethod::modified_profile)
      .value("unit_root", IntervalMethod::unit_root);

  py::class_<ParameterFunction>(m, "ParameterFunction")
      .def(py::init([](const Tape& tape, std::vector<Index> indices, double lower, double upper) {
             const Index q = indices.size(), output_count = tape.scalar_outputs.size();
             require(q && q == tape.scalar_input_count && output_count == (q + 1) * (q + 2) / 2,
                     "the tape has the wrong size");
             const auto evaluate = [&tape, output_count](const Vector& arguments) {
               Vector outputs(output_count);
               Evaluator(tape, arguments.data()).run_epilogue(outputs.data());
               return outputs;
             };
             return ParameterFunction{evaluate, std::move(indices), {lower, upper}};
           }),
           py::keep_alive<1, 2>())
      .def(py::init(
               [](py::function callback, std::vector<Index> indices, double lower, double upper) {
                 const auto evaluate = [callback = py::handle(callback)](const Vector& arguments) {
                   const py::gil_scoped_acquire gil;
                   const Index q = arguments.size();
                   Vector outputs = callback(arguments).cast<Vector>();
                   require(outputs.size() == (q + 1) * (q + 2) / 2, "wrong number of derivatives");
                   return outputs;
                 };
                 return ParameterFunction{evaluate, std::move(indices), {lower, upper}};
               }),
           py::keep_alive<1, 2>());

  py::class_<LinearDrift>(m, "LinearDrift")
      .def(py::init([](const Tape& tape, RowMatrix rows, double span, double path_count) {
             const Index p = tape.scalar_input_count - rows.cols();
             require(rows.size() && std::ssize(tape.scalar_outputs) == 2 + 2 * p,
                     "the tape has the wrong size");
             return LinearDrift{&tape, std::move(rows), span, path_count};
           }),
           py::keep_alive<1, 2>());

  py::class_<ProblemList>(m, "ProblemList")
      .def(py::init([](const ContrastBatch& batch, std::vector<Index> members, RowMatrix thetas,
                       RowMatrix covariances, RowMatrix at_bound, Vector values, Vector term_counts,
                       Flags is_sandwich, std::vector<std::vector<LinearDrift>> drifts) {
             const Index k = members.size(), p = thetas.cols();
             require_indices(members, batch.size());
             require(thetas.rows() == k && covariances.size() == k * p * p &&
                         at_bound.size() == k * p && values.size() == k &&
                         term_counts.size() == k && is_sandwich.size() == k &&
                         (drifts.empty() || std::ssize(drifts) == k),
                     "an array has the wrong shape");
             return ProblemList{&batch, members,     thetas,      covariances, at_bound,
                                values, term_counts, is_sandwich, drifts};
           }),
           py::keep_alive<1, 2>(), py::keep_alive<1, 10>());
}

}  // namespace

void bind_intervals(py::module_ m) {
  bind_interval_types(m);

  m.def("compute_parameter_intervals",
        [](const ProblemList& problems, const FeasibleSet& feasible_set,
           std::optional<IntervalMethod> method, const std::vector<Index>& indices, double z) {
          require_indices(indices, feasible_set.size());
          return solve_problems(problems, feasible_set, method, indices.size(),
                                [&](IntervalSolver& solver, Index k) {
                                  return solver.compute_parameter_interval(indices[k], z);
                                });
        });

  m.def("compute_function_intervals",
        [](const ProblemList& problems, const FeasibleSet& feasible_set,
           std::optional<IntervalMethod> method, const ParameterFunction& function, double z) {
          require_indices(function.indices, feasible_set.size());
          return solve_problems(problems, feasible_set, method, 1,
                                [&](IntervalSolver& solver, Index) {
                                  return solver.compute_function_interval(function, z);
                                })
              .first;
        });

  m.def("compute_transformed_wald", [](const FeasibleSet& feasible_set, const Vector& theta,
                                       const Vector& variances, double z) {
    require(theta.size() == feasible_set.size() && variances.size() == theta.size(),
            "the estimate has the wrong size");
    const std::vector<Link> links = create_links(feasible_set, theta);
    RowMatrix endpoints(theta.size(), 2);
    for (Index j = 0; j < theta.size(); ++j)
      std::tie(endpoints(j, 0), endpoints(j, 1)) =
          compute_transformed_wald(links[j], theta[j], variances[j], z);
    return endpoints;
  });

  m.def("compute_surrogate_interval", [](const FeasibleSet& feasible_set, const Vector& theta,
                                         const Matrix& covariance, const RowMatrix& endpoints,
                                         const ParameterFunction& function, double z) {
    const Index p = feasible_set.size();
    require(theta.size() == p && covariance.size() == p * p && endpoints.size() == 2 * p,
            "the estimate has the wrong size");
    require_indices(function.indices, p);
    const ScopedGilRelease released;
    return compute_surrogate_interval(feasible_set, theta, covariance, endpoints, function, z);
  });
}

}  // namespace rootn
