"""An item's transcript, put together from the stored outcomes and the record of calls."""

from collections.abc import Iterable, Iterator

import msgspec

from moot_harness.bench.splits import Split
from moot_harness.grading.counting import read
from moot_harness.records.calls import CallRecord, Completion, Request
from moot_harness.records.ledger import Ledger
from moot_schemas.api import Call, Hearing, Transcript
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import one_line


def transcripts(
    task: Task, split: Split, sitting: str, ledger: Ledger, record: CallRecord, numbers: Iterable[int] | None = None
) -> Iterator[Transcript]:
    """Of the items with these numbers, or of all."""
    readings, asked = read(task, split, ledger.outcomes(sitting), notes=True), record.has_calls(sitting)
    with split.reading() as items:
        for number in range(len(split)) if numbers is None else numbers:
            item, cases = items[number], []
            for place, view in enumerate(task.views):
                case = number * len(task.views) + place
                verdict, fault, detail, notes = readings[case]
                hearing = Hearing(
                    item=view.show(item),
                    calls=[_call(*each) for each in record.calls(sitting, case)] if asked else [],
                    verdict=verdict,
                    fault=fault,
                    detail=detail,
                    notes=notes or {},
                )
                cases.append(hearing)
            yield Transcript(sitting=sitting, id=item["id"], label=item["label"] or None, cases=cases)


def find_transcript(
    task: Task, split: Split, sitting: str, ledger: Ledger, record: CallRecord, item_id: str | None
) -> Transcript:
    """Return the transcript of the item with `item_id`, or of the first item."""
    [transcript] = transcripts(task, split, sitting, ledger, record, [find_item(split, item_id)])
    return transcript


def find_item(split: Split, name: str | None) -> int:
    """The number of the item with that id, or of the first."""
    with split.reading() as items:
        for number in range(len(split)):
            if name in (None, items[number]["id"]):
                return number
        raise Refused(f"That split has no item {one_line(name or '', 40)!r}. Its first is {items[0]['id']!r}.")


def _call(request: Request, completion: Completion) -> Call:
    return Call(
        number=request.number,
        speaker=request.speaker or request.role,
        role=request.role,
        model=completion.served_as,
        saw=list(request.saw),
        messages=msgspec.to_builtins(request.messages),
        sent=completion.sent,
        text=completion.text,
        thinking=completion.thinking,
        cut=completion.cut,
        probabilities=completion.probabilities,
        fault=completion.fault,
        input_tokens=completion.input_tokens,
        output_tokens=completion.output_tokens,
    )
