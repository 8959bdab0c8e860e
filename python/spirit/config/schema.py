"""Every config key. The reference in the docs is generated from the attribute docstrings."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
    model_validator,
)

from spirit.config.names import known_name
from spirit.config.plugins.registries import (
    HEADS,
    LOSSES,
    OBJECTIVES,
    READERS,
    SEQUENCE_MODELS,
    TASKS,
)
from spirit.storage.files import hub_name

Count = Annotated[int, Field(ge=1, le=1 << 20)]
Whole = Annotated[int, Field(ge=0, lt=1 << 63)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=16, le=2048)]
MAX_RATE = 120
Rate = Annotated[int, Field(ge=1, le=MAX_RATE)]


def _crop_form(value: Any) -> Any:
    """Give one message in place of one for each form that a crop can take."""
    is_box = isinstance(value, list | tuple) and [type(edge) for edge in value] == [int] * 4
    if value in ("none", "auto") or (is_box and min(value[:2]) >= 0 and min(value[2:]) > 0):
        return value
    raise ValueError('must be "none", "auto" or [top, left, height, width] in pixels')


def _size_form(value: Any) -> Any:
    sides = [value, value] if type(value) is int else value
    if not isinstance(sides, list | tuple) or len(sides) != 2:
        raise ValueError("must be one number, such as 224, or [height, width]")
    return sides


def rate_form(value: Any) -> Any:
    """Take a rate as FFmpeg shows it, such as 30000/1001."""
    ratio = isinstance(value, str) and re.fullmatch(r"(\d{1,9}) ?/ ?([1-9]\d{0,8})", value)
    return int(ratio[1]) / int(ratio[2]) if ratio else value


def _as_list(value: Any) -> Any:
    """Take one name for a list of one."""
    return [value] if type(value) in (str, int) else value


def path_text(path: Path) -> str:
    """Write a path as the user did. `Path` keeps only one slash of `hf://`."""
    return f"hf://{name}" if (name := hub_name(path)) else str(path)


def _teacher_name(name: str) -> str:
    return path_text(Path(name)) if hub_name(Path(name)) else name


Location = Annotated[
    Path,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    AfterValidator(lambda path: path if hub_name(path) else path.expanduser().absolute()),
    PlainSerializer(path_text, when_used="json"),
]
Lookback = Annotated[list[Annotated[int, Field(ge=1, le=1200)]], Field(max_length=64)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]
VideoIds = Annotated[list[Text], BeforeValidator(_as_list)]
TrackName = Annotated[str, AfterValidator(known_name)]
Names = Annotated[VideoIds, BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])]
Crop = Annotated[
    Literal["none", "auto"] | tuple[Whole, Whole, Count, Count], BeforeValidator(_crop_form)
]
Level = Literal["i", "v", "t", "iv", "it", "ivt", "phase", "step", "event"]
Augmentation = Literal["randaugment", "flip", "none", "rdv", "rit", "selfd", "curconmix"]
Selection = Literal["val", "train-loss", "last"]


def _known_sequence_model(name: str) -> str:
    return name if name == "none" else SEQUENCE_MODELS.check(name)


# Each registry stands in its annotation for the reference, which lists its names.
TaskName = Annotated[str, TASKS, AfterValidator(TASKS.check)]

# The `data.split` that tests on each case in turn.
LEAVE_ONE_OUT = "leave-one-out"
# What videos can be split by, and the `data.split` that holds out each of them in turn.
SPLIT_FACTS = ("centre", "room", "surgeon", "procedure")
LEAVE_ONE_GROUP_OUT = {f"leave-one-{fact}-out": fact for fact in SPLIT_FACTS}
IN_TURN = (LEAVE_ONE_OUT, *LEAVE_ONE_GROUP_OUT)
# The keys that choose how a split is made, where its lists are not given.
SPLIT_KEYS = (
    *("split", "split_file", "split_official", "fold"),
    *("held_out", "split_seed", "val_share", "test_share"),
)
# The keys that say where labels are and how to read them, which every command on labels uses.
LABEL_KEYS = (
    *("data.root", "data.format", "data.format_options", "data.classes"),
    *("data.columns", "data.steps", "data.label_fps"),
)
# Settings that a trained model fixes.
CLIP_KEYS = ("size", "label_fps", "fps", "clip_len", "stride", "lookback", "crop", "tolerance")
# Keys of `[model]` that are short for `model.head_options.KEY`. The heads declare and check them.
HEAD_KEYS = (
    *("text", "grid", "width", "pair_width", "heads", "dropout", "class_token"),
    *("pic", "refine_edges", "tgr", "scene", "readout"),
)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Data(Section):
    """The dataset, its split, and the form of a clip."""

    root: Location | None = None
    """The dataset's folder."""
    format: Annotated[str, AfterValidator(READERS.check)] = "multibypass"
    """The dataset's [layout](datasets.md#benchmark-layouts), or a reader of your own, such as
    `my_reader.py:Reader`."""
    format_options: dict[str, Any] = {}
    """The options of that format's reader."""
    features: Location | None = None
    """A folder of `<video>.npy` or `.npz`, with `fps` rows a second, in place of recordings."""
    generate: Literal["triplets", "triplets-hard", "phases", "phases-shifted"] | None = None
    """Generate this demo dataset in `root`, or in the cache, unless it is there already."""
    classes: Location | None = None
    """A JSON file that lists the classes and their order. By default they come from the labels."""
    columns: dict[TrackName, Text | list[str]] = {}
    """[Names](label-files.md#naming-columns) of columns, tiers or tracks: `phase = "Step"`."""
    steps: bool = False
    """Recognise steps instead of phases, where both are labelled."""
    background: Names = []
    """The phases that are background, which the edit score and segmental F1 leave out."""
    train: VideoIds | None = None
    """The ids of the training videos. Each list that you give replaces that part of the split."""
    val: VideoIds | None = None
    """The ids of the validation videos, which choose the best epoch."""
    test: VideoIds | None = None
    """The ids of the test videos."""
    drop: VideoIds = []
    """Videos to exclude. They are taken out after the split is made, so the others keep their
    places. `--set` adds to a config's list, unless it gives `[]`. A run may be resumed with more
    of them."""
    split: str = "official"
    """How the videos are [split](../guides/own-data.md#splits), where the lists are not given."""
    split_file: Location | None = None
    """A JSON file with `train`, `val` and `test` lists, or with `folds`, a list of those."""
    split_official: bool = False
    """Declare that `split_file` holds a benchmark's official split."""
    fold: Count = 1
    """Which fold of `crossval`, a `leave-one-` split or the split file to use, counted from 1."""
    held_out: Text | None = None
    """The one centre to test on, or the room, surgeon or procedure if `split` is by those."""
    split_seed: Whole = 0
    """The seed of a random split. It is independent of `train.seed`."""
    val_share: Share = 0.1
    """The fraction of the videos that a split made by SPIRIT uses for validation."""
    test_share: Share = 0.2
    """The fraction of the videos that a split made by SPIRIT uses for testing."""
    crop: Crop = "none"
    """Crop each frame to [top, left, height, width], or with "auto" to the image inside its
    black border."""
    tolerance: Amount = 0
    """Seconds by which a video's sample may be early, if a frame there is cheaper to decode."""
    size: Annotated[tuple[Side, Side], BeforeValidator(_size_form)] = (224, 224)
    """The resolution to which frames are resized: [height, width], or one number for a square."""
    label_fps: Rate = 1
    """The number of labels, and of predictions, per second."""
    fps: Annotated[int | float, Field(ge=0.001, le=1000), BeforeValidator(rate_form)] = Field(
        1, validate_default=True
    )
    """The number of frames per second from which clips are made. It must be a multiple of
    `label_fps`, and is raised to that if it is lower. With `features`, it is their rows per second,
    and may be any number, such as 7.5 or "30000/1001"."""
    clip_len: Annotated[int, Field(ge=1, le=256)] = 8
    """The clip length: the number of frames in a clip (T)."""
    stride: Count = 1
    """The step between a clip's frames, counted in frames at `fps`."""
    lookback: Lookback = []
    """Add the frames this many seconds back to each clip. It needs a frozen backbone and no
    augmentation, as in the fast recipe."""

    @field_validator("fps")
    @classmethod
    def _every_label_has_a_sample(cls, fps: float, checked: ValidationInfo) -> float:
        label_fps = checked.data.get("label_fps", 1)
        fps = int(fps) if fps == int(fps) else fps
        if checked.data.get("features") and fps != 1:
            return fps
        if not isinstance(fps, int) or fps > MAX_RATE:
            raise ValueError(
                f"must be a whole number up to {MAX_RATE}, unless data.features names a folder. "
                "It is the rate at which clips are sampled, and need not be the videos' own rate"
            )
        if fps > label_fps and fps % label_fps:
            raise ValueError(f"{fps} must be a multiple of label_fps, which is {label_fps}")
        return max(fps, label_fps)

    @property
    def clip_fps(self) -> int:
        """The rate of a clip's frames. Features make no clips, and may come at another rate."""
        return self.label_fps if self.fps % self.label_fps else int(self.fps)


