"""Explains why a conversion found no usable labels."""

from collections import Counter
from pathlib import Path

from yolodata.core.errors import YoloError
from yolodata.core.problems import Problem, group_by_code
from yolodata.formats.protocol import DETECTION_BYTES
from yolodata.formats.registry import FORMATS
from yolodata.formats.unsupported import identify_unsupported_format, is_archive
from yolodata.ingest.discovery import OUTSIDE_SOURCES, DirectoryListing
from yolodata.ingest.options import ConvertOptions
from yolodata.io.label_files import read_head

_MAX_EXAMPLES = 4
_SAMPLES_PER_SUFFIX = 5


def build_no_labels_error(
    sources: list[Path],
    listings: list[DirectoryListing],
    problems: list[Problem],
    skipped_outputs: list[str],
    options: ConvertOptions,
) -> YoloError:
    """Return an error that states what was looked for, what was found, and what to do."""
    listings = [listing for listing in listings if listing.source_index != OUTSIDE_SOURCES]
    formats = [label_format for label_format in FORMATS if options.format in ("auto", label_format.name)]
    file_counts: Counter[str] = Counter()
    for listing in listings:
        file_counts.update({suffix[1:]: len(stems) for suffix, stems in listing.other_files.items()})
    num_images = sum(len(listing.images) for listing in listings)
    counts = [f"{count:,} {extension}" for extension, count in file_counts.most_common(5)]
    lines = [
        f"No usable labels in {', '.join(map(str, sources))}. "
        f"Looked for {', '.join(label_format.title for label_format in formats)}, "
        f"and found {', '.join([*counts, f'{num_images:,} image'])} files."
    ]
    unsupported_files = _find_unsupported_files(listings)
    for title, file in list(unsupported_files.items())[:_MAX_EXAMPLES]:
        remedy = "Unpack it first." if is_archive(file) else "Export the labels in one of the formats above."
        lines.append(f"{file} is {title}, which is not read. {remedy}")
    examples = [group[0] for group in group_by_code(problems).values()]
    examples = [problem for problem in examples if problem.file not in unsupported_files.values()]
    lines += [f"{problem.file}: {problem.message}" for problem in examples[:_MAX_EXAMPLES]]
    if skipped_outputs:
        lines.append(f"Skipped {skipped_outputs[0]}, which yolodata wrote. To read it, pass it as the source.")
    if num_images and not options.unlabeled:
        lines.append("To convert the images without labels, use `unlabeled`.")
    elif not unsupported_files:
        lines.append("Pass the directory that contains the labels and images.")
    return YoloError("\n  ".join(lines))


def _find_unsupported_files(listings: list[DirectoryListing]) -> dict[str, str]:
    """Return an example file for each unsupported format in `listings`."""
    examples: dict[str, str] = {}
    for listing in listings:
        for suffix in listing.other_files:
            for filename in listing.get_filenames(suffix)[:_SAMPLES_PER_SUFFIX]:
                head = read_head(Path(*listing.parts, filename), DETECTION_BYTES)
                if title := identify_unsupported_format(head, filename):
                    examples.setdefault(title, listing.path + filename)
        if len(examples) >= _MAX_EXAMPLES:
            break
    return examples
