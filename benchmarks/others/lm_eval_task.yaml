# The same exam as an lm-eval task.
task: judge
dataset_path: json
dataset_kwargs: {data_files: {test: hidden.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "{{question}}\n{{answer}}\nEnd with VERDICT: <label>."
doc_to_target: "VERDICT: {{label}}"
generation_kwargs: {until: []}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
