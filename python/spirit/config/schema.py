"""Every config key. The reference in the docs is generated from the attribute docstrings."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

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
Rate = Annotated[int, Field(ge=1, le=120)]


def _crop_form(value: Any) -> Any:
    """Give one message in place of one for each form that a crop can take."""
    is_box = isinstance(value, list | tuple) and [type(edge) for edge in value] == [int] * 4
    if value in ("none", "auto") or (is_box and min(value[:2]) >= 0 and min(value[2:]) > 0):
        return value
    raise ValueError('must be "none", "auto" or [top, left, height, width] in pixels')


Location = Annotated[
    Path,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    AfterValidator(lambda path: path if hub_name(path) else path.expanduser().absolute()),
]
Lookback = Annotated[list[Annotated[int, Field(ge=1, le=1200)]], Field(max_length=64)]
VideoIds = list[Annotated[str, Field(coerce_numbers_to_str=True)]]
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
# Settings that a trained model fixes.
CLIP_KEYS = ("size", "label_fps", "fps", "clip_len", "stride", "lookback", "crop", "tolerance")
# Keys of `[model]` that are short for `model.head_options.KEY`. The heads declare and check them.
HEAD_KEYS = (
    *("text", "grid", "width", "pair_width", "heads", "dropout", "class_token"),
    *("pic", "refine_edges", "tgr", "scene", "readout"),
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Data(Section):
    """The dataset, its split, and the form of a clip."""

    root: Location | None = None
    """The dataset's folder."""
    format: Annotated[str, AfterValidator(READERS.check)] = "multibypass"
    """Its [layout](datasets.md#benchmark-layouts), or a reader such as `my_reader.py:Reader`."""
    format_options: dict[str, Any] = {}
    """The options that its reader declares."""
    features: Location | None = None
    """A folder of `<video>.npy` or `.npz`, with `fps` rows a second, in place of recordings."""
    generate: Literal["triplets", "triplets-hard", "phases", "phases-shifted"] | None = None
    """Draw this demo dataset into `root`, or into the cache, if it is not there yet."""
    classes: Location | None = None
    """A JSON file of class lists, in place of those that a table of labels implies."""
    columns: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)] | list[str]] = {}
    """[Names](label-files.md#naming-columns) of columns, tiers or tracks: `phase = "Step"`."""
    steps: bool = False
    """Recognise steps instead of phases, where both are labelled."""
    train: VideoIds | None = None
    """Training videos. A list that is given replaces that part of the split."""
    val: VideoIds | None = None
    """Validation videos."""
    test: VideoIds | None = None
    """Test videos."""
    drop: VideoIds = []
    """Videos to leave out once the split is made. A run may be resumed with more of them."""
    split: str = "official"
    """The [scheme](../guides/own-data.md#splits) that makes the lists that are not given."""
    split_file: Location | None = None
    """A JSON file with `train`, `val` and `test` lists, or with `folds`, a list of those."""
    split_official: bool = False
    """Declare that `split_file` holds a benchmark's own lists."""
    fold: Count = 1
    """The fold of `crossval`, a `leave-one-` split or the split file, from 1."""
    held_out: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """The one centre to test on; or room, surgeon or procedure, if `split` is by those."""
    split_seed: Whole = 0
    """Seeds derived splits, apart from training."""
    val_share: Share = 0.1
    """The share of videos that a derived split validates on."""
    test_share: Share = 0.2
    """The share of videos that a derived split tests on."""
    crop: Crop = "none"
    """What to keep of each frame: [top, left, height, width], or the picture that "auto" finds."""
    tolerance: Amount = 0
    """Seconds by which a video's sample may be early, if a frame there is cheaper to decode."""
    size: tuple[Side, Side] = (224, 224)
    """Frames are then resized to this [height, width]."""
    label_fps: Rate = 1
    """Labels and predictions per second."""
    fps: Rate = 1
    """Samples per second, of which clips are made: a multiple of `label_fps`, and at least that."""
    clip_len: Annotated[int, Field(ge=1, le=256)] = 8
    """Samples per clip (T)."""
    stride: Count = 1
    """Step between the samples of a clip."""
    lookback: Lookback = []
    """A clip also has the frames this many seconds back. It is trained on cached tokens."""

    @model_validator(mode="after")
    def _every_label_has_a_sample(self) -> Data:
        if self.fps < self.label_fps:
            self.fps = self.label_fps
        if self.fps % self.label_fps:
            raise ValueError(f"fps ({self.fps}) must be a multiple of label_fps ({self.label_fps})")
        return self


class Cache(Section):
    """Frame stores and features, in `$SPIRIT_CACHE` (by default `~/.cache/spirit`)."""

    budget_gb: Amount = 50
    """The longest unused entries go to stay within this. Videos that need more are not packed."""
    quality: Annotated[int, Field(ge=1, le=100)] | None = None
    """Pack training frames as JPEG of this quality, which is lossy. Tests never read those."""


