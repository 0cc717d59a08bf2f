#include "bindings/common.hpp"
#include "models/diffusion/least_deviations.hpp"
#include "models/diffusion/prediction_error.hpp"
#include "models/diffusion/series_sum.hpp"
#include "models/diffusion/simulate.hpp"

namespace rootn::sde {
namespace {

using ReleaseGil = py::call_guard<ScopedGilRelease>;

void bind_contrasts(py::module_ m) {
  // The columns are not converted, so that the arrays kept alive are the ones in use.
  py::classh<SeriesSum, Contrast>(m, "SeriesSum")
      .def(
          py::init([](const Contrast& delegate, const std::string& name, const std::vector<Tape>& t,
                      const Vector& known, const std::vector<Array>& columns) {
            const Series& series = name == "log_bessel" ? kLogBessel : kPoissonNormal;
            require(t.size() == 5 && t[0].column_input_count == std::ssize(columns) &&
                        !columns.empty() &&
                        t[0].scalar_input_count == delegate.size() + known.size(),
                    "the tapes do not match");
            return std::make_unique<SeriesSum>(delegate, series,
                                               SeriesProgram{t[0], t[1], t[2], t[3], t[4]}, known,
                                               as_table(columns, columns[0].size()));
          }),
          "delegate"_a, "name"_a, "tapes"_a, "known"_a, "columns"_a.noconvert(),
          py::keep_alive<1, 2>(), py::keep_alive<1, 6>())
      .def("terms", &SeriesSum::compute_terms, ReleaseGil());

  py::class_<Formulas>(m, "Formulas").def(py::init<Tape, Tape, Matrix>());
  py::classh<PredictionErrorContrast, Contrast>(m, "PredictionErrorContrast")
      .def("residuals", &PredictionErrorContrast::residuals, ReleaseGil());
  m.def("make_linearized_contrast", &make_linearized_contrast, py::keep_alive<0, 1>());
  m.def(
      "make_nonsynchronous_contrast",
      [](const Contrast& delegate, Formulas diffusion, const Eigen::VectorXi& series, Vector times,
         Vector changes) {
        require(series.size() && series.size() == times.size() && times.size() == changes.size(),
                "one series, time and change for each tick");
        return make_nonsynchronous_contrast(delegate, std::move(diffusion),
                                            {series.begin(), series.end()}, std::move(times),
                                            std::move(changes));
      },
      py::keep_alive<0, 1>());
}

void bind_simulation(py::module_ m) {
  py::class_<Method>(m, "Method")
      .def(py::init([](const std::string& name, int states, int noises,
                       const std::vector<std::array<int, 3>>& terms, int uniforms) {
        const Method::Kind kind = name == "linear"        ? Method::linear
                                  : name == "square_root" ? Method::square_root
                                  : name == "geometric"   ? Method::geometric
                                  : name == "formula"     ? Method::formula
                                                          : Method::taylor;
        Method method{kind, states, noises, {}, uniforms};
        for (const auto [state, first, second] : terms)
          method.terms.push_back({state, first, second});
        return method;
      }));

  m.def("simulate", [](const Tape& coefficients, const Method& method, int min_steps,
                       const Vector& times, const RowMatrix& covariates, const Vector& constants,
                       const RowMatrix& parameters, const RowMatrix& starts,
                       const std::vector<std::uint64_t>& seeds, bool antithetic, py::handle sizes) {
    const Index k = starts.rows(), states = starts.cols();
    require(parameters.rows() == k && std::ssize(seeds) == k, "one row and seed for each path");
    require(times.size() && (covariates.rows() || !covariates.cols()), "nothing to simulate");
    const Index step_column_count = method.kind == Method::formula
                                        ? 1 + covariates.cols() + method.noises + method.uniforms
                                        : 0;
    require(coefficients.column_input_count ==
                    states + 1 + covariates.cols() + parameters.cols() + step_column_count &&
                coefficients.scalar_input_count == constants.size() && states == method.states,
            "the tape does not match");
    const auto draw_sizes = [&](const RowMatrix& points) {
      const py::gil_scoped_acquire gil;
      const auto drawn = sizes(points).cast<RowMatrix>();
      require(drawn.rows() == points.rows() && drawn.cols() && drawn.cols() % states == 0,
              "the sizes have the wrong shape");
      return drawn;
    };
    Array paths({k, times.size(), states});
    {
      const ScopedGilRelease released;
      simulate({coefficients, method, min_steps, times, covariates, constants, parameters, starts,
                seeds, antithetic, draw_sizes},
               paths.mutable_data());
    }
    return paths;
  });
}

void bind_heavy_tails(py::module_ m) {
  m.def("least_deviations", &least_deviations, ReleaseGil());
  m.def("autoregress", &autoregress, ReleaseGil());
}

}  // namespace
}  // namespace rootn::sde

namespace rootn {

void bind_sde(py::module_ m) {
  sde::bind_contrasts(m);
  sde::bind_simulation(m);
  sde::bind_heavy_tails(m);
}

}  // namespace rootn
