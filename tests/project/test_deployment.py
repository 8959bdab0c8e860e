"""The scripts that install and launch, with scripts in place of nvidia-smi, uv and SLURM."""

import os
import subprocess
from pathlib import Path

import pytest
from command import REPOSITORY, fake_program

UV = """
echo "$*" >> calls
case "$1 $2" in
"export "*) printf '%s\\n' "numpy==2.4.6" "nvidia-cublas==13.1 ; sys_platform == 'linux'" \\
    "torch==2.16.0" "torch-geometric==2.8.1" "torchvision==0.29.2" ;;
"pip freeze") printf '%s\\n' numpy==2.4.6 nvidia-cudnn-cu13==9.2 torch==2.16.0 ;;
"pip install") [[ -z $OFFLINE || $* != *--torch-backend* ]] ;;
esac
"""


def run(script, *arguments, **variables):
    environment = {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}", **variables}
    command = ["bash", REPOSITORY / script, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def cards(driver, *capabilities):
    lines = f"printf '%s\\n' {' '.join(capabilities)}" if capabilities else "echo invalid; exit 2"
    fake_program("nvidia-smi", f"if [[ $1 == *cap ]]; then {lines}; else echo {driver}; fi")


def no_card():
    fake_program("nvidia-smi", "echo No devices were found; exit 6")


@pytest.mark.parametrize(
    ("driver", "capabilities", "build"),
    [
        ("580.65.06", ["9.0"], "locked"),
        ("590.44", ["7.5", "12.0"], "locked"),
        ("580.65.06", ["7.0"], "cu126"),
        ("580.65.06", ["8.0", "6.1"], "cu126"),
        ("535.183.01", ["8.0"], "cu126"),
        ("575.57.08", ["8.9"], "cu126"),
        ("570.133.07", ["12.0"], "cu128"),
        ("470.256.02", [], "cu118"),
    ],
)
def test_the_build_suits_the_driver_and_every_card(driver, capabilities, build):
    cards(driver, *capabilities)
    assert run("scripts/choose-torch").stdout == f"{build}\n"


def test_without_a_card_the_cpu_build_is_chosen_unless_another_is_named():
    for status in (6, 127):
        fake_program("nvidia-smi", f"exit {status}")
        assert run("scripts/choose-torch").stdout == "cpu\n"
    assert run("scripts/choose-torch", SPIRIT_TORCH="cu126").stdout == "cu126\n"
    assert "use auto, locked" in run("scripts/choose-torch", SPIRIT_TORCH="gpu").stderr


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (lambda: cards("418.87"), "needs driver 450"),
        (lambda: cards("525.60", "3.7"), "below 5.0"),
        (lambda: cards("580.65", "7.0", "12.0"), "all these cards"),
        (lambda: fake_program("nvidia-smi", "echo version mismatch; exit 18"), "version mismatch"),
    ],
)
def test_a_card_that_no_build_suits_stops_the_installation(machine, cause):
    machine()
    done = run("scripts/install-packages")
    assert done.returncode == 1
    assert cause in done.stderr and "SPIRIT_TORCH=cpu" in done.stderr


def install(**variables):
    """Return the calls that changed the environment."""
    fake_program("uv", UV)
    Path(".venv").mkdir(exist_ok=True)
    Path("calls").write_text("")
    done = run("scripts/install-packages", **variables)
    assert done.returncode == 0, done.stderr
    calls = Path("calls").read_text().splitlines()
    return [c for c in calls if not any(word in c for word in ("export", "freeze", "--dry-run"))]


def test_another_build_replaces_the_locked_one_and_then_stays():
    cards("535.183.01", "8.0")
    sync, removal, addition = install()
    skipped = {word.partition("=")[2] for word in sync.split() if "no-install-package" in word}
    assert skipped == {"nvidia-cublas", "torch", "torchvision"}
    assert removal.endswith(".venv nvidia-cudnn-cu13 torch")
    assert addition.endswith("--torch-backend cu126 torch>=2.7,<=2.16.0 torchvision")
    assert install() == [sync]
    no_card()
    assert install() == [sync]
    cards("580.65.06", "8.0")
    assert install() == [removal, "sync --locked --all-extras --inexact --no-install-project"]


def test_without_pytorchs_index_pypi_serves():
    no_card()
    assert install(OFFLINE="1")[-1].endswith("--no-install-project")
    assert Path(".venv/torch-build").read_text() == "locked\n"
    cards("535.183.01", "7.0")
    assert install(OFFLINE="1")[-1].endswith("torch==2.7.1 torchvision==0.22.1")


# srun's parent is the job's script. The step runs until scancel has been called.
OUT_OF_TIME = """kill -USR1 $PPID; until grep -q scancel calls; do sleep 0.05; done
echo saved >> calls"""


@pytest.mark.parametrize(
    ("step", "status", "later"),
    [
        ("exit 0", 0, []),
        ("exit 1", 1, []),
        (f"{OUT_OF_TIME}; exit 1", 0, ["scancel --signal=TERM 7", "saved", "scontrol requeue 7"]),
        (f"{OUT_OF_TIME}; exit 0", 0, ["scancel --signal=TERM 7", "saved"]),
    ],
    ids=["finished", "failed", "out of time", "finished just in time"],
)
def test_the_slurm_job_requeues_itself_only_after_saving_at_its_limit(step, status, later):
    for name, script in {"srun": step, "scancel": "", "scontrol": "echo node1"}.items():
        fake_program(name, f'echo {name} "$@" >> calls; {script}')
    job = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "32", "SLURM_NNODES": "2"}
    assert run("deploy/train.sbatch", "allcenters", **job).returncode == status
    _, launch, *rest = Path("calls").read_text().splitlines()
    assert launch.startswith("srun --cpus-per-task 32 torchrun")
    assert launch.endswith("train allcenters --out runs/job-7 --resume")
    assert rest == later