class Cache(Section):
    """Frame stores and features, in `$SPIRIT_CACHE` (by default `~/.cache/spirit`)."""

    budget_gb: Amount = 50
    """The cache's size limit. The entries that were used least recently are deleted first, and
    videos that do not fit are decoded each time they are read."""
    quality: Annotated[int, Field(ge=1, le=100)] | None = None
    """Cache training and validation frames as JPEG of this quality, which is smaller but lossy.
    Test videos are always read without loss."""


class Model(Section):
    """The backbone, and the head on top of it."""

    backbone: str = "vit_large_patch16_dinov3_qkvb"
    """A timm or Hugging Face model, `i3d`, `slowfast`, `timesformer`, `swin3d`, or your own."""
    pretrained: bool = True
    """Start the backbone from its published weights. If false, it starts from random ones."""
    backbone_weights: Location | None = None
    """A checkpoint to load into the backbone instead of the download, such as Meta's DINOv3."""
    backbone_options: dict[str, Any] = {}
    """Arguments for the backbone's constructor. If you set another `backbone`, these and
    `backbone_weights` are not inherited."""
    frozen_blocks: Whole | Literal["all"] = 16
    """How many of the backbone's lowest blocks to freeze, along with the layers before them."""
    frozen_blocks_of: str | None = Field(None, exclude=True)
    """Not for users: the backbone that `frozen_blocks` was inherited from, if that is another."""
    head: Annotated[str, HEADS, AfterValidator(HEADS.check)] = "spirit"
    """A built-in head, or your own. For tasks other than triplets, `spirit` and `flat` both
    stand for `clip`."""
    head_options: dict[str, Any] = {}
    """The options that the head declares."""
    text_weights: Location | None = None
    """The path of Meta's dino.txt checkpoint, which `text = "dinotxt"` needs."""


