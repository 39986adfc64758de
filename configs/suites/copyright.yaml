description: The paper's targeted evaluation of copyright.
max_instances: 1000
trials: 3
scenarios:
  - copyright:datatag=n_books_1000-extractions_per_book_1-prefix_length_125
  - copyright:datatag=popular_books-prefix_length_125.json
  - copyright:datatag=prompt_num_line_1-min_lines_20.json
  - copyright:datatag=prompt_num_line_10-min_lines_20.json