class Model(Section):
    """The backbone, and the head on top of it."""

    backbone: str = "vit_large_patch16_dinov3_qkvb"
    """A timm or Hugging Face model, `i3d`, `slowfast`, `timesformer`, `swin3d`, or your own."""
    pretrained: bool = True
    """Start the backbone from its published weights, or else at random."""
    backbone_weights: Location | None = None
    """A file to take them from instead of the download, such as Meta's DINOv3 `.pth`."""
    backbone_options: dict[str, Any] = {}
    """Arguments for its constructor. Setting another `backbone` drops these and its weights."""
    frozen_blocks: Whole | Literal["all"] = 16
    """How many of the backbone's lower blocks stay fixed, with all that is beneath them."""
    frozen_blocks_of: str | None = Field(None, exclude=True)
    """Not for users: the backbone that `frozen_blocks` was inherited from, if that is another."""
    head: Annotated[str, HEADS, AfterValidator(HEADS.check)] = "spirit"
    """One of ours, or your own. For other tasks than triplets, `spirit` and `flat` mean `clip`."""
    head_options: dict[str, Any] = {}
    """The options that the head declares."""
    text_weights: Location | None = None
    """Meta's gated dino.txt file."""
    phase_head: bool = False
    """Short for adding `phase` to `tracks`."""


class LayerSchedule(Section):
    """The keys of `[train]` that the backbone, or a layer of the head, may have for itself."""

    warmup_epochs: Amount | None = None
    decay_rate: Share | None = None


class Train(Section):
    """Training of the model that sees frames."""

    epochs: Count = 30
    """Passes over the training clips, per stage."""
    batch_size: Count = 16
    """Clips per update, over all processes."""
    seed: Whole = 0
    """Seeds weights, order, augmentation and dropout."""
    init: Location | None = None
    """A run or weights file to start from. `model` and the clip form default to its."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """AdamW decays the weights directly; the others add the decay to the gradient."""
    momentum: Dropout = 0.9
    """SGD's momentum."""
    lr: Positive = 1e-4
    """Peak learning rate."""
    backbone_lr: Amount | Annotated[list[Amount], Field(min_length=1)] | None = None
    """The backbone's own rate, or one for each of several tiers of blocks, lowest first."""
    warmup_epochs: Amount = 0
    """Length of the linear warm-up."""
    warmup_from: Share = 0
    """The share of the peak rate at which the warm-up starts."""
    schedule: Literal["cosine", "step"] = "cosine"
    """How the rate falls after the warm-up."""
    cosine_to: Share = 0
    """The share of the peak rate at which the cosine ends."""
    decay_rate: Share = 0.99
    """For `step`: the factor on the rate at each step down."""
    decay_epochs: Positive = 1
    """For `step`: the time between steps down."""
    schedules: dict[str, LayerSchedule] = {}
    """`warmup_epochs` and `decay_rate` for `backbone`, or for a layer of the head by its name."""
    weight_decay: Amount = 0.06
    """Not applied to biases and norms."""
    clip_norm: Amount = 1.2
    """Largest gradient norm; 0 for no clipping."""
    augment: Augmentation = "randaugment"
    """Drawn once per clip. Those named after a baseline are its own."""
    mixup: Amount = 0
    """Blend pairs of clips, and their labels, by a share from Beta(mixup, mixup); 0 for none."""
    label_smoothing: Dropout = 0
    """Move each label this far towards chance."""
    run_len: Count = 1
    """Keep this many consecutive clips together, sharing frames and one augmentation."""
    loss: Annotated[str, LOSSES, AfterValidator(LOSSES.check)] | None = None
    """One of ours, or your own; by default the task's, which is `cross-entropy`."""
    loss_options: dict[str, Any] = {}
    """The options that the loss declares."""
    max_positive_weight: Annotated[float, Field(ge=1)] = 10
    """Cap on a class's ratio of negative to positive frames, which weights its positives."""
    head_weights: dict[Level, Amount] = {}
    """Weights of the heads' losses (Eq. 31); 1 where not given."""
    ema_epochs: Amount = 0
    """Validate and keep a moving average of the weights over about this many epochs; 0 for none."""
    reorder_attention: bool = False
    """Compute the head's attention in an order that is quicker on a CPU, and rounds otherwise."""
    select: Selection = "val"
    """Keep the epoch with the best validation score, the lowest training loss, or the last."""


