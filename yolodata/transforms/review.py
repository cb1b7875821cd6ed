"""Accepts and rejects an audit's findings, and accepts predicted labels, many at a time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yolodata.core.errors import UsageError, YoloError
from yolodata.storage.findings_file import read_findings
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.correction import Correction
from yolodata.structures.findings import Finding
from yolodata.structures.lookup import find_rows
from yolodata.structures.manifest import Manifest
from yolodata.transforms.corrections import accept_finding, accept_predicted, apply_corrections, reject_finding
from yolodata.transforms.edit import log_edit


@dataclass(frozen=True)
class Review:
    """The corrected manifest, and the outcome of each selected finding, by its 1-based rank."""

    manifest: Manifest
    accepted: list[int] = field(default_factory=list)
    rejected: list[int] = field(default_factory=list)
    stale: dict[int, str] = field(default_factory=dict)
    """Not applied, with the reason: the image or box has changed since the audit."""
    held_out: list[int] = field(default_factory=list)
    """Not applied: selected only by score, in val or test."""


def apply_findings(
    manifest: ManifestLike,
    findings: Sequence[Finding] | str | Path,
    *,
    accept: Collection[int] = (),
    accept_image: Sequence[str] = (),
    accept_above: float | None = None,
    reject: Collection[int] = (),
) -> Review:
    """Apply the selected findings in rank order.

    Args:
        manifest: A Manifest or its path.
        findings: Findings in rank order, or the audit directory or file that holds them.
        accept: Ranks to accept, counted from 1.
        accept_image: Images, by id, path or file name, all of whose findings are accepted.
        accept_above: Accept every finding with at least this score, except in val and test, where a model must not
            rewrite the labels that it is scored on.
        reject: Ranks that are no errors. Later audits omit them, and only `accept` can still apply them.
    """
    manifest = as_manifest(manifest)
    findings = read_findings(Path(findings)) if isinstance(findings, str | Path) else findings
    accept, reject = set(accept), set(reject)
    if invalid_ranks := [rank for rank in accept | reject if not 1 <= rank <= len(findings)]:
        raise UsageError(f"There is no finding of rank {min(invalid_ranks)}: the audit has {len(findings):,}.")
    if accept & reject:
        raise UsageError(f"Rank {min(accept & reject)} is in both `accept` and `reject`.")
    accepted_ids = {manifest.ids[row] for row in find_rows(manifest, accept_image)}

    review = Review(manifest)
    box_corrections: dict[int, Correction] = {}
    rejections = []
    for rank, finding in enumerate(findings, 1):
        is_named = rank in accept or rank in reject or finding.id in accepted_ids
        if not (is_named or (accept_above is not None and finding.score >= accept_above)):
            continue
        if (row := manifest.row_by_id.get(finding.id)) is None:
            review.stale[rank] = f"The manifest has no image '{finding.id}'."
        elif rank in reject:
            rejections.append(reject_finding(manifest, row, finding.to_json()))
            review.rejected.append(rank)
        elif rank not in accept and manifest.edits.is_rejected(finding.to_json()):
            continue
        elif not is_named and manifest.splits[row] > 0:
            review.held_out.append(rank)
        else:
            records = box_corrections[row].objects if row in box_corrections else None
            try:
                box_corrections[row] = accept_finding(manifest, row, finding.to_json(), records)
                review.accepted.append(rank)
            except YoloError as error:
                review.stale[rank] = str(error)

    manifest = apply_corrections(manifest, [*box_corrections.values(), *rejections])
    if review.accepted:
        manifest = log_edit(manifest, f"Applied {len(review.accepted):,} findings to {len(box_corrections):,} images")
    if review.rejected:
        manifest = log_edit(manifest, f"Rejected {len(review.rejected):,} findings")
    return Review(manifest, review.accepted, review.rejected, review.stale, review.held_out)


def accept_predicted_images(manifest: ManifestLike, images: Sequence[str]) -> Manifest:
    """Make the predicted labels of `images`, named by id, path or file name, a person's."""
    manifest = as_manifest(manifest)
    rows = [row for row in dict.fromkeys(find_rows(manifest, images)) if not manifest.has_ground_truth[row]]
    if not rows:
        return manifest
    manifest = apply_corrections(manifest, [accept_predicted(manifest, row) for row in rows])
    return log_edit(manifest, f"Accepted the labels of {len(rows):,} images")
