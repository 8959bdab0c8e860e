"""Results as people see them: in the terminal, in the HTML report, and in a paper's tables.

A new figure for one task's report goes beside that task, as `tasks/triplets/figures.py` does, and
is returned by its `Presentation.overview`. A figure for every report goes in `report.py` and
`report.html`, and one that compares runs goes in `paper.py`. Draw it inside `style`, from
`figures.py`, with the colours of `palette.py`.

`protocol.py` and `cautions.py` write the sentences that accompany a score.
"""
