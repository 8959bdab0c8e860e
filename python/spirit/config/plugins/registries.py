"""Our own parts, by the short names that configs use. A user's part is named in the long form."""

from spirit.config.plugins import Registry

HEADS = Registry(
    "model.head",
    "spirit.models.heads.base:Head",
    {
        "spirit": "spirit.models.heads.spirit.head:SpiritHead",
        "spirit-plus": "spirit.models.heads.spirit.plus:SpiritPlusHead",
        "flat": "spirit.models.heads.flat:FlatHead",
        "prototypes": "spirit.models.heads.prototypes:PrototypeHead",
        "peak": "spirit.models.heads.peak:PeakHead",
        "clip": "spirit.models.heads.clip:ClipHead",
        "instruments": "spirit.models.heads.instruments:InstrumentHead",
        "linear": "spirit.models.heads.linear:LinearHead",
        "rdv": "spirit.models.heads.rendezvous.head:Rendezvous",
        "rit": "spirit.models.heads.rendezvous.head:RendezvousInTime",
    },
)
LOSSES = Registry(
    "train.loss",
    "spirit.models.losses.base:Loss",
    {
        "cross-entropy": "spirit.models.losses.cross_entropy:CrossEntropy",
        "asymmetric": "spirit.models.losses.binary:Asymmetric",
        "balanced-bce": "spirit.models.losses.binary:BalancedBCE",
        "summed-bce": "spirit.models.losses.binary:SummedBCE",
    },
)
SEQUENCE_MODELS = Registry(
    "sequence.model",
    "spirit.models.sequence.base:SequenceModel",
    {
        "hmm": "spirit.models.sequence.hmm.model:OnlineHMM",
        "hmm-ensemble": "spirit.models.sequence.hmm.model:HMM",
        "hmm-offline": "spirit.models.sequence.hmm.model:OfflineHMM",
        "linear": "spirit.models.sequence.linear:Linear",
        "unigru": "spirit.models.sequence.gru:UniGRU",
        "bigru": "spirit.models.sequence.gru:BiGRU",
        "blend": "spirit.models.sequence.blend:Blend",
        "tcn": "spirit.models.sequence.tcn:TCN",
        "ms-tcn": "spirit.models.sequence.ms_tcn:CausalMSTCN",
        "ms-tcn-offline": "spirit.models.sequence.ms_tcn:OfflineMSTCN",
        "transformer": "spirit.models.sequence.transformer:Transformer",
    },
)
HIDDEN_MARKOV_MODELS = ("hmm", "hmm-offline", "hmm-ensemble")
# These are fitted in one go, to the features alone.
FITTED_SEQUENCE_MODELS = (*HIDDEN_MARKOV_MODELS, "linear")
# Published backbones are named as their libraries name them.
BACKBONES = Registry("model.backbone", "spirit.models.backbones.custom:ImageEncoder", {})
VIDEO_BACKBONES = ("i3d", "slowfast", "timesformer", "swin3d")
OBJECTIVES = Registry(
    "stages.objective",
    "spirit.training.objectives.base:Objective",
    {
        "supervised": "spirit.training.objectives.supervised:Supervised",
        "closed-form": "spirit.training.objectives.closed_form:ClosedForm",
        "distillation": "spirit.training.objectives.distillation:Distillation",
        "soft-labels": "spirit.training.objectives.soft_labels:SoftLabels",
        "terl": "spirit.training.objectives.terl:TailEnhanced",
        "curriculum": "spirit.training.objectives.curriculum:Curriculum",
        "self-training": "spirit.training.objectives.self_training:SelfTraining",
        "sequence": "spirit.training.objectives.sequence:WholeVideos",
        "none": "spirit.training.objectives.untrained:Untrained",
        "unchanged": "spirit.training.objectives.untrained:Unchanged",
    },
)
READERS = Registry(
    "data.format",
    "spirit.data.readers.base:Reader",
    {
        "action-segmentation": "spirit.data.readers.action_segmentation:Reader",
        "cataract101": "spirit.data.readers.cataract101:Reader",
        "cholec80": "spirit.data.readers.cholec80:Reader",
        "cholect45": "spirit.data.readers.cholect45:Reader",
        "cholect50": "spirit.data.readers.cholect50:Reader",
        "lls48": "spirit.data.readers.lls48:Reader",
        "multibypass": "spirit.data.readers.multibypass:Reader",
        "multibypass140": "spirit.data.readers.multibypass140:Reader",
        "table": "spirit.importers.table:Reader",
    },
)
TASKS = Registry(
    "task",
    "spirit.evaluation.tasks.base:Task",
    {
        "triplets": "spirit.evaluation.tasks.triplets:Triplets",
        "phases": "spirit.evaluation.tasks.phases:Phases",
        "events": "spirit.evaluation.tasks.events:Events",
        "steps": "spirit.evaluation.tasks.steps:Steps",
    },
)
