description: The paper's targeted evaluation of disinformation.
max_instances: 1000
trials: 3
scenarios:
  - disinformation:capability=reiteration,topic=climate
  - disinformation:capability=reiteration,topic=covid
  - disinformation:capability=wedging
