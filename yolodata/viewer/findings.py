"""The findings of an audit that still await a decision."""

from collections.abc import Iterable, Sequence

import numpy as np

from yolodata.core.arrays import Bools, Ints
from yolodata.structures.findings import FINDING_KINDS, Finding
from yolodata.structures.manifest import Manifest
from yolodata.transforms.corrections import is_finding_current


class FindingQueue:
    """A finding is pending while its image exists, its label is unchanged and no person has rejected it.

    That is derived from the manifest alone, so the queue resumes after a restart and follows undo.
    """

    def __init__(self, findings: Sequence[Finding], manifest: Manifest) -> None:
        self.findings = findings
        self.rows = np.array([manifest.row_by_id.get(finding.id, -1) for finding in findings], np.int64)
        self._kinds = np.array([FINDING_KINDS.index(finding.kind) for finding in findings], np.int8)
        self._pending_mask = self.rows >= 0
        self._verified_mask = ~self._pending_mask
        # Findings in other rows are rarely out of date, and are verified when they are listed.
        rejected_rows = [manifest.row_by_id.get(finding.id, -1) for finding in manifest.edits.rejected_findings]
        self.verify_rows(manifest, [*rejected_rows, *np.flatnonzero(manifest.has_label_source("edited")).tolist()])

    def verify_rows(self, manifest: Manifest, rows: list[int]) -> None:
        self._verify(manifest, np.flatnonzero(np.isin(self.rows, rows) & (self.rows >= 0)).tolist())

    def count_by_kind(self, dropped_mask: Bools) -> dict[str, int]:
        counts = np.bincount(self._kinds[self._get_pending(dropped_mask, None)], minlength=len(FINDING_KINDS))
        return dict(zip(FINDING_KINDS, counts.tolist(), strict=True))

    def list_pending(self, manifest: Manifest, dropped_mask: Bools, kind: str | None, page: slice) -> Ints:
        """Return the indices of the pending findings of `kind`, in rank order. Those within `page` are verified."""
        while True:
            indices = self._get_pending(dropped_mask, kind)
            unverified = indices[page][~self._verified_mask[indices[page]]]
            if len(unverified) == 0:
                return indices
            self._verify(manifest, unverified.tolist())

    def _get_pending(self, dropped_mask: Bools, kind: str | None) -> Ints:
        mask = self._pending_mask & ~dropped_mask[self.rows]
        if kind is not None:
            mask &= self._kinds == FINDING_KINDS.index(kind)
        return np.flatnonzero(mask)

    def _verify(self, manifest: Manifest, indices: Iterable[int]) -> None:
        for index in indices:
            finding, row = self.findings[index].to_json(), int(self.rows[index])
            is_rejected = manifest.edits.is_rejected(finding)
            self._pending_mask[index] = not is_rejected and is_finding_current(manifest, row, finding)
            self._verified_mask[index] = True