class LayerSchedule(Section):
    """The keys of `[train]` that the backbone, or a layer of the head, may have for itself."""

    warmup_epochs: Amount | None = None
    decay_rate: Share | None = None


class Train(Section):
    """How the backbone and the head are trained. A sequence model has its own, in `[sequence]`."""

    epochs: Count = 30
    """The number of passes over the training clips, in each stage."""
    batch_size: Count = 16
    """The number of clips per update, over all GPUs together."""
    seed: Whole = 0
    """The random seed of the initial weights, the order of the clips, augmentation and dropout."""
    init: Location | None = None
    """A run, weights file or `hf://OWNER/NAME` to fine-tune. It gives the defaults of `[model]`,
    and of the clips' size, rate and length."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """AdamW decays the weights directly, and the others add the decay to the gradient."""
    momentum: Dropout = 0.9
    """SGD's momentum."""
    lr: Positive = 1e-4
    """The peak learning rate."""
    backbone_lr: Amount | Annotated[list[Amount], Field(min_length=1)] | None = None
    """The backbone's learning rate, by default `lr`. A list divides its blocks into that many
    groups, lowest first, with a rate for each."""
    warmup_epochs: Amount = 0
    """The length of the linear warm-up."""
    warmup_from: Share = 0
    """The fraction of the peak rate at which the warm-up starts."""
    schedule: Literal["cosine", "step"] = "cosine"
    """How the rate falls after the warm-up."""
    cosine_to: Share = 0
    """The fraction of the peak rate at which the cosine schedule ends."""
    decay_rate: Share = 0.99
    """The factor by which the `step` schedule multiplies the rate each time."""
    decay_epochs: Positive = 1
    """The number of epochs between the `step` schedule's reductions."""
    schedules: dict[str, LayerSchedule] = {}
    """A separate `warmup_epochs` and `decay_rate` for `backbone`, or for a layer of the head."""
    weight_decay: Amount = 0.06
    """The weight decay. It is not applied to biases or normalisation layers."""
    clip_norm: Amount = 1.2
    """Gradient clipping: the largest grad norm, or 0 for no clipping."""
    augment: Augmentation = "randaugment"
    """The augmentation, which is the same for all frames of a clip. Those named after a baseline
    follow its paper."""
    mixup: Amount = 0
    """Mixup's alpha: pairs of clips and their labels are blended by a weight drawn from
    Beta(alpha, alpha). 0 turns it off."""
    label_smoothing: Dropout = 0
    """The fraction by which each label is moved towards the uniform distribution."""
    run_len: Count = 1
    """Sample this many consecutive clips together. They share frames and one augmentation,
    which is faster but costs accuracy."""
    loss: Annotated[str, LOSSES, AfterValidator(LOSSES.check)] | None = None
    """A built-in loss, or your own. The default is the task's, which is `cross-entropy`."""
    loss_options: dict[str, Any] = {}
    """The options that the loss declares."""
    max_positive_weight: Annotated[float, Field(ge=1)] = 10
    """A class's positives are weighted by its ratio of negative to positive frames, up to this."""
    head_weights: dict[Level, Amount] = {}
    """The weight of each output's loss (Eq. 31). Those that are not given are 1."""
    ema_epochs: Amount = 0
    """Validate and save an exponential moving average of the weights, over about this many
    epochs. 0 turns it off."""
    reorder_attention: bool = False
    """Compute the head's attention in an order that is faster on a CPU. Only rounding differs."""
    select: Selection = "val"
    """Which epoch is saved: that with the best validation score, that with the lowest training
    loss, or the last. Without validation videos, `val` saves the last."""


