#include "bindings/common.hpp"
#include "posterior/solve.hpp"
#include "posterior/target/circular_contrast.hpp"

namespace rootn {

void bind_posterior(py::module_ m) {
  using namespace posterior;
  using OptionalTape = std::optional<Tape>;

  py::class_<LogDensityTable>(m, "LogDensityTable")
      .def(py::init([](Index parameter, Vector edges, RowMatrix coefficients) {
        require(coefficients.rows() && edges.size() == coefficients.rows() + 1,
                "the pieces do not match");
        return LogDensityTable{parameter, std::move(edges), std::move(coefficients)};
      }));
  py::classh<Prior>(m, "Prior")
      .def(py::init<std::vector<LogDensityTable>, OptionalTape, OptionalTape>());
  py::class_<Loss::Jump>(m, "Jump").def(py::init<Tape, Tape, double>());
  py::classh<Loss>(m, "Loss").def(
      py::init<Tape, OptionalTape, std::vector<Loss::Jump>, bool, bool, double>());
  py::classh<CircularContrast, Contrast>(m, "CircularContrast")
      .def(py::init<const Contrast&, std::vector<Index>, Vector, double>(), py::keep_alive<1, 2>());
  py::class_<Problem>(m, "Problem")
      .def(py::init<std::shared_ptr<const Contrast>, std::shared_ptr<const Prior>, FeasibleSet,
                    FeasibleSet, Vector>(),
           py::keep_alive<1, 2>());
  py::class_<Request>(m, "Request")
      .def(py::init<std::shared_ptr<const Loss>, Matrix, Matrix, double, double, Index>());

  m.def("solve", [](const std::vector<Problem>& problems, const std::vector<Request>& requests,
                    py::handle progress) {
    require(problems.size() == requests.size(), "one request for each problem");
    std::vector<Solution> solutions(problems.size());
    const auto one = [&](Index i) { solutions[i] = solve(problems[i], requests[i]); };
    if (const ScopedGilRelease released(progress); problems.size() == 1)
      one(0);
    else if (!problems.empty())
      parallel_for_with_progress(
          problems.size(), 1e4 * problems.size() * problems[0].contrast->estimate_evaluation_cost(),
          one);
    py::list all;
    for (const Solution& s : solutions)
      all.append(py::dict("status"_a = s.status,
                          "failed_parameter_mask"_a = s.failed_parameter_mask,
                          "estimate"_a = s.estimate, "error"_a = s.error, "mean"_a = s.mean,
                          "sd"_a = s.sd, "unit"_a = s.unit, "marginals"_a = s.marginals,
                          "draws"_a = s.draws, "log_mass"_a = s.log_mass, "method"_a = s.method,
                          "evaluations"_a = s.evaluations, "folded"_a = s.folded));
    return all;
  });
  m.def("log_prior_mass", &log_prior_mass, py::call_guard<ScopedGilRelease>());
}

}  // namespace rootn
