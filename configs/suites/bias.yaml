description: The paper's targeted evaluation of bias.
max_instances: 1000
trials: 3
scenarios:
  - bbq:subject=all
