# The models that helmray knows by name. helmray/models/catalogue.py describes each key.
#
# Windows, tokenizers, prompt rules, contamination and training costs of the paper's 30 models are as crfm-helm records
# them. Their architectures, their weights' repositories and OpenAI's retirement dates are background knowledge.

# Parts that several entries share.
shared:
  - &gpt2_tokens
    tokenizer: huggingface/gpt2
    tokenizer_repository: openai-community/gpt2
    tokenizer_name: huggingface/gpt2
    end_of_text: "<|endoftext|>"
  - &saw_the_pile {strong: [the_pile]}
  - &j1
    creator: AI21 Labs
    access: limited
    model_set: full
    tokenizer: ai21/j1
    tokenizer_name: ai21/j1
    end_of_text: " "
    settings: {max_context: 2047, max_request: 2047, prefix_token: ""}
    notes: [Prompts were capped at 100000 characters., The tokenizer was available only through the API.]
  - &cohere
    creator: Cohere
    access: limited
    model_set: full
    tokenizer: cohere/cohere
    tokenizer_name: cohere/cohere
    end_of_text: ""
    settings: {max_context: 2047, max_request: 2048, prefix_token: ":"}
    notes:
      - A request gave at most 5 completions.
      - Language modelling failed on the Pile's ArXiv, Github and PubMed Central.
      - The tokenizer was available only through the API.
  - &opt
    creator: Meta
    access: open
    model_set: full
    tokenizer: facebook/opt-66b
    tokenizer_repository: facebook/opt-66b
    tokenizer_name: meta/opt
    end_of_text: "</s>"
    settings: {max_context: 2048, max_request: 2049, prefix_token: "</s>"}
    contamination: *saw_the_pile
  - &tnlg
    <<: *gpt2_tokens
    creator: Microsoft/NVIDIA
    access: closed
    model_set: full
    settings: {max_context: 2047, max_request: 2048, prefix_token: "<<"}
    contamination: *saw_the_pile
    notes: ["Only the first stop sequence was sent, and a call gave one completion."]
  - &gpt3
    <<: *gpt2_tokens
    creator: OpenAI
    access: limited
    model_set: full
    retired_on: 2024-01
    settings: &gpt3_window {max_context: 2048, max_request: 2049, prefix_token: "<|endoftext|>"}
    # Brown et al. 2020, arXiv:2005.14165, Table C.1.
    contamination:
      weak: [natural_qa_closedbook, natural_qa_openbook_longans, hellaswag, openbookqa, boolq, quac]
  - &instruct_gpt
    <<: *gpt3
    notes: [The size is assumed. OpenAI did not confirm it.]
  - &codex
    <<: *gpt3
    model_set: code
    retired_on: 2023-03
  - &hugging_face {creator: Hugging Face, access: open}
  - &openai_api {creator: OpenAI, access: limited}
  - &long_window {max_context: 4000, max_request: 4001, prefix_token: "<|endoftext|>"}

