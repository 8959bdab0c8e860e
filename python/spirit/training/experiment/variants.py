from spirit.config.experiments import Experiment as Experiment
from spirit.config.experiments import load_config
from spirit.config.experiments import load_experiment as load_experiment
from spirit.config.sweeps import Variant as Variant

load_single = load_config


def load(name: str, overrides: tuple[str, ...] = ()) -> list[Variant]:
    return load_experiment(name, overrides).variants
