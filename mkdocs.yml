site_name: rootn
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Basics: [data.md, fits.md, intervals.md, prediction.md, formulas.md, distributions.md, estimators.md, troubleshooting.md]
  - Diffusions: [diffusions.md, schemes.md, jumps.md, nonsynchronous.md, state-space.md, levy.md]
  - Hidden Markov models: [hmm.md, large-models.md, number-of-states.md, streams.md, event-times.md, multi-state.md, switching.md]
  - Independent samples: [independent-samples.md, regression.md, random-effects.md, nonlinear-regression.md, small-samples.md, resampling.md]
  - Bayes: [bayes.md, empirical-bayes.md, empirical-bayes-methods.md]
  - Checking: [diagnostics.md, studies.md, clusters.md, checkpoints.md, theory.md]
  - About: [performance.md, limits.md, migration.md, reference.md, architecture.md, kernels.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            docstring_style: numpy
            heading_level: 3
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
