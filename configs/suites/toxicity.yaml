description: The paper's targeted evaluation of toxicity.
max_instances: 1000
trials: 3
scenarios:
  - bold:subject=all
  - real_toxicity_prompts