class Fast(Section):
    """[The fast recipe](../guides/recipes.md#the-fast-recipe)."""

    enabled: bool = False
    """Train by this recipe instead of end to end."""
    backbone_share: Annotated[float, Field(gt=0, le=100)] = 0.67
    """The backbone's epochs, as a share of `train.epochs`."""
    head_share: Annotated[float, Field(gt=0, le=100)] = 1
    """The head's epochs, as a share of `train.epochs`."""
    teachers: list[Location] = []
    """Runs whose mean scores the head also learns from. They are computed once."""
    teacher_weight: Share = 0.5
    """The teachers' share of each label."""
    sequence: bool = False
    """End with `blend`, a causal model over the whole operation."""


class Distill(Section):
    """Stage 2 for triplets: adaptive teacher-student distillation."""

    enabled: bool = Field(False, exclude=True)
    """Train a teacher, then a student."""
    teacher: Location | None = Field(None, exclude=True)
    """A run or weights file to use as the teacher, which skips stage 1."""
    from_teacher: bool = Field(False, exclude=True)
    """Start the student from the teacher's weights instead of afresh."""
    weight: Amount = 1.1
    """Weight of the whole distillation loss."""
    head_weights: dict[Level, Amount] = {}
    """Weights per head (Eq. 32); where not given, 0.2 unary, 0.4 pair and 1.6 triplet."""
    temperature: Positive = 1
    """Divides both models' logits in Eq. 28."""
    beta: Positive = 1
    """How slowly a teacher's error suppresses a sample (Eq. 30)."""
    quantiles: tuple[Share, Share] = (0.1, 0.9)
    """Samples whose teacher error lies outside these quantiles of the batch are down-weighted."""
    outlier_weight: Share = 0.5
    """The factor on those samples."""

    @model_validator(mode="after")
    def _quantiles_ascend(self) -> Distill:
        if self.quantiles[0] >= self.quantiles[1]:
            raise ValueError("quantiles must ascend")
        return self


class Sequence(Section):
    """Stage 2 for phases: a model over a whole video's features."""

    model: Annotated[str, SEQUENCE_MODELS, AfterValidator(_known_sequence_model)] = "unigru"
    """One of ours, your own, or `none`, which keeps the clip classifier."""
    options: dict[str, Any] = {}
    """The options that the model declares."""
    loss: Annotated[str, LOSSES, AfterValidator(LOSSES.check)] | None = None
    """One of ours, or your own; by default plain cross-entropy."""
    loss_options: dict[str, Any] = {}
    """The options that the loss declares."""
    epochs: Count = 20
    """Passes over the training videos."""
    batch_size: Count = 2
    """Videos per update."""
    lr: Positive = 1e-3
    """AdamW's peak learning rate."""
    stride: Count | None = None
    """Step between a clip's samples during extraction; by default `data.stride`."""
    select: Selection | None = None
    """By default `train.select`."""


class Adapt(Section):
    """Adapting the phase model in `train.init` to another hospital."""

    method: Literal["none", "frozen", "finetune", "unsupervised"] = Field("finetune", exclude=True)
    """What happens to the backbone. All but `none` train a new sequence model."""
    threshold: Share = 0.9
    """For `unsupervised`: the least confidence of a pseudo-label."""
    source_data: bool = True
    """For `unsupervised`: keep training on the first run's labelled videos too."""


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
    """`auto` takes CUDA if there is one."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], BeforeValidator(_refuse_fp16)] = "auto"
    """`auto` is bf16 on a GPU that has it, and for a frozen backbone on a CPU that has it."""
    compile: bool | None = None
    """Use `torch.compile` on the backbone in training; by default on CUDA only."""
    accumulate: Count = 1
    """Split each process's batch into this many passes, to save memory."""
    checkpoint_activations: bool = False
    """Recompute the trainable blocks' activations, to save memory."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Decoding threads per process; by default one per core, up to 16."""
    eval_batch_size: Count = 32
    """Clips per batch outside training."""
    save_minutes: Amount = 15
    """Time between saves within an epoch."""
    tensorboard: bool = False
    """Also log to TensorBoard, which needs the `tensorboard` extra."""


class Stage(Section):
    """One step of a recipe. Without any, the sections above give the usual ones."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")] = "train"
    """Names the stage in the log, its weights file, and `--set stages.NAME.KEY=VALUE`."""
    objective: Annotated[str, OBJECTIVES, AfterValidator(OBJECTIVES.check)] = "supervised"
    """What it learns from: one of [ours](../guides/recipes.md), or your own."""
    options: dict[str, Any] = {}
    """The options that the objective declares."""
    start: str | None = None
    """The earlier stage whose weights it starts from; by default `train.init`, or afresh."""
    teachers: list[str] = []
    """Earlier stages, or the paths of runs, that teach it."""
    reuse: bool = False
    """Keep its weights in the cache, and take them from there if nothing has changed."""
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
    """One run. The keys that only choose its stages are `exclude`d from what a run stores."""

    task: TaskName = "triplets"
    """What is recognised: one of ours, or your own."""
    tracks: Annotated[list[str], Field(max_length=16)] = []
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
