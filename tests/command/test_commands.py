"""info, check, bench, tune, --help, and the exit statuses. No time is judged."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

COMMANDS = ("info", "run", "check", "bench", "tune")
CONV = "mb1ic16ih12oc16kh3ph1"


@pytest.fixture
def faulty(trivet):
    trivet.program = trivet.program.parent / "tests" / "command" / "faulty_trivet"
    return trivet


def test_info_tells_of_every_engine(trivet):
    text = trivet("info").out
    assert text.startswith(trivet("--version").out) and re.match(r"trivet \d+\.\d+\.\d+\n", text)
    assert re.search(r"instruction sets: .* in use\)\nthreads: \d+", text)
    for engine in ("cpu", "reference", "opencl", "cuda"):
        assert re.search(rf"^  {engine} +(device 0|unavailable): \S", text, re.M)


def test_info_in_json_tells_the_same(trivet):
    text, info = trivet("info").out, json.loads(trivet("info --json").out)
    sets = " ".join(info["isas"])
    assert text.startswith(f"trivet {info['version']}\n")
    assert f"sets: {sets} ({info['isa']} in use)\nthreads: {info['threads']}\n" in text
    assert {"cpu", "reference", "opencl", "cuda"} <= {engine["name"] for engine in info["engines"]}
    for engine in info["engines"]:
        assert bool(engine["devices"]) != bool(engine["unavailable"])
        assert (engine["unavailable"] or engine["devices"][0]["name"]) in text
    assert json.loads(trivet("info --json", TRIVET_ISA="none").out)["isa"] is None


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples_and_fits_a_terminal(trivet, command):
    done = trivet(f"{command} --help")
    assert done.out.startswith("usage: trivet") and "examples:" in done.out and not done.err
    for text in (done.out, trivet(f"{command} deconv -h").out, trivet(f"{command} bnorm -h").out):
        assert [line for line in text.splitlines() if len(line) > 100] == []
    assert trivet(f"help {command}").out == done.out


def test_the_example_problem_of_each_operation_is_right(trivet):
    examples = [" ".join(item) for item in trivet.examples().items()]
    assert len(examples) > 10
    for example in examples:
        assert re.search(r"[1-9] right, 0 wrong(;|$)", trivet(f"check {example}").out, re.M)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a command"),
        ("benchmark", "must be one of info, run, check, bench, tune"),
        ("bench", "give a problem or --batch FILE"),
        ("bench softmax 4x10 --jsno", "there is no option --jsno"),
        ("bench softmax 4x10 --seconds", "--seconds needs a value"),
        ("bench softmax 4x10 --seconds 0,5", "finite number"),
        ("bench model.onnx --mb 1,2", "--mb is not an option for a model"),
        ("check model.onnx", "trivet check takes no model"),
        ("tune model.onnx -o tuning.txt", "trivet tune takes no model"),
        ("check softmax 4x10 --json", "--json is not an option of trivet check"),
        ("check softmax 4x10 --isa sse", "sse"),
        ("check softmax 4x10 --engine cuda --device 99", "cuda"),
        (f"check conv {CONV} --algorithms quantum", "quantum"),
        (f"check conv {CONV} --algorithms depthwise", "no allowed algorithm"),
        ("check --batch missing.txt", "cannot read missing.txt"),
        ("tune softmax 4x10 -o t.txt", "no algorithms to choose from"),
        (f"tune conv {CONV}", "name the file"),
        (f"tune conv {CONV} -o no/t.txt", "cannot write no/t.txt"),
        (f"tune conv {CONV} -o -", "must be an ordinary file"),
    ],
)
def test_bad_usage_gives_status_2_and_one_line(trivet, arguments, cause):
    assert cause in trivet.refusal(arguments)


def test_check_takes_all_passes_unless_told(trivet):
    assert "3 right, 0 wrong" in trivet(f"check conv {CONV}").out
    assert "4 right, 0 wrong" in trivet(f"check conv {CONV} --bias").out
    text = trivet(f"check conv {CONV} --pass forward --type f32,bf16 --layout nchw,strided").out
    assert "4 right, 0 wrong" in text and "backward" not in text


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("inexact", r"y\[1, 2\] is \S+, but should be \S+: \S+ times the allowed error"),
        ("nan", r"y\[1, 2\] is nan"),
        ("unwritten", r"y\[1, 2\] is -?nan"),
        ("overrun", "outside"),
        ("underrun", "outside"),
    ],
)
def test_check_finds_a_fault_and_its_replay_finds_it_again(faulty, fault, report):
    text = faulty("check softmax 3x5 --seed 7 --scale 0.5", 1, FAULT=fault).out
    [replay] = re.findall(r"replay: trivet (.*)", text)
    assert re.search(report, text)[0] in faulty(replay, 1, FAULT=fault).out
    assert "1 right, 0 wrong" in faulty(replay).out


def test_the_figures_of_bench_add_up(trivet):
    arguments = f"bench conv '{CONV}n\"a*3\"' mb1ic4ih8oc4kh1 --seconds 0.002 --threads 1"
    report = json.loads(trivet(f"{arguments} --json").out)
    first, second = report["results"]
    assert (report["engine"], report["threads"], first["flops"]) == (
        "cpu",
        1,
        2 * 16 * 16 * 9 * 144,
    )
    assert 0 < first["ms_min"] <= first["ms_q1"] <= first["ms"] <= first["ms_q3"]
    assert first["gflops"] == pytest.approx(first["flops"] / first["ms"] / 1e6, rel=1e-4)
    share = first["gflops"] / report["ceilings"]["fma_gflops"]
    assert first["ceiling_share"] == pytest.approx(share, rel=1e-2, abs=1e-4)
    assert report["total"]["ms"] == pytest.approx(3 * first["ms"] + second["ms"], rel=1e-4)
    table = trivet(f"{arguments} --no-ceilings").out
    assert re.search(rf"a\*3 +3 +{CONV} +forward .* {first['algorithm']}\n", table)


def test_tuned_choices_are_used_and_a_damaged_file_is_refused(trivet):
    table = trivet(f"tune conv {CONV} --pass forward --seconds 0 -o tuning.txt").out
    winner = re.search(rf"^{CONV} .* (\S+)$", table, re.M)[1]
    assert trivet.problems(f"conv {CONV} --tuning tuning.txt")[0]["algorithm"] == winner
    text = Path("tuning.txt").read_text()
    assert f"\n{winner} conv " in text
    Path("windows.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    trivet(f"check conv {CONV} --tuning windows.txt")
    Path("damaged.txt").write_text(text.replace("ic16", "ic17"))
    assert "damaged.txt is damaged" in trivet.refusal(f"check conv {CONV} --tuning damaged.txt")


def test_progress_shows_on_a_terminal_only(trivet):
    assert trivet("check softmax 4x10").err == ""
    ours, theirs = pty.openpty()
    command = [trivet.program, "check", "softmax", "4x10"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, check=True)
    os.write(theirs, b"end")  # a terminal hands its text over in pieces
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(ours, 4096)
    assert b"\r[1/2] softmax 4x10" in shown and b"\r" not in done.stdout
    os.close(ours)
    os.close(theirs)


def test_output_that_cannot_be_written_is_an_error(trivet):
    Path("closed").touch()
    with open("closed") as read_only:
        done = subprocess.run(
            [trivet.program, "--version"], stdout=read_only, stderr=subprocess.PIPE
        )
    assert done.returncode == 2 and b"cannot write to standard output" in done.stderr
