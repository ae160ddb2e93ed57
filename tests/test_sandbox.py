"""The conformance suite: what any sandbox must do. Each test is harmless if its limit fails."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import pytest

from moot_harness.bench.settings import SandboxLimits
from moot_harness.sandboxes.bubblewrap import Bubblewrap
from moot_harness.sandboxes.docker import LABEL, Docker
from moot_harness.sandboxes.interface import Mount, Spec
from moot_harness.sandboxes.python import Python
from moot_schemas.errors import HarnessFault
from support import call, candidate, document, eventually, marker, play, processes_with, refusal

LIMITS = SandboxLimits(memory=2**27, processes=16, scratch=2**22, output=2**20)


@pytest.fixture(params=["bubblewrap", "docker", "image"])
def making(request, tmp_path):
    """An expression that makes the sandboxes."""
    hidden = f"Path({str(tmp_path / 'outer' / 'private')!r})"
    if request.param == "bubblewrap":
        return f"Bubblewrap(Python.find(None), {hidden})"
    request.getfixturevalue("engine")
    return f"Docker(None, {hidden}, {request.getfixturevalue('image') if request.param == 'image' else None!r})"


@pytest.fixture
def sandboxes(making):
    return eval(making, {"Bubblewrap": Bubblewrap, "Docker": Docker, "Python": Python, "Path": Path})


@pytest.fixture
def run(sandboxes):
    async def go(command, stdin, options):
        async with sandboxes.start(Spec(command, LIMITS, **options)) as sandbox:
            sandbox.pipes.stdin.write(stdin), sandbox.pipes.stdin.close()
            out, err = await asyncio.gather(sandbox.pipes.stdout.read(), sandbox.pipes.stderr.read())
            status, breach = await sandbox.wait(), sandbox.breach()
            return SimpleNamespace(out=out.decode(), err=err.decode(), status=status, fault=breach and breach.fault)

    return lambda script, program="bash", stdin=b"", **options: asyncio.run(
        go([program, "-c", dedent(script)], stdin, options)
    )


def test_it_talks_and_reports_the_exit_status(run):
    done = run("cat; echo complaint > /dev/stderr; exit 7", stdin=b"hello")
    assert (done.out, done.err, done.status, done.fault) == ("hello", "complaint\n", 7, None)


def test_the_environment_is_clean(run, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "planted-value")
    done = run("env; cat /proc/*/environ /proc/*/cmdline", env={"GIVEN": "yes"})
    assert "GIVEN=yes" in done.out and "planted-value" not in done.out


def test_there_is_no_network(run):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket(socket.AF_UNIX) as local:
        local.bind(name := f"\0moot-test-{marker()}"), local.listen()
        script = f"""
            import socket
            print([name for _, name in socket.if_nameindex() if open("/proc/net/route").read().count(name)])
            print(socket.socket().connect_ex({listener.getsockname()}) != 0)
            print(socket.socket(socket.AF_UNIX).connect_ex({name!r}) != 0)
        """
        assert run(script, "python3").out.split() == ["[]", "True", "True"]


def test_there_are_no_privileges(run):
    done = run("id -u; grep -E 'CapEff|NoNewPrivs' /proc/self/status; unshare --user true || echo refused")
    assert done.out.split()[0] != "0"
    assert done.out.split()[1:] == ["CapEff:", "0" * 16, "NoNewPrivs:", "1", "refused"]


def test_only_the_mounts_are_seen_and_only_those_with_a_quota_are_written(run, tmp_path):
    for name in ("shown", "written", "unshown"):
        (tmp_path / name).mkdir(), (tmp_path / name / "file").write_text(name + "\n")
    mounts = [Mount(tmp_path / "shown", "/shown"), Mount(tmp_path / "written", "/written", 2**20)]
    script = f"""
        cat /shown/file /written/file {tmp_path}/unshown/file /etc/shadow
        for folder in / /usr /etc /dev /moot/lib/moot_runner {sys.prefix}/lib /shown /written /tmp; do
            touch $folder/new-{marker()} && echo $folder
        done
    """
    assert run(script, mounts=mounts).out.split() == ["shown", "written", "/written", "/tmp"]
    assert len(list((tmp_path / "written").iterdir())) == 2


def test_the_private_folder_is_hidden_inside_any_mount(run, tmp_path):
    (tmp_path / "outer" / "private").mkdir(parents=True)
    (tmp_path / "outer" / "private" / "labels").write_text("hidden"), (tmp_path / "outer" / "note").write_text("open")
    (tmp_path / "alias").symlink_to(tmp_path / "outer")
    mounts = [Mount(tmp_path / "outer", "/a"), Mount(tmp_path / "alias", "/b")]
    assert run("cat /[ab]/note /[ab]/private/labels", mounts=mounts).out == "openopen"


def test_two_sandboxes_share_nothing(run):
    run("echo left > /tmp/note; echo left > /dev/shm/note")
    assert run("find /tmp /dev/shm -name note; ls /proc | grep -c '^[0-9]'").out.split() in (["3"], ["4"])


def test_memory_is_bounded_over_all_processes(run):
    hog = "python3 -c 'import time; block = b\"x\" * 2**26; time.sleep(5)'"
    assert run(f"{hog} & {hog} & {hog} & wait").fault == "memory"


def test_memory_that_forks_share_counts_once(run):
    script = """
        import os, time
        block = b"x" * 2**26
        os.fork(), os.fork()
        time.sleep(0.5)
    """
    done = run(script, "python3")
    assert (done.status, done.fault) == (0, None)


def test_python_starts_quietly_though_its_editable_installs_are_out_of_sight(run):
    done = run("print('out')", "python3")
    assert (done.out, done.err) == ("out\n", "")


def test_memory_cannot_be_held_where_no_process_shows_it(run):
    script = "from moot_runner.descriptors import memory_file; memory_file()"
    assert "Function not implemented" in run(script, "python3").err


def test_processes_are_bounded(run):
    script = """
        import os, time
        made = 0
        try:
            while made < 60:
                if not os.fork():
                    time.sleep(3), os._exit(0)
                made += 1
                print(made, flush=True)
        finally:
            time.sleep(3)
    """
    done = run(script, "python3")
    assert done.fault == "processes" and int(done.out.split()[-1]) <= LIMITS.processes + 4


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm", "/written"])
def test_disk_is_bounded(run, tmp_path, folder):
    (tmp_path / "written").mkdir()
    script = f"for n in 1 2 3 4 5 6; do head -c 2M /dev/zero > {folder}/$n; done; sleep 5"
    assert run(script, mounts=[Mount(tmp_path / "written", "/written", 2**22)]).fault == "disk"


def test_killing_ends_the_whole_tree(sandboxes):
    sleep = marker()

    async def scenario():
        script = f"trap '' TERM; setsid nohup sleep {sleep} >&- 2>&- & (sleep {sleep} &); echo up; sleep {sleep}"
        async with sandboxes.start(Spec(["bash", "-c", script], LIMITS)) as sandbox:
            await sandbox.pipes.stdout.readline()
            eventually(lambda: len(processes_with(f"sleep {sleep}")) >= 3)

    asyncio.run(scenario())
    assert not processes_with(f"sleep {sleep}")


def test_a_sandbox_dies_with_the_harness(making, request):
    sleep = marker()
    Path("owner.py").write_text(
        dedent(f"""
            import asyncio
            from moot_harness.sandboxes.bubblewrap import *
            from moot_harness.sandboxes.docker import *
            from moot_harness.bench.settings import SandboxLimits

            async def main():
                async with {making}.start(Spec(["sleep", "{sleep}"], {LIMITS})):
                    print(flush=True)
                    await asyncio.sleep(60)

            asyncio.run(main())
        """)
    )
    with subprocess.Popen([sys.executable, "owner.py"], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        [*_, pid] = eventually(lambda: processes_with(f"sleep {sleep}"))
        cgroup = Path(f"/proc/{pid}/cgroup").read_text()
        engine = request.getfixturevalue("engine") if "Docker" in making else None
        [own] = [each for each in engine.containers() if each["Id"] in cgroup] if engine else [None]
        owner.kill()
    eventually(lambda: not processes_with(f"sleep {sleep}"), 10)
    if engine:
        eventually(lambda: not engine.containers(all=True, filters={"id": own["Id"]}), 10)
        assert not Path(own["Labels"][LABEL]).exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting takes root")
def test_sandboxes_start_while_the_host_mounts_and_unmounts_other_things(tmp_path):
    """As it does whenever a container starts or ends. These mounts are in a namespace of their own."""
    Path("busy.py").write_text(
        dedent(f"""
            import asyncio, ctypes, os, threading
            from moot_harness.sandboxes.bubblewrap import *
            from moot_harness.bench.settings import SandboxLimits

            def come_and_go(libc=ctypes.CDLL(None)):
                while True:
                    for name in (names := [b"mount%d" % number for number in range(20)]):
                        os.mkdir(name)
                        libc.mount(b"none", name, b"tmpfs", 0, None) == 0 or os._exit(3)
                    for name in names:
                        libc.umount2(name, 2), os.rmdir(name)

            async def main(sandboxes):
                for _ in range(15):
                    async with sandboxes.start(Spec(["true"], {LIMITS})) as sandbox:
                        print(await sandbox.wait())

            threading.Thread(target=come_and_go, daemon=True).start()
            asyncio.run(main(Bubblewrap(Python.find(None))))
        """)
    )
    done = subprocess.run(["unshare", "--mount", sys.executable, "busy.py"], capture_output=True, text=True)
    assert done.stdout.split() == ["0"] * 15, done.stderr


def test_a_container_that_a_dead_harness_never_started_is_swept_away(engine, tmp_path):
    Docker()
    left = engine.create_container("moot-empty:1", ["true"], labels={LABEL: str(tmp_path / "gone")})
    Docker()
    assert not engine.containers(all=True, filters={"id": left["Id"]})


def test_docker_is_chosen_where_bubblewrap_is_unusable(engine, bench, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1\n"), (tmp_path / "bwrap").chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert "in place of bubblewrap" in call("harness", "doctor", env=env).stdout
    [row] = document("harness", "grade", bench, candidate(tmp_path / "a"), env=env)["rows"]
    assert row["score"] == 1 and row["versions"]["sandbox"].startswith("docker ")


def test_a_row_names_its_image_by_digest(engine, image, bench, work):
    candidate(work / "a", "import sys; assert sys.prefix == '/usr'\ndef judge(item): return solve(item)")
    bench.settings.write_text(f'image = "{image}"')
    row, _ = play(bench, "runner compute -- touch a/made && runner submit_candidate --model-dir a --promote")
    assert (row["score"], row["versions"]["image"]) == (1, engine.inspect_image(image)["Id"])
    bench.settings.write_text('image = "no-such-image"')
    assert "has no image no-such-image" in refusal("harness", "grade", bench, work / "a")


def test_a_sandbox_that_cannot_start_is_our_fault(run):
    with pytest.raises(HarnessFault, match=r"did not start .*/nowhere.*harness doctor"):
        run("true", workdir="/nowhere")


def test_sandboxes_leave_no_descriptor_open(run):
    run("true")
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        run("true")
    time.sleep(0.1)
    assert len(os.listdir("/proc/self/fd")) <= before


def test_doctor_says_what_is_missing_and_how_to_get_it(tmp_path):
    assert document("harness", "doctor")["ok"]
    fake = tmp_path / "bwrap"
    for script, advice in [
        ("echo bubblewrap 0.6.1", "older than 0.8. Install it with `apt-get install bubblewrap`"),
        ('[ "$1" = --version ] && echo bubblewrap 0.9.0 || { echo no namespaces >&2; exit 1; }', "(no namespaces)"),
    ]:
        fake.write_text(f"#!/bin/sh\n{script}\n"), fake.chmod(0o755)
        assert (
            advice
            in call(
                "harness", "doctor", env={"PATH": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none"}, expect=1
            ).stdout
        )
