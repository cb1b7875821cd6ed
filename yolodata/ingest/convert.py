"""`convert`: reads label sources, and writes or updates a manifest."""

from dataclasses import replace
from pathlib import Path

from yolodata.core.progress import Progress, ignore_progress
from yolodata.ingest.options import ConvertOptions
from yolodata.ingest.sources import Conversion, Sources, read_sources, to_source_paths
from yolodata.storage.locking import get_state_directory, lock_manifest


def convert(
    sources: Sources,
    output: str | Path = "manifest.parquet",
    options: ConvertOptions | None = None,
    progress: Progress = ignore_progress,
) -> Conversion:
    """Read the labels under `sources`, and write them to the manifest `output`.

    Args:
        sources: One or more directories, label files that name many images, or dataset YAML files.
        output: The manifest. An existing one is updated: it keeps the user's splits and edits, and only the files
            that changed are read again.
        options: How to read the labels. The defaults detect everything.
        progress: Receives the stage, the units done and the total.
    """
    source_paths, output, options = to_source_paths(sources), Path(output), options or ConvertOptions()
    if output.exists() and output.suffix != ".parquet":  # Refuse before creating a lock beside one of the user's files.
        from yolodata.storage.manifest_file import require_replaceable

        require_replaceable(output)
    with lock_manifest(output, progress):
        conversion = read_sources(source_paths, output.resolve().parent, options, progress, get_state_directory(output))

        from yolodata.ingest.update import write_conversion

        progress("Writing the manifest", 0, 0)
        update = write_conversion(
            conversion.manifest,
            source_paths,
            output,
            reset_splits=options.reset_splits,
            overwrite=options.overwrite,
            progress=progress,
        )
    return replace(
        conversion, manifest=update.manifest, notes=conversion.notes + update.notes, changes=update.to_json()
    )
