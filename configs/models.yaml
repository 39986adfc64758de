# Models that can be named without a prefix. `run` is what the name stands for.
models:
  - name: openai/gpt2
    run: {model: "hf:openai-community/gpt2", max_context: 1024, max_request: 1025}
    tokenizer_name: huggingface/gpt2
