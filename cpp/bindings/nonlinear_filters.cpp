#include "bindings/common.hpp"
#include "models/state_space/nonlinear/filter_contrast.hpp"
#include "models/state_space/nonlinear/grid_filter.hpp"
#include "models/state_space/nonlinear/particle_filter.hpp"

namespace rootn::filtering {
namespace {

/// Reads the fields of a Python object. One constructor with many arguments is slow to compile.
struct FieldReader {
  py::handle source;

  template <class T>
  void operator()(const char* name, T& field) const {
    field = source.attr(name).cast<T>();
  }

  /// Reads a field that has an entry for each row of `values`.
  template <class T>
  void operator()(const char* name, T& field, const RowMatrix& values) const {
    (*this)(name, field);
    require(field.size() == values.rows(), "a column has the wrong length");
  }
};

std::shared_ptr<GridProblem> read_grid_problem(py::handle tapes, py::handle rows) {
  auto result = std::make_shared<GridProblem>();
  GridProblem& problem = *result;
  const FieldReader read_tape{tapes}, read{rows};
  read_tape("integrands", problem.grid.integrands);
  read_tape("nodes", problem.grid.nodes);
  read_tape("coefficients", problem.coefficients);
  read_tape("transition_density", problem.transition_density);
  read_tape("is_smooth", problem.is_smooth);
  read_tape("increment_preparation", problem.increment.preparation);
  read_tape("increment", problem.increment.rows);
  read_tape("observation_preparation", problem.observation.preparation);
  read_tape("observation", problem.observation.rows);
  read_tape("initial", problem.initial);
  problem.initial_kind = InitialKind(tapes.attr("initial_kind").cast<int>());
  read("transitions", problem.transitions);
  read("values", problem.values);
  read("positions", problem.positions, problem.values);
  read("is_first", problem.is_first, problem.values);
  read("is_observed", problem.is_observed, problem.values);
  read("is_conditioned", problem.is_conditioned, problem.values);
  read("is_improper", problem.is_improper, problem.values);
  for (const double position : problem.positions)
    require(0 <= position && position <= problem.transitions.rows() - 1, "no such transition");
  return result;
}

std::shared_ptr<SigmaPointProblem> read_sigma_point_problem(py::handle tapes, py::handle rows) {
  auto result = std::make_shared<SigmaPointProblem>();
  SigmaPointProblem& problem = *result;
  const FieldReader read_tape{tapes}, read{rows};
  read_tape("step", problem.step);
  read_tape("log_density", problem.log_density);
  read_tape("derivatives", problem.derivatives);
  read_tape("initial", problem.initial);
  read_tape("unit_points", problem.unit_points);
  read_tape("weights", problem.weights);
  read("design", problem.design);
  read("values", problem.values);
  read("steps", problem.steps, problem.values);
  read("part_counts", problem.part_counts, problem.values);
  read("is_first", problem.is_first, problem.values);
  read("is_observed", problem.is_observed, problem.values);
  read("is_conditioned", problem.is_conditioned, problem.values);
  return result;
}

/// Returns `function()`, which runs without the GIL.
template <class Function>
auto call_without_gil(Function function) {
  const ScopedGilRelease release;
  return function();
}

}  // namespace

void bind_module(py::module_ m) {
  py::classh<Filter>(m, "Filter").def("terms", [](const Filter& filter, const Vector& theta) {
    return call_without_gil([&] { return filter.compute_terms(theta); });
  });
  py::classh<PilotContrast, Contrast>(m, "PilotContrast")
      .def(py::init<std::shared_ptr<Filter>, Vector>())
      .def("approach_maximum",
           [](const PilotContrast& pilot, const FeasibleSet& feasible_set, double threshold) {
             const Optimum result =
                 call_without_gil([&] { return pilot.approach_maximum(feasible_set, threshold); });
             return py::make_tuple(result.value, result.theta, result.hessian);
           });
  py::classh<FilterContrast, Contrast>(m, "FilterContrast")
      .def(py::init<const PilotContrast&, sde::Stencil, Eigen::VectorXi>(), py::keep_alive<1, 2>());

  py::classh<GridProblem>(m, "GridProblem").def(py::init(&read_grid_problem));
  py::classh<GridFilter, Filter>(m, "GridFilter")
      .def_property_readonly("nodes", &GridFilter::get_nodes)
      .def("estimate_states",
           [](const GridFilter& filter, const Vector& theta,
              const std::optional<RowMatrix>& uniforms) {
             GridStates states;
             call_without_gil([&] {
               GridRecursions recursions = filter.create_recursions(theta);
               recursions.run_forward(&states);
               if (uniforms) {
                 require(uniforms->rows() == states.filtered.rows(),
                         "uniforms has the wrong length");
                 recursions.run_backward(states, *uniforms);
               }
             });
             return py::make_tuple(std::move(states.predicted), std::move(states.filtered),
                                   std::move(states.smoothed), std::move(states.paths));
           })
      .def("compute_matrix", [](const GridFilter& filter, const Vector& theta, Index transition) {
        const TiledMatrix tiled = filter.create_matrix(theta, transition);
        const Index size = filter.get_nodes().size();
        RowMatrix matrix = RowMatrix::Zero(size, size);
        for (Index j = 0; j < size; ++j) {
          const TiledMatrix::Tile& tile = tiled.tiles[j / kTileWidth];
          for (Index i = tile.sources.begin; i < tile.sources.end; ++i)
            matrix(i, j) = tiled.values[tile.locate(i) + j % kTileWidth];
        }
        return matrix;
      });
  m.def("adapt_grid", [](std::shared_ptr<GridProblem> problem, Index typical_transition,
                         const Vector& theta, const Vector& d) {
    require(d.size() == 7, "the discretisation has 7 fields");
    const GridFilter::Adaptation result = call_without_gil([&] {
      return GridFilter(problem, typical_transition, theta,
                        {d[0], d[1], d[2], d[3], d[4], d[5], d[6]})
          .adapt(theta, true);
    });
    const Discretization& e = result.filter->get_discretization();
    return py::make_tuple(result.filter,
                          py::make_tuple(e.lower, e.upper, e.max_spacing, e.spacing,
                                         e.max_end_probability, e.min_log_cutoff, e.log_cutoff),
                          result.pass.terms, result.failure, result.pass.most_surprising_row);
  });

  py::classh<SigmaPointProblem>(m, "SigmaPointProblem")
      .def(py::init(&read_sigma_point_problem))
      .def("estimate_states",
           [](const SigmaPointProblem& problem, const Vector& theta) {
             GaussianStates states;
             call_without_gil([&] { run_sigma_point_filter(problem, theta, &states); });
             return py::make_tuple(
                 std::move(states.predicted_means), std::move(states.predicted_covariances),
                 std::move(states.filtered_means), std::move(states.filtered_covariances),
                 std::move(states.cross_covariances));
           })
      .def("run_particles", [](const SigmaPointProblem& problem, const RowMatrix& thetas,
                               Index particle_count, Index substep_factor, std::uint64_t seed) {
        require(particle_count > 0 && particle_count % kTileWidth == 0,
                "the particles must be whole packets");
        return call_without_gil([&] {
          return run_particle_filter(problem, thetas, {particle_count, substep_factor, seed});
        });
      });
  py::classh<SigmaPointFilter, Filter>(m, "SigmaPointFilter")
      .def(py::init([](std::shared_ptr<SigmaPointProblem> problem, Vector center, Vector slopes,
                       Matrix curvatures, Matrix metric, double offset) {
        return std::make_unique<SigmaPointFilter>(
            problem, ScoreCorrection{center, slopes, curvatures, metric, offset});
      }));
}

}  // namespace rootn::filtering

namespace rootn {
void bind_nonlinear_filters(py::module_ m) { filtering::bind_module(m); }
}  // namespace rootn