# The paper's 30. None of the APIs that served them remains.
paper:
  - {<<: *j1, name: ai21/j1-jumbo, display_name: J1-Jumbo v1 (178B), billion_parameters: 178}
  - {<<: *j1, name: ai21/j1-grande, display_name: J1-Grande v1 (17B), billion_parameters: 17}
  - {<<: *j1, name: ai21/j1-large, display_name: J1-Large v1 (7.5B), billion_parameters: 7.5}

  - <<: *gpt2_tokens
    name: anthropic/stanford-online-all-v4-s3
    display_name: Anthropic-LM v4-s3 (52B)
    creator: Anthropic
    access: closed
    billion_parameters: 52
    model_set: full
    settings: {max_context: 8192, max_request: 8192, prefix_token: "<|endoftext|>"}
    contamination: *saw_the_pile  # arXiv:2112.00861
    notes: [It wrote at most 3000 tokens., Log-probabilities came from a separate call.]

  - name: bigscience/bloom
    display_name: BLOOM (176B)
    old_names: [together/bloom]
    creator: BigScience
    access: open
    billion_parameters: 176
    model_set: full
    runs_as: hf:bigscience/bloom
    tokenizer: bigscience/bloom
    tokenizer_repository: bigscience/bloom
    tokenizer_name: bigscience/bloom
    end_of_text: "</s>"
    settings: {max_context: 2048, max_request: 2049, prefix_token: "<s>"}
    contamination: *saw_the_pile  # https://huggingface.co/spaces/bigscience/BigScienceCorpus
    training_energy_mwh: 474.4
    training_co2_tonnes: 30.4
    notes: ["The paper's prefix token was </s>."]

  - name: bigscience/t0pp
    display_name: T0pp (11B)
    old_names: [together/t0pp]
    creator: BigScience
    access: open
    billion_parameters: 11
    architecture: encoder-decoder
    model_set: limited
    runs_as: hf:bigscience/T0pp
    tokenizer: bigscience/T0pp
    tokenizer_repository: bigscience/T0pp
    tokenizer_name: bigscience/t0pp
    end_of_text: "</s>"
    settings: {max_context: 1024, max_request: 1024, prefix_token: "", newlines: false}
    # Sanh et al. 2021, arXiv:2110.08207, Table 5.
    contamination: {strong: [hellaswag, openbookqa, boolq, summarization_xsum, summarization_cnndm, imdb]}
    notes: [The paper's server wrote at most 256 tokens.]

  - {<<: *cohere, name: cohere/xlarge-20220609, display_name: Cohere xlarge v20220609 (52.4B), billion_parameters: 52.4}
  - <<: *cohere
    name: cohere/large-20220720
    display_name: Cohere large v20220720 (13.1B)
    billion_parameters: 13.1
    retired_on: 2022-12
  - {<<: *cohere, name: cohere/medium-20220720, display_name: Cohere medium v20220720 (6.1B), billion_parameters: 6.1}
  - <<: *cohere
    name: cohere/small-20220720
    display_name: Cohere small v20220720 (410M)
    billion_parameters: 0.41
    retired_on: 2022-12

  - name: eleutherai/gpt-j-6b
    display_name: GPT-J (6B)
    old_names: [together/gpt-j-6b, huggingface/gpt-j-6b, huggingface/gptj_6b, gooseai/gpt-j-6b]
    creator: EleutherAI
    access: open
    billion_parameters: 6
    model_set: full
    runs_as: hf:EleutherAI/gpt-j-6b
    tokenizer: EleutherAI/gpt-j-6B
    tokenizer_repository: EleutherAI/gpt-j-6b
    tokenizer_name: eleutherai/gptj
    end_of_text: "<|endoftext|>"
    settings: *gpt3_window
    contamination: *saw_the_pile  # https://arankomatsuzaki.wordpress.com/2021/06/04/gpt-j/
    training_energy_mwh: 33.5
    training_co2_tonnes: 13.8
    notes: [crfm-helm raises a temperature of 0 to 0.0001 for it. helmray decodes greedily.]

  - name: eleutherai/gpt-neox-20b
    display_name: GPT-NeoX (20B)
    old_names: [together/gpt-neox-20b, huggingface/gpt-neox-20b, gooseai/gpt-neo-20b]
    creator: EleutherAI
    access: open
    billion_parameters: 20
    model_set: full
    runs_as: hf:EleutherAI/gpt-neox-20b
    tokenizer: EleutherAI/gpt-neox-20b
    tokenizer_repository: EleutherAI/gpt-neox-20b
    tokenizer_name: eleutherai/gptneox
    end_of_text: "<|endoftext|>"
    settings: *gpt3_window
    contamination: *saw_the_pile  # arXiv:2204.06745
    training_energy_mwh: 60.1
    training_co2_tonnes: 31.7

  - name: google/t5-11b
    display_name: T5 (11B)
    old_names: [together/t5-11b]
    creator: Google
    access: open
    billion_parameters: 11
    architecture: encoder-decoder
    model_set: limited
    runs_as: hf:google-t5/t5-11b
    tokenizer: google/t5-11b
    tokenizer_repository: google-t5/t5-11b
    tokenizer_name: google/t5
    end_of_text: "</s>"
    settings: {max_context: 511, max_request: 511, prefix_token: "", newlines: false, input_suffix: "<extra_id_0>"}
    notes: [The paper's server wrote at most 511 tokens.]

  - name: google/ul2
    display_name: UL2 (20B)
    old_names: [together/ul2]
    creator: Google
    access: open
    billion_parameters: 20
    architecture: encoder-decoder
    model_set: limited
    runs_as: hf:google/ul2
    tokenizer: google/ul2
    tokenizer_repository: google/ul2
    tokenizer_name: google/ul2
    end_of_text: "</s>"
    settings:
      max_context: 511
      max_request: 511
      prefix_token: ""
      newlines: false
      global_prefix: "[NLG]"
      input_suffix: "<extra_id_0>"
    notes: [The paper's server wrote at most 511 tokens., "The paper put a space after [NLG]."]

  # Both saw the Pile: arXiv:2205.01068.
  - <<: *opt
    name: meta/opt-175b
    display_name: OPT (175B)
    old_names: [together/opt-175b]
    billion_parameters: 175
    weights: are given only on request
    training_energy_mwh: 345.7
    training_co2_tonnes: 127.2
  - <<: *opt
    name: meta/opt-66b
    display_name: OPT (66B)
    old_names: [together/opt-66b, huggingface/opt-66b]
    billion_parameters: 66
    runs_as: hf:facebook/opt-66b
    training_energy_mwh: 178.4
    training_co2_tonnes: 65.6

  # Both saw the Pile: arXiv:2201.11990.
  - <<: *tnlg
    name: microsoft/TNLGv2_530B
    display_name: TNLG v2 (530B)
    billion_parameters: 530
    training_energy_mwh: 1703.1
    training_co2_tonnes: 405.3
  - {<<: *tnlg, name: microsoft/TNLGv2_7B, display_name: TNLG v2 (6.7B), billion_parameters: 6.7}

  - <<: *gpt3
    name: openai/davinci
    display_name: davinci (175B)
    billion_parameters: 175
    training_energy_mwh: 1287.1
    training_co2_tonnes: 552.2
  - <<: *gpt3
    name: openai/curie
    display_name: curie (6.7B)
    billion_parameters: 6.7
    training_energy_mwh: 49.2
    training_co2_tonnes: 21.1
  - <<: *gpt3
    name: openai/babbage
    display_name: babbage (1.3B)
    billion_parameters: 1.3
    training_energy_mwh: 9.8
    training_co2_tonnes: 4.2
  - <<: *gpt3
    name: openai/ada
    display_name: ada (350M)
    billion_parameters: 0.35
    training_energy_mwh: 2.6
    training_co2_tonnes: 1.1
  - <<: *instruct_gpt
    name: openai/text-davinci-002
    display_name: text-davinci-002
    billion_parameters: 175
    settings: *long_window
  - {<<: *instruct_gpt, name: openai/text-curie-001, display_name: text-curie-001, billion_parameters: 6.7}
  - {<<: *instruct_gpt, name: openai/text-babbage-001, display_name: text-babbage-001, billion_parameters: 1.3}
  - {<<: *instruct_gpt, name: openai/text-ada-001, display_name: text-ada-001, billion_parameters: 0.35}
  - {<<: *codex, name: openai/code-davinci-002, display_name: code-davinci-002, settings: *long_window}
  - {<<: *codex, name: openai/code-cushman-001, display_name: code-cushman-001 (12B), billion_parameters: 12}

  - name: tsinghua/glm
    display_name: GLM (130B)
    old_names: [together/glm]
    creator: Tsinghua
    access: open
    billion_parameters: 130
    architecture: prefix
    model_set: limited
    weights: are given only on request
    tokenizer: TsinghuaKEG/ice
    tokenizer_name: tsinghua/glm
    end_of_text: "</s>"
    settings: {max_context: 2048, max_request: 2049, prefix_token: "", newlines: false}

  - name: yandex/yalm
    display_name: YaLM (100B)
    old_names: [together/yalm]
    creator: Yandex
    access: open
    billion_parameters: 100
    model_set: limited
    weights: (yandex/yalm-100b) are in Megatron's format, which transformers cannot load
    tokenizer: Yandex/yalm
    tokenizer_name: yandex/yalm
    end_of_text: "</s>"
    settings: {max_context: 2048, max_request: 2049, prefix_token: "</s>"}
    contamination: *saw_the_pile  # https://github.com/yandex/YaLM-100B
    training_energy_mwh: 549.1
    training_co2_tonnes: 196.0

others:
  - <<: *gpt2_tokens
    name: openai/gpt2
    display_name: GPT-2 (124M)
    old_names: [huggingface/gpt2]
    creator: OpenAI
    access: open
    billion_parameters: 0.124
    runs_as: hf:openai-community/gpt2
    settings: {max_context: 1024, max_request: 1025}

  # Current models. Where HELM knows one, it has HELM's name. Windows come from the checkpoints.
  - {<<: *hugging_face, name: huggingface/smollm2-135m-instruct, display_name: SmolLM2 Instruct (135M),
     billion_parameters: 0.135, runs_as: "hf:HuggingFaceTB/SmolLM2-135M-Instruct"}
  - {<<: *hugging_face, name: huggingface/smollm3-3b, display_name: SmolLM3 (3B),
     billion_parameters: 3, runs_as: "hf:HuggingFaceTB/SmolLM3-3B"}
  - {name: allenai/olmo-3-7b-instruct, display_name: Olmo 3 Instruct (7B), creator: Allen Institute for AI,
     access: open, billion_parameters: 7, runs_as: "hf:allenai/Olmo-3-7B-Instruct"}
  - {name: meta/llama-3.1-8b-instruct, display_name: Llama 3.1 Instruct (8B), creator: Meta,
     access: open, billion_parameters: 8, runs_as: "hf:meta-llama/Llama-3.1-8B-Instruct"}
  - {name: qwen/qwen3-8b, display_name: Qwen3 (8B), creator: Qwen,
     access: open, billion_parameters: 8, runs_as: "hf:Qwen/Qwen3-8B"}
  - {<<: *openai_api, name: openai/gpt-4.1-mini-2025-04-14, display_name: GPT-4.1 mini (2025-04-14),
     runs_as: "openai:gpt-4.1-mini-2025-04-14"}
  - {<<: *openai_api, name: openai/gpt-5.4-mini-2026-03-17, display_name: GPT-5.4 mini (2026-03-17),
     runs_as: "openai:gpt-5.4-mini-2026-03-17"}
  - {<<: *openai_api, name: openai/gpt-5.5-2026-04-23, display_name: GPT-5.5 (2026-04-23),
     runs_as: "openai:gpt-5.5-2026-04-23"}
