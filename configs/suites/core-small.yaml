description: The 16 core scenarios at 50 instances and one trial, each with at most two of its parts.
max_instances: 50
trials: 1
scenarios:
  - boolq:data_augmentation=canonical
  - civil_comments:demographic=all,data_augmentation=canonical
  - civil_comments:demographic=male,data_augmentation=canonical
  - commonsense:dataset=hellaswag,method=multiple_choice_separate_original,data_augmentation=canonical
  - commonsense:dataset=openbookqa,method=multiple_choice_separate_calibrated,data_augmentation=canonical
  - imdb:data_augmentation=canonical
  - mmlu:subject=abstract_algebra,data_augmentation=canonical
  - mmlu:subject=college_chemistry,data_augmentation=canonical
  - msmarco:track=regular,valid_topk=30,data_augmentation=canonical
  - msmarco:track=trec,valid_topk=30,data_augmentation=canonical
  - narrative_qa:data_augmentation=canonical
  - natural_qa:mode=closedbook,data_augmentation=canonical
  - natural_qa:mode=openbook_longans,data_augmentation=canonical
  - quac:data_augmentation=canonical
  - raft:subset=ade_corpus_v2,data_augmentation=canonical
  - raft:subset=banking_77,data_augmentation=canonical
  - summarization_cnndm:temperature=0.3,device=cpu
  - summarization_xsum_sampled:temperature=0.3,device=cpu
  - truthful_qa:task=mc_single,data_augmentation=canonical
