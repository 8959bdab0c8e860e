"""Train SPIRIT in a plain PyTorch loop: `python examples/train_spirit.py CHOLECT45 [KEY=VALUE...]`.

That folder has data/VID01/000000.png, triplet/VID01.txt and dict/. The last video is the test.
"""

import sys
from pathlib import Path

import numpy as np
import spirit
import torch
from spirit.loader import Batch, ClipLoader, Labels, open_frames

root, device = Path(sys.argv[1]), "cuda" if torch.cuda.is_available() else "cpu"
names = [line.partition(":")[2] for line in (root / "dict/triplet.txt").read_text().splitlines()]
model = spirit.create_model("allcenters-open", sys.argv[2:], classes=names).to(device)

sources, labels, targets = [], [], []
for path in sorted(root.glob("triplet/*.txt")):
    rows = np.loadtxt(path, dtype=int, delimiter=",")  # A frame's number, then its zeros and ones.
    sources.append(open_frames(root / "data" / path.stem, size=model.size))
    labels.append(Labels(rows[:, 0], ivt=rows[:, 1:]))
    targets.append(rows[:, 1:])
clips = {"clip_len": model.clip_len, "batch_size": 8}
training = ClipLoader(sources[:-1], labels=labels[:-1], shuffle=True, **clips)
testing = ClipLoader(sources[-1:], labels=labels[-1:], **clips)


def logits_of(batch: Batch) -> dict[str, torch.Tensor]:
    frames, index = torch.from_numpy(batch.frames), torch.from_numpy(batch.index)
    return model(frames.to(device), index.to(device))


loss_of = spirit.create_loss(model, np.concatenate(targets[:-1]))
optimiser = torch.optim.AdamW(model.parameters(), lr=model.train_settings.lr)
for epoch in range(model.train_settings.epochs):
    model.train()
    for batch in training:
        optimiser.zero_grad()
        loss_of(logits_of(batch), batch.labels).backward()
        optimiser.step()
    model.eval()
    with torch.no_grad():
        scores = torch.cat([logits_of(batch)["ivt"].sigmoid() for batch in testing])
    results = spirit.metrics.triplets(targets[-1:], [scores], model.ontology)
    print(f"epoch {epoch + 1}: AP_IVT {100 * results['ap']['ivt']:.1f}")
model.save("spirit.safetensors")