class Fast(Section):
    """[The fast recipe](../guides/recipes.md#the-fast-recipe)."""

    enabled: bool = False
    """Train by this recipe instead of end to end."""
    backbone_share: Annotated[float, Field(gt=0, le=100)] = 0.67
    """The backbone's epochs, as a fraction of `train.epochs`."""
    head_share: Annotated[float, Field(gt=0, le=100)] = 1
    """The head's epochs, as a fraction of `train.epochs`."""
    teachers: Annotated[list[Location], BeforeValidator(_as_list)] = []
    """Runs whose mean probabilities the head learns from, besides the labels."""
    teacher_weight: Share = 0.5
    """The weight of the teachers' probabilities in each target. The label has the rest."""
    sequence: bool = False
    """End with `blend`, a causal model over the whole operation."""


class Distill(Section):
    """Adaptive teacher-student distillation for triplets, as in SPIRIT-TS."""

    enabled: bool = Field(False, exclude=True)
    """Train a teacher, then a student."""
    teacher: Location | None = Field(None, exclude=True)
    """A run, weights file or `hf://OWNER/NAME` to use as the teacher, instead of training one."""
    from_teacher: bool = Field(False, exclude=True)
    """Initialise the student with the teacher's weights."""
    weight: Amount = 1.1
    """The weight of the whole distillation loss."""
    head_weights: dict[Level, Amount] = {}
    """The weight of each output (Eq. 32). The defaults are 0.2 for instruments, verbs and
    targets, 0.4 for pairs and 1.6 for triplets."""
    temperature: Positive = 1
    """The temperature, which divides both models' logits in Eq. 28."""
    beta: Positive = 1
    """How slowly a teacher's error suppresses a sample (Eq. 30)."""
    quantiles: tuple[Share, Share] = (0.1, 0.9)
    """Samples whose teacher error lies outside these quantiles of the batch are down-weighted."""
    outlier_weight: Share = 0.5
    """The factor by which those samples are down-weighted."""

    @model_validator(mode="after")
    def _quantiles_ascend(self) -> Distill:
        if self.quantiles[0] >= self.quantiles[1]:
            raise ValueError("quantiles must ascend")
        return self


class Sequence(Section):
    """The temporal model of each track of phases or steps, which reads a whole video."""

    model: Annotated[str, SEQUENCE_MODELS, AfterValidator(_known_sequence_model)] = "unigru"
    """A built-in model, your own, or `none` to predict with the clip classifier alone. Beside
    triplets or events, the default is `hmm-ensemble`."""
    options: dict[str, Any] = {}
    """The options that the model declares."""
    loss: Annotated[str, LOSSES, AfterValidator(LOSSES.check)] | None = None
    """A built-in loss, or your own. The default is unweighted cross-entropy."""
    loss_options: dict[str, Any] = {}
    """The options that the loss declares."""
    epochs: Count = 20
    """The number of passes over the training videos."""
    batch_size: Count = 2
    """The number of videos per update."""
    lr: Positive = 1e-3
    """AdamW's peak learning rate. For `ms-tcn-offline` the default is 0.003."""
    stride: Count | None = None
    """The step between a clip's frames when features are extracted, by default `data.stride`."""
    select: Selection | None = None
    """Which epoch is saved, by default as `train.select` says."""


