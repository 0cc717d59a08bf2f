#include "bindings/common.hpp"
#include "models/state_space/kalman/algebra.hpp"
#include "models/state_space/kalman/contrast.hpp"
#include "models/state_space/kalman/smoother.hpp"

namespace rootn {
namespace {

/// Groups (entry, i, j) rows, in which -1 means no derivative. They are sorted by that order.
kalman::Terms read_kalman_terms(const std::vector<std::array<int, 3>>& rows) {
  kalman::Terms terms;
  for (const auto [entry, i, j] : rows)
    (i < 0   ? terms.values
     : j < 0 ? terms.first_derivatives
             : terms.second_derivatives)
        .push_back({entry, i, j});
  return terms;
}

}  // namespace

void bind_kalman(py::module_ m) {
  using namespace kalman;
  using TermRows = std::vector<std::array<int, 3>>;

  py::class_<Program>(m, "Program")
      .def(py::init([](int state_count, int column_count, Tape values, Tape derivatives,
                       const TermRows& constant, const TermRows& varying,
                       std::vector<int> diffuse_states, std::vector<SignSymmetry> symmetries,
                       std::vector<int> locations) {
        require(state_count <= kMaxStates && constant.size() == derivatives.scalar_outputs.size() &&
                    varying.size() == derivatives.row_outputs.size(),
                "the tapes do not match the terms");
        return Program{{state_count, column_count}, std::move(values),
                       std::move(derivatives),      read_kalman_terms(constant),
                       read_kalman_terms(varying),  std::move(diffuse_states),
                       std::move(symmetries),       std::move(locations)};
      }));

  py::classh<KalmanContrast, Contrast>(m, "KalmanContrast")
      .def(py::init([](const Program& program, Matrix values, Vector steps, Matrix inputs,
                       RowMatrix starts) {
             require(steps.size() && steps[0] == kInfinity && values.rows() == steps.size() &&
                         values.cols() == program.layout.d && inputs.rows() == steps.size() &&
                         inputs.cols() == program.value_tape.column_input_count &&
                         starts.cols() == program.get_parameter_count(),
                     "the arrays do not match the program");
             return std::make_unique<KalmanContrast>(
                 program,
                 Observations(program, std::move(values), std::move(steps), std::move(inputs)),
                 std::move(starts));
           }),
           py::keep_alive<1, 2>())
      .def(
          "filter",
          [](const KalmanContrast& contrast, const Vector& theta) {
            require(theta.size() == contrast.size(), "theta has the wrong length");
            FilterResult result = run_filter(contrast.evaluate_system(theta));
            return std::tuple(std::move(result.states.means), std::move(result.states.variances),
                              std::move(result.predictions.means),
                              std::move(result.predictions.variances), std::move(result.residuals),
                              std::move(result.log_densities), std::move(result.final_covariance));
          },
          py::call_guard<ScopedGilRelease>())
      .def(
          "smooth",
          [](const KalmanContrast& contrast, const Vector& theta, bool has_variances) {
            require(theta.size() == contrast.size(), "theta has the wrong length");
            Moments result = run_smoother(contrast.evaluate_system(theta), has_variances);
            return std::pair(std::move(result.means), std::move(result.variances));
          },
          py::call_guard<ScopedGilRelease>());
}

}  // namespace rootn
