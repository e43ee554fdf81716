"""Time `ingest` of a stand-in for full clones: the pack's hubs, with their CSV forecast files replicated."""

import argparse
import re
import subprocess
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import PACK
from benchmarks.timing import measure_command

TEMPLATE_ROUND = date(2026, 1, 10)  # The pack's only round whose files are CSV, as teams submitted them.
ROUNDS = [TEMPLATE_ROUND - timedelta(weeks=age) for age in range(57)]


def create_clones(directory: Path, file_count: int) -> None:
    """Clone the pack's hubs, and commit about `file_count` further forecast files to them."""
    subprocess.run(["bash", PACK / "clone-hubs", directory], check=True)
    template_count = len(list(directory.glob("*/model-output/*/*.csv")))
    model_count = max(round(file_count / template_count / len(ROUNDS)), 1)
    for hub in directory.iterdir():
        commands = b"".join(_generate_import_commands(hub, model_count))
        subprocess.run(["git", "fast-import", "--quiet"], cwd=hub, input=commands, check=True)


def _generate_import_commands(hub: Path, model_count: int) -> Iterator[bytes]:
    """Copy each template to every round, under `model_count` names."""
    changes: list[str] = []
    for template in sorted(hub.glob("model-output/*/*.csv")):
        for round_ in ROUNDS:
            content, mark = _shift_dates(template.read_bytes(), round_ - TEMPLATE_ROUND), len(changes) + 1
            yield b"blob\nmark :%d\ndata %d\n%s\n" % (mark, len(content), content)
            for model in (f"{template.parent.name}_{index}" for index in range(model_count)):
                changes.append(f"M 100644 :{mark} model-output/{model}/{round_}-{model}.csv\n")
    branch = subprocess.check_output(["git", "symbolic-ref", "HEAD"], cwd=hub, text=True).strip()
    committer = subprocess.check_output(["git", "log", "-1", "--format=%cn <%ce> %ct"], cwd=hub, text=True)
    header = f"commit {branch}\ncommitter {committer.strip()} +0000\ndata 8\nStand-in\nfrom {branch}^0\n"
    yield "".join([header, *changes]).encode()


def _shift_dates(content: bytes, shift: timedelta) -> bytes:
    pattern = re.compile(rb"20\d\d-\d\d-\d\d")
    shifted = {
        text: str(date.fromisoformat(text.decode()) + shift).encode()
        for text in set(pattern.findall(content))
    }
    return pattern.sub(lambda match: shifted[match[0]], content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=6800, help="The number of forecast files to add.")
    parser.add_argument("--clones", type=Path, help="Keep the clones in this directory, or reuse them.")
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        clones = arguments.clones or Path(directory) / "hubs"
        if not clones.exists():
            create_clones(clones, arguments.files)
        cost = measure_command(Path(directory) / "home", "ingest", *sorted(clones.iterdir()))
    print(f"Stand-in: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, {cost.gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
