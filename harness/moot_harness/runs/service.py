"""The one service. It holds any number of batches, and starts by taking up those that a crash left behind."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from moot_harness.agents import brief
from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import Settings, read_settings
from moot_harness.bench.splits import Split
from moot_harness.board.batches import next_batch, successor_batch
from moot_harness.board.corrections import correct
from moot_harness.exams.versions import hand_out
from moot_harness.grading.admission import admit, family_caution, probe_for, roles_of
from moot_harness.grading.cluster import Cluster
from moot_harness.grading.grader import Grader
from moot_harness.grading.slots import Slot
from moot_harness.grading.storing import store_candidate
from moot_harness.models.gateway import Gateway
from moot_harness.records import events as ev
from moot_harness.records.artifacts import ArtifactStore
from moot_harness.records.ledger import Ledger
from moot_harness.records.ownership import Ownership
from moot_harness.records.public_log import PublicLog, checked_reason
from moot_harness.runs import workspace
from moot_harness.runs.conductor import Conductor, Pending
from moot_harness.runs.observer import Observer
from moot_harness.runs.state import RunState, Submission
from moot_harness.sandboxes.choosing import Sandboxes, working_sandboxes
from moot_harness.together import together
from moot_leaderboard.board import Board
from moot_runner.verdicts import RULES_VERSION
from moot_schemas.board import Batch, Row, RowStatus
from moot_schemas.entries import Correction
from moot_schemas.errors import HarnessFault, MootError, Refused
from moot_schemas.places import typed
from moot_schemas.selection import claims
from moot_schemas.units import MAX_DURATION
lazy from moot_harness.exams.hidden_copies import require_no_hidden_items

TEXT_MODEL_SIZE = 16_000_000  # after gzip
# What a service takes up as it starts. "quick" leaves out whatever needs an entrant's or a person's time.
Resume = Literal["nothing", "quick", "all"]


class Service:
    """Get one from `serving`."""

    def __init__(self, bench: Bench, observer: Observer, settings: Settings, cleanup: AsyncExitStack) -> None:
        self.bench, self.observer, self.settings = bench, observer, settings
        self.log, self.store, self.ledger = PublicLog(bench), ArtifactStore(bench.private), Ledger(bench.private)
        cleanup.callback(self.ledger.close)
        with self.log.locked() as board:
            self.ledger.require_board_rows(board)
            self.exam = board.exam
            hand_out(bench, board.exam)
            self._ownership = Ownership(bench.private)
        cleanup.callback(self._ownership.close)
        self.task, self.scratch, self.gateway = self.exam.shaped(), self._ownership.scratch, Gateway(bench.private)
        cleanup.push_async_callback(self.gateway.close)
        if self.task.is_text and not settings.candidate.max_gzipped_size:
            limits = msgspec.structs.replace(settings.candidate, max_gzipped_size=TEXT_MODEL_SIZE)
            self.settings = msgspec.structs.replace(settings, candidate=limits)
        self._cluster = Cluster(settings.scheduler, observer.note) if settings.scheduler else None
        if self._cluster:
            cleanup.push_async_callback(self._cluster.close)
        self.resumed: list[asyncio.Task[Row]] = []
        self._untaken_resumptions: dict[asyncio.Task[Row], ev.Opened] = {}
        self._sandboxes: dict[tuple[str | None, str | None], Sandboxes] = {}
        self._splits: dict[str, tuple[Split, Split]] = {}
        self._preparing, self._resuming = asyncio.Lock(), asyncio.Lock()
        self._families_noted = False
        self._scanned_paths: set[Path] = set()

    async def open(
        self, entrant: str, plan: ev.Plan, *, seeds: int = 1, budget: float | None = None, files: Path | None = None
    ) -> ev.Opened:
        """Declare a batch, for `conduct` to see through. `files` is the folder that a workspace starts as."""
        if budget is not None and not 0 < budget <= MAX_DURATION:
            raise Refused("That deadline has passed." if budget <= 0 else "A run must end within the coming year.")
        grader = self._pinned(await self.ready([plan.artifact] if isinstance(plan, ev.Given) else None), budget)
        await self._require_exam_hidden(grader, plan, files)

        def batch(board: Board) -> Batch:
            return next_batch(board, self.ledger, entrant, plan, seeds, grader.settings)

        return await asyncio.to_thread(self._open, batch, plan, grader, files)

    async def _require_exam_hidden(self, grader: Grader, plan: ev.Plan, workspace_source: Path | None) -> None:
        """Refuse if a directory that the batch's sandboxes can read holds the hidden items."""
        paths = [Path(path) for path in self.settings.candidate.data]
        if isinstance(plan, ev.InSandbox):
            paths += [self.bench.public, *map(Path, self.settings.compute.data)]
            paths += [workspace_source] if workspace_source else []
        new_paths = [path for path in paths if path not in self._scanned_paths]
        if new_paths:
            await asyncio.to_thread(require_no_hidden_items, new_paths, self.task, grader.hidden, grader.public)
            self._scanned_paths.update(new_paths)

    def _pinned(self, grader: Grader, budget: float | None) -> Grader:
        """With the run's time, and the image's digest in place of its name, which could come to mean another."""
        settings = msgspec.structs.replace(self.settings.with_budget(budget), image=grader.sandboxes.image)
        return replace(grader, settings=settings)

    async def conduct(self, opened: ev.Opened, slot: Slot | None = None) -> Row:
        try:
            grader = await self.grader_of(opened)
            try:
                await grader.refuse_if_lost_packages()
            except HarnessFault as fault:
                raise Pending(self.bench, opened.batch.row, fault) from None
            if isinstance(opened.plan, ev.Given) and opened.plan.artifact.is_protocol:
                await self._probe(grader.settings, [opened.plan.artifact])  # a resumed row's server may have changed
            return await Conductor(opened, grader, self.log, self.scratch, self.observer, slot).conduct()
        finally:
            self._ownership.release(self.bench.row_folder(opened.batch.row))

    async def grader_of(self, opened: ev.Opened) -> Grader:
        grader = await self.grader(opened.settings.reconnected(self.settings), opened.batch.exam)
        # A contest's runs already fill the cores side by side.
        lanes = 1 if isinstance(opened.plan, ev.Remote) else None
        return replace(grader, packages=opened.packages, lanes=lanes, rules_version=opened.rules_version)

    async def regrade(self, name: str, reason: str | None) -> ev.Opened:
        """Declare a row's successor, under today's settings. A row that still stands is invalidated first."""
        with self.log.locked() as board:
            old, played = board.regradable(name), board.first_of(board.rows[name])
        if not (old.is_withdrawn or reason):
            raise Refused(f"{name} still stands. Give a --reason for invalidating it.")
        stored = [each.artifact for run in played.runs for each in self._chosen(run.id)]
        for artifact in stored:
            await asyncio.to_thread(self.store.checked, artifact.digest)
        grader = self._pinned(await self.ready(stored), old.settings["runs"]["budget"])
        plan = ev.Regrading([run.id for run in played.runs])
        await self._require_exam_hidden(grader, plan, None)
        if reason and old.status is not RowStatus.INVALIDATED:
            correct(self.bench, self.log, Correction(name, RowStatus.INVALIDATED, checked_reason(reason)))

        def batch(board: Board) -> Batch:
            board.regradable(name)
            return successor_batch(board, self.ledger, board.batches[name], grader.settings)

        return await asyncio.to_thread(self._open, batch, plan, grader, None)

    def _chosen(self, run: str) -> list[Submission]:
        state = RunState(run, self.ledger.events(run))
        return [state.candidates[claim.candidate] for claim in claims(state.steps)[:1]]

    async def enter(self, entrant: str, plan: ev.Plan, **options: Any) -> Row:
        return await self.conduct(await self.open(entrant, plan, **options))

    async def ready(self, artifacts: Sequence[ev.Artifact] | None) -> Grader:
        """Find what is wrong with the machine, the exam or a model before any row is opened."""
        await together(self._probe(self.settings, artifacts), self.grader(self.settings))
        if self._cluster:
            await self._cluster.workers()
        return await self.grader(self.settings)

    async def _probe(self, settings: Settings, artifacts: Sequence[ev.Artifact] | None) -> None:
        """The models that the candidates can ask: all of them, unless each is a known protocol."""
        protocols = [admit(self.store.path(each), self.task, settings) for each in artifacts] if artifacts else [None]
        if not self._families_noted and (caution := family_caution(roles_of(protocols, settings), settings)):
            self._families_noted = True
            self.observer.note(caution)
        await probe_for(protocols, settings, self.gateway)

    async def grader(self, settings: Settings, exam: str | None = None) -> Grader:
        """For the version of the exam with that digest, by default the one that the service started with."""

        async def sandboxes() -> Sandboxes:
            # Today's path even for a resumed batch, so that the operator can move or rebuild the environment.
            today = msgspec.structs.replace(settings, python=self.settings.python)
            if (kind := (settings.sandbox, settings.image)) not in self._sandboxes:
                found = await working_sandboxes(today, self.bench.private)
                self._sandboxes[kind] = self._sandboxes[settings.sandbox, found.image] = found
            return self._sandboxes[kind]

        async with self._preparing:
            found, (public, hidden) = await together(sandboxes(), self.splits(exam))
        records = (self.store, self.ledger, self.gateway, self._cluster)
        return Grader(self.bench, self.task, public, hidden, settings, found, *records, notify=self.observer.note)

    async def splits(self, digest: str | None = None) -> tuple[Split, Split]:
        """The public one and the hidden one."""

        def read(digest: str) -> tuple[Split, Split]:
            with self.log.locked() as board:
                exam = board.exams[digest]
            return Split.of(self.bench, exam, "public"), Split.of(self.bench, exam, "hidden")

        if (digest := digest or self.exam.digest) not in self._splits:
            self._splits[digest] = await asyncio.to_thread(read, digest)
        return self._splits[digest]

    async def store_candidates(self, sources: Sequence[Path]) -> list[ev.Artifact]:
        keeping = (self.store, self.scratch, self.task, self.settings)
        return [await asyncio.to_thread(store_candidate, source, *keeping) for source in sources]

    def own(self, name: str) -> bool:
        """Take a row or a trial, unless some harness is at work on it."""
        return self._ownership.take(self.bench.row_folder(name))

    def announce(self, board: Board, opened: ev.Opened) -> bool:
        """Put on the board a batch that a crash kept off it. False if it was given up, or can no longer go there."""
        if (row := opened.batch.row) not in board.rows:
            with suppress(Refused):
                self.log.append(batch=opened.batch)
        if not (stands := row in board.rows and not board.rows[row].is_withdrawn):
            self.ledger.append(row, ev.Published())
        return stands

    async def adopt(self, opened: ev.Opened, slot: Slot) -> Row | None:
        """Grade a remote run that has closed."""

        def stands() -> bool:
            with self.log.locked() as board:
                return self.announce(board, opened) and self.own(opened.batch.row)

        return await self.conduct(opened, slot) if await asyncio.to_thread(stands) else None

    def resume(self, resume: Resume) -> None:
        """Take up the unpublished batches that no live harness owns."""
        with self.log.locked() as board:
            for opened in self.ledger.unpublished() if resume != "nothing" else []:
                row, runs = opened.batch.row, list(opened.batch.seeds)
                if not self.announce(board, opened) or isinstance(opened.plan, ev.Remote) or not self.own(row):
                    continue
                entered = isinstance(opened.plan, ev.InSandbox | ev.InShell)
                if entered and not any(self.ledger.latest(ev.Started, run) for run in runs):
                    for run in reversed(runs):  # nothing of it has happened, so it closes as cut short
                        self.ledger.append(run, ev.Started(time.time(), time.time()))
                unplayed = entered and not all(self.ledger.latest(ev.Started, run) for run in runs)
                if resume == "quick" and (unplayed or opened.settings.has_person):
                    self._ownership.release(self.bench.row_folder(row))
                    self.observer.note(f"{row} is unfinished: harness resume {typed(self.bench.root)}")
                else:
                    self.observer.note(f"Resuming {row} ({opened.batch.entrant}).")
                    task = asyncio.create_task(self._resume_in_turn(opened))
                    self.resumed.append(task)
                    self._untaken_resumptions[task] = opened

    def take_resumed(self, entrant: str, plan: ev.Given, seed_count: int) -> asyncio.Task[Row] | None:
        """Return the task of a resumed batch that these arguments would open again. Each is returned once."""
        for task, opened in self._untaken_resumptions.items():
            batch = opened.batch
            is_same_request = (batch.entrant, opened.plan, len(batch.seeds)) == (entrant, plan, seed_count)
            if is_same_request and batch.exam == self.exam.digest and opened.settings.roles == self.settings.roles:
                del self._untaken_resumptions[task]
                return task
        return None

    async def _resume_in_turn(self, opened: ev.Opened) -> Row:
        async with self._resuming:  # Many exams at once could exhaust the machine's memory.
            return await self.conduct(opened)

    def _open(self, declare: Callable[[Board], Batch], plan: ev.Plan, grader: Grader, files: Path | None) -> ev.Opened:
        draft = Path(tempfile.mkdtemp(dir=self.scratch)) if isinstance(plan, ev.InSandbox) else None
        if draft and isinstance(plan, ev.InSandbox):
            workspace.snapshot(files, draft / "workspace")
            if plan.agent:
                brief.lay_out(draft / "workspace", self.task, grader.settings, plan.agent.brief)
        with self.log.locked() as board:
            batch = declare(board)
            opened = ev.Opened(batch, grader.settings, plan, grader.sandboxes.python.packages_now(), RULES_VERSION)
            events: list[tuple[str, ev.Event]] = [(batch.row, opened)]
            if isinstance(plan, ev.Remote):
                events += [(run, ev.Started(plan.at, plan.deadline)) for run in batch.seeds]
            else:
                self.own(batch.row)
            shutil.rmtree(self.bench.row_folder(batch.row), ignore_errors=True)  # of one that never reached the ledger
            if draft:
                draft.rename(self.bench.row_folder(batch.row))
            self.ledger.append_all(events)
            self.log.append(batch=batch)
        return opened


@asynccontextmanager
async def serving(
    bench: Bench, observer: Observer | None = None, settings: Settings | None = None, resume: Resume = "quick"
) -> AsyncIterator[Service]:
    """The block ends when the batches that the service took up have ended too."""
    async with AsyncExitStack() as cleanup:
        service = Service(bench, observer or Observer(), settings or read_settings(bench.settings), cleanup)
        try:
            service.resume(resume)
            yield service
            for task in service.resumed:
                try:
                    await task
                except MootError as error:
                    service.observer.note(str(error))
        finally:
            for task in service.resumed:
                task.cancel()
            await asyncio.gather(*service.resumed, return_exceptions=True)
