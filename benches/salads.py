"""The table of 50 Salads in docs/evidence/phases.md: sequence models on published features.

    python benches/salads.py DATA OUT hmm-ensemble ms-tcn-offline

DATA has split-1.json to split-5.json, and fold-1 to fold-5 with features and a labels.csv each.
"""

import argparse
from pathlib import Path

import numpy as np
import spirit
import tomli_w

FOLDS = range(1, 6)


def fold_results(data: Path, out: Path, model: str, fold: int) -> dict:
    """Train a model with its default settings, or take the run that is there."""
    folder, config = data / f"fold-{fold}", out / f"{model}-{fold}.toml"
    paths = {"root": folder, "features": folder, "split_file": data / f"split-{fold}.json"}
    settings = {
        "task": "phases",
        "data": {"format": "table"} | {key: str(path) for key, path in paths.items()},
        "sequence": {"model": model},
    }
    config.write_text(tomli_w.dumps(settings))
    run = config.with_suffix("")
    return spirit.evaluate(spirit.train(config, out=run, resume=run.exists()))


def main(data: Path, out: Path, models: list[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for model in models:
        folds = [fold_results(data.resolve(), out, model, fold) for fold in FOLDS]
        accuracies = [100 * results["accuracy"] for results in folds]
        line = f"{model}: accuracy {np.mean(accuracies):.1f} {np.round(accuracies, 1)}"
        line += f", edit {100 * np.mean([results['edit'] for results in folds]):.1f}"
        if "live" in folds[0]:
            live = np.mean([results["live"]["accuracy"] for results in folds])
            line += f", live {100 * live:.1f}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("models", nargs="+")
    main(**vars(parser.parse_args()))
