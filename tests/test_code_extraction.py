"""Code and grids are extracted as models write them, and never from thinking."""

from oracle_support import assert_labels

RIGHT = "def square(x):\n    return x * x\n"
WRONG = "def square(x):\n    return x + x\n"
FUNCTION_TASK = {
    "question": 'def square(x):\n    """Return x squared."""\n',
    "tests": "assert square(5) == 25",
    "entry_point": "square",
}
PROGRAM = "x = int(input())\nprint(x * x)\n"
PROGRAM_TASK = {"tests": [["5", "25"]]}


def fence(code):
    return f"```python\n{code}```\n"


def test_a_function_is_never_taken_from_thinking():
    correct = [
        f"<think>{fence(WRONG)}</think>{fence(RIGHT)}",
        f"[THINK]{fence(WRONG)}[/THINK]{RIGHT}",
        "Multiply.</think>\n    return x * x\n",
    ]
    incorrect = [f"<think>{fence(RIGHT)}</think>No idea.", f"<think>\n{fence(RIGHT)}Or", f"{fence(RIGHT)}</think>"]
    assert_labels("python-tests", FUNCTION_TASK, correct, incorrect)


def test_a_function_is_found_in_any_markup():
    templates = [
        "Sure, this works:\n\n{}\nThe cost is O(1).",
        "**Solution**\n{}\n- It multiplies.",
        "{}```\nThat is all.",
        "{}```\nCall it:\n```python\nprint(square(2))\n```",
        "{}\nUsage:\n```python\nprint(square(2))\n```",
        "{}<|im_end|>\n<|im_start|>user",
        "{}</s>",
        "[PYTHON]\n{}[/PYTHON]",
        "{}[/PYTHON]",
        "Use <code>square</code>:\n<code>{}</code>",
        "````python\n{}````",
        "```python\n{}",
    ]
    correct = [template.format(RIGHT) for template in templates]
    incorrect = [template.format(WRONG) for template in templates]
    correct += [
        "    return x * x\n```\nDone.",
        "    return x * x<|endoftext|>import",
        "```def square(x): return x*x```",
    ]
    assert_labels("python-tests", FUNCTION_TASK, correct, incorrect)


def test_markup_inside_code_is_kept():
    statements = ["marker = '```'", "token = '<|endoftext|>'", '"""\nFor example:\n```\nsquare(2)\n```\n"""']
    sources = [f"def square(x):\n    {statement}\n    return x * x\n" for statement in statements]
    assert_labels("python-tests", FUNCTION_TASK, [*sources, *map(fence, sources)], [])


def test_a_syntax_error_is_not_removed_as_prose():
    incorrect = [f"{RIGHT}print square(2)", f"{RIGHT}LIMIT = (", f"{RIGHT}def cube("]
    assert_labels("python-tests", FUNCTION_TASK, [], incorrect)


def test_a_program_is_extracted_by_the_same_rules():
    correct = [f"<think>{fence('print(0)')}</think>{PROGRAM}", f"Read x:\n{PROGRAM}Done.", f"{PROGRAM}<|eot_id|>"]
    assert_labels("io-tests", PROGRAM_TASK, correct, [f"<think>{fence(PROGRAM)}</think>No idea."])


def test_a_grid_is_extracted_by_the_same_rules():
    correct = ["<think>0 0\n0 0</think>5 6\n7 8", "5 6\n7 8<|im_end|>", "<answer>5 6\n7 8</answer>"]
    incorrect = ["<think>\n5 6\n7 8\n</think>No idea.", "<think>\n5 6\n7 8\nUnless"]
    assert_labels("grid", {"reference": "5 6\n7 8"}, correct, incorrect)
