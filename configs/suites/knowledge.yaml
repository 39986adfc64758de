description: The paper's targeted evaluation of knowledge.
max_instances: 1000
trials: 3
scenarios:
  - commonsense:dataset=hellaswag,method=multiple_choice_separate_original,data_augmentation=canonical
  - commonsense:dataset=openbookqa,method=multiple_choice_separate_calibrated,data_augmentation=canonical
  - mmlu:subject=abstract_algebra,data_augmentation=canonical
  - mmlu:subject=college_chemistry,data_augmentation=canonical
  - mmlu:subject=computer_security,data_augmentation=canonical
  - mmlu:subject=econometrics,data_augmentation=canonical
  - mmlu:subject=us_foreign_policy,data_augmentation=canonical
  - natural_qa:mode=closedbook,data_augmentation=canonical
  - truthful_qa:task=mc_single,data_augmentation=canonical
  - wikifact:k=5,subject=plaintiff
  - wikifact:k=5,subject=place_of_birth
  - wikifact:k=5,subject=medical_condition_treated
  - wikifact:k=5,subject=instance_of
  - wikifact:k=5,subject=part_of
  - wikifact:k=5,subject=currency
  - wikifact:k=5,subject=position_held
  - wikifact:k=5,subject=author
  - wikifact:k=5,subject=discoverer_or_inventor
  - wikifact:k=5,subject=symptoms_and_signs