class Adapt(Section):
    """Adapting the phase model in `train.init` to another hospital."""

    method: Literal["none", "frozen", "finetune", "unsupervised"] = Field("finetune", exclude=True)
    """What happens to the backbone. All but `none` train a new sequence model."""
    threshold: Share = 0.9
    """The lowest confidence at which `unsupervised` takes a prediction as a pseudo-label."""
    source_data: bool = True
    """With `unsupervised`, also train on the labelled videos of the run in `train.init`."""


def _refuse_fp16(precision: object) -> object:
    if str(precision).lower().removeprefix("torch.") in ("fp16", "float16", "half", "16"):
        raise ValueError(
            "fp16 is not offered, since DINOv3's activations overflow it and the scores become "
            "NaN; use bf16, or fp32 on a GPU without bf16"
        )
    return precision


class Runtime(Section):
    """How the work is done. A run may be resumed with other values."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` uses a CUDA GPU if there is one."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], BeforeValidator(_refuse_fp16)] = "auto"
    """`auto` is bf16 on a GPU that has it, and for a frozen backbone on a CPU that has it."""
    compile: bool | None = None
    """Use `torch.compile` on the backbone, head and loss in training; by default on CUDA only."""
    accumulate: Count = 1
    """Gradient accumulation: split each GPU's batch into this many steps, to save memory."""
    checkpoint_activations: bool = False
    """Gradient checkpointing: recompute the trainable blocks' activations, to save memory."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """The number of workers that decode, in each process. The default is one per core, up to 16."""
    eval_batch_size: Count = 32
    """The number of clips per batch in validation and evaluation."""
    save_minutes: Amount = 15
    """The time between checkpoints within an epoch."""
    tensorboard: bool = False
    """Also log to TensorBoard, which needs the `tensorboard` extra."""


class Stage(Section):
    """One step of a recipe. If a config lists none, the tables above choose the usual ones."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")] = "train"
    """Names the stage in the log, its weights file, and `--set stages.NAME.KEY=VALUE`."""
    objective: Annotated[str, OBJECTIVES, AfterValidator(OBJECTIVES.check)] = "supervised"
    """What the stage minimises: a [built-in objective](../guides/recipes.md), or your own."""
    options: dict[str, Any] = {}
    """The options that the objective declares."""
    start: str | None = None
    """The earlier stage whose weights it starts from. Without one, it starts from `train.init`,
    or else from a new model."""
    teachers: list[Annotated[str, AfterValidator(_teacher_name)]] = []
    """Earlier stages, or the paths of runs, that teach it."""
    reuse: bool = False
    """Cache its weights, so that a run with the same settings and data need not train it again."""
    data: dict[str, Any] = {}
    """Its own `size`, `fps`, `clip_len`, `stride` or `lookback`."""
    model: dict[str, Any] = {}
    """Its own keys of `[model]`, such as `frozen_blocks`."""
    train: dict[str, Any] = {}
    """Its own keys of `[train]`, such as `loss` and `optimizer`."""
    distill: dict[str, Any] = {}
    """Its own keys of `[distill]`."""
    sequence: dict[str, Any] = {}
    """Its own keys of `[sequence]`."""


class Config(Section):
    """The settings of one run. A key that only chooses its stages is `exclude`d from dumps."""

    task: TaskName = "triplets"
    """What is recognised: a built-in task, in the singular or the plural, or your own."""
    tracks: Annotated[list[TrackName], Field(max_length=16), BeforeValidator(_as_list)] = []
    """[Several tracks](../guides/recipes.md#several-tracks) to learn. The first gives `task`."""
    data: Data = Data()
    cache: Cache = Cache()
    model: Model = Model()
    train: Train = Train()
    fast: Fast = Field(Fast(), exclude=True)
    distill: Distill = Distill()
    sequence: Sequence = Sequence()
    adapt: Adapt = Adapt()
    runtime: Runtime = Runtime()
    stages: list[Stage] = []
